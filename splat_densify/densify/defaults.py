"""Fields whose default depends on other fields, and follows them for as long as nobody gives a value.

tyro and `dataclasses.replace` copy a strategy by reading each field and passing it to the constructor. So
that a default does not arrive there as a choice, these two read it as a number that is marked by its type.
Every other reader gets a plain number, because YAML's safe dumper and `weights_only` files take no other.
"""

import sys
from collections.abc import Callable
from typing import Any

_COPIERS = ("tyro", "dataclasses")


class _Default:
    """A number that nobody chose. Copies are plain numbers, so `asdict`, pickle and YAML hold no marks."""

    real: Any

    def __new__(cls, value: Any) -> Any:
        return cls.__bases__[-1](value)  # whoever calls type(default)(value) has chosen that value

    def __hash__(self) -> int:
        """Unlike the plain number's, so that tyro's cache, which goes by value, keeps the two apart."""
        return hash((type(self), self.real))

    def __deepcopy__(self, memo: Any) -> Any:
        return self.real

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.real), (self.real,)


class _DefaultInt(_Default, int):
    pass


class _DefaultFloat(_Default, float):
    pass


class _Following:
    def __init__(self, default: Callable[[Any], float]) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> float | None:
        if instance is None:
            return None  # what `dataclass` takes for the constructor's default
        if (given := instance.__dict__.get(self.name)) is not None:
            return given
        value = self.default(instance)
        if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] not in _COPIERS:
            return value
        if isinstance(value, int):
            return int.__new__(_DefaultInt, value)
        return float.__new__(_DefaultFloat, value)

    def __set__(self, instance: Any, value: Any) -> None:
        instance.__dict__[self.name] = None if isinstance(value, _Default) else value


def following(default: Callable[[Any], float]) -> Any:
    """A dataclass field that stores None until it is given, and until then reads as `default(instance)`."""
    return _Following(default)


def is_given(instance: Any, name: str) -> bool:
    return instance.__dict__[name] is not None
