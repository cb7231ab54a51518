"""The processes of one run under torchrun. They hold the same Gaussians and share out each update's views."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from splat_densify.errors import InputError

T = TypeVar("T")


class LostContact(InputError):
    """Another rank has died, or cannot be reached."""


@dataclass(frozen=True)
class Ranks:
    """This process among `count`. All of them must call each method together; alone, each does nothing."""

    index: int = 0
    count: int = 1

    @property
    def first(self) -> bool:
        return self.index == 0

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one message."""
        if self.count > 1 and tensors:
            flat = _flatten(tensors)
            with self.contact():
                dist.all_reduce(flat)
            for tensor, total in zip(tensors, _unflatten(flat, tensors), strict=True):
                tensor.copy_(total)

    def gather(self, tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        """Every rank's tensors, in the order of the ranks."""
        if self.count == 1 or not tensors:
            return [tensors] * self.count
        flat = _flatten(tensors)
        received = [torch.empty_like(flat) for _ in range(self.count)]
        with self.contact():
            dist.all_gather(received, flat)
        return [_unflatten(message, tensors) for message in received]

    def share(self, value: T) -> list[T]:
        """Every rank's value, which must be small and picklable."""
        values = [value] * self.count
        if self.count > 1:
            with self.contact():
                dist.all_gather_object(values, value)
        return values

    def from_first(self, action: Callable[[], T]) -> T:
        """Run `action` on the first rank only. All ranks get its result, or its `InputError`."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.first:
            try:
                outcome[0] = action()
            except InputError as error:
                outcome[1] = error
        with self.contact():
            dist.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def on_each(self, action: Callable[[], T]) -> T:
        """Run `action` on every rank. If it raises an `InputError` on any of them, all of them raise it."""
        try:
            result = action()
        except InputError as error:
            self._raise_first_problem(str(error))
            raise
        self._raise_first_problem(None)
        return result

    def _raise_first_problem(self, own: str | None) -> None:
        """Returns only if every rank has the same outcome."""
        problems = self.share(own)
        if len(set(problems)) > 1:
            index = next(index for index, problem in enumerate(problems) if problem is not None)
            raise InputError(f"On rank {index}: {problems[index]}")

    @contextmanager
    def contact(self) -> Iterator[None]:
        """Within this block, a failure to communicate becomes `LostContact`. Other errors pass unchanged."""
        try:
            yield
        except RuntimeError as error:
            if self.count == 1 or not _is_from_communication(error):
                raise
            raise LostContact(
                f"Lost contact with another rank ({gist(error)}). "
                "Continue from the last checkpoint with --resume."
            ) from error


ALONE = Ranks()


def _is_from_communication(error: RuntimeError) -> bool:
    """NCCL and the store have error classes of their own. gloo's errors only name a file of its transport."""
    classes = getattr(dist, "DistError", dist.DistBackendError)  # older versions of torch lack the first
    return isinstance(error, classes) or re.search(r"gloo[/\\]transport", str(error)) is not None


def gist(error: Exception) -> str:
    """An error's first sentence, without the place in torch's source that gloo puts before it."""
    line = re.sub(r"^\[\S+:\d+\] ", "", str(error).strip().partition("\n")[0])
    return line.partition(". ")[0][:200]


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _unflatten(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]
