"""Going back to the numbers of version 0.2.0, for a host that resumes a run which began under them."""

from typing import Any, NamedTuple

from splat_densify.method.blueprint import Blueprint


class EarlierRun(NamedTuple):
    today: Blueprint
    then: Blueprint
    strategy: Any

    def resume(self) -> Blueprint:
        """The strategy follows too, in the fields that the host has not set by itself."""
        then = self.then.strategy_fields()
        for name, value in self.today.strategy_fields().items():
            if getattr(self.strategy, name) == value:
                setattr(self.strategy, name, then[name])
        return self.then
