"""Hard thresholding of spherical-harmonic coefficients."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from splat_densify.errors import InputError
from splat_densify.optim.rmsprop import RMSprop


class SHSparsity:
    """Keep the share `keep` of the values that `optimizer` trains, and hold the rest at zero from then on.

    Hand it the optimiser of `shN`, of any class, and call `threshold()` once; hooks on the optimiser's step
    do the rest. The support is not stored: it is wherever the parameter is not zero. So it follows
    the rows through any densification, and a child inherits its parent's.
    """

    def __init__(self, optimizer: Optimizer, keep: float) -> None:
        if not 0 <= keep <= 1:
            raise InputError(f"The kept share of SH coefficients must lie between 0 and 1, but is {keep}.")
        self.keep = float(keep)
        self.active = False
        self._optimizer = optimizer
        self._supports: list[Tensor] = []

    def threshold(self) -> None:
        """Zero all but the `round(keep * size)` largest magnitudes. Values that tie at the cut all go."""
        for values in self._values():
            if dropped := values.numel() - round(self.keep * values.numel()):
                sizes = values.abs()
                values.masked_fill_(sizes <= sizes.flatten().kthvalue(dropped).values, 0)
        self._activate()

    def state_dict(self) -> dict[str, Any]:
        return {"keep": self.keep, "active": self.active}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["active"]:
            self._activate()
        self.keep, self.active = state_dict["keep"], state_dict["active"]

    def _activate(self) -> None:
        """Not before, since a hook on its step keeps an optimiser out of the engine's fused step."""
        if self._note_support not in self._optimizer._optimizer_step_pre_hooks.values():
            self._optimizer.register_step_pre_hook(self._note_support)
            self._optimizer.register_step_post_hook(self._restore_zeros)
        self.active = True

    def _values(self) -> list[Tensor]:
        """Looked up each time, because densification replaces the parameters."""
        return [param.detach() for group in self._optimizer.param_groups for param in group["params"]]

    def _note_support(self, *_: Any) -> None:
        if self.active:
            if isinstance(self._optimizer, RMSprop):  # or sh0 would make up for steps that are taken back
                self._optimizer.anchor_to(None)
            # As floats: on a CPU, multiplying is several times faster than `masked_fill_`.
            self._supports = [values.sign().abs_() for values in self._values()]

    def _restore_zeros(self, *_: Any) -> None:
        if self.active:
            for values, support in zip(self._values(), self._supports, strict=True):
                values.mul_(support).add_(0)  # -0.0 + 0 is 0.0, which compresses better
            self._supports = []
