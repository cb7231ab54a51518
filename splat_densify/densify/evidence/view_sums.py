"""Adding one rendering's evidence to the running sums: the torch reference, and the choice of a kernel.

The reference works on columns, because torch's CPU reductions over a last dimension of 2 are very slow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.densify.host import State
from splat_densify.densify.statistics import PEAK_UNIT
from splat_densify.kernels.paths import Function, Operation, trial_values


class Evidence(NamedTuple):
    """What goes with the screen gradient. Tensors are [M] if there are `ids` (packed), else [..., C, N]."""

    ids: Tensor | None
    radii: Tensor  # with a last dimension of 2, except from gsplat 1.4
    opacities: Tensor | None
    opacity_gradient: Tensor | None
    width: int
    height: int
    cameras: int
    gain: float  # on the screen gradient
    sensitivity: bool  # whether to add it; without `opacity_gradient`, the screen gradient stands in

    @property
    def unit(self) -> float:
        """|(gx * width / 2, gy * height / 2)|, gsplat's measure, over |(gx, gy * height / width)|.

        The loss is a mean over cameras, which this undoes too.
        """
        return self.gain * self.cameras * self.width / 2


def reference(gradient: Tensor, evidence: Evidence, state: State) -> None:
    ids, radii, width, height = evidence.ids, evidence.radii, evidence.width, evidence.height
    x, y = gradient.unbind(-1)
    norm = (x * x).addcmul_(y, y, value=(height / width) ** 2).sqrt_()
    radius_x, radius_y = radii.unbind(-1) if radii.dim() == gradient.dim() else (radii, radii)
    visible = torch.minimum(radius_x, radius_y).clamp_(0, 1).to(norm.dtype)

    _add(state["count"], ids, visible)
    _add(state["grad2d"], ids, norm.mul_(visible), evidence.unit)
    square = norm.mul_(evidence.unit / PEAK_UNIT).square_()
    _add(state["grad2d_fourth"], ids, square * square)
    if evidence.opacity_gradient is not None and evidence.opacities is not None:
        change = (evidence.opacity_gradient * evidence.opacities).mul_(visible)
        _add(state["sensitivity"], ids, change.square_(), evidence.cameras**2)
    elif evidence.sensitivity:
        _add(state["sensitivity"], ids, square, PEAK_UNIT**2)
    if state.get("radii") is not None:
        _raise_to(state["radii"], ids, torch.maximum(radius_x, radius_y) * visible / max(width, height))


def _add(total: Tensor, ids: Tensor | None, values: Tensor, weight: float = 1) -> None:
    if ids is not None:
        total.index_add_(0, ids, values.to(total.dtype), alpha=weight)
    else:
        for camera in _by_camera(values):
            total.add_(camera, alpha=weight)


def _raise_to(total: Tensor, ids: Tensor | None, values: Tensor) -> None:
    if ids is not None:
        total.scatter_reduce_(0, ids.long(), values.to(total.dtype), "amax")
    else:
        for camera in _by_camera(values):
            total.clamp_(min=camera)


def _by_camera(values: Tensor) -> tuple[Tensor, ...]:
    return torch.atleast_2d(values).flatten(0, -2).unbind()


def _trial(add: Function, device: torch.device) -> Sequence[Tensor]:
    """Two cameras, unpacked and then packed."""
    names = "count", "grad2d", "grad2d_fourth", "sensitivity", "radii"
    state = {name: torch.zeros(37, dtype=torch.float32, device=device) for name in names}
    gradient = trial_values(device, 2, 37, 2) * 1e-5
    radii = (trial_values(device, 2, 37, 2, phase=1) * 9 + 5).clamp(min=0).int()
    opacities, opacity_gradient = (trial_values(device, 2, 37, phase=phase) for phase in (2, 3))
    add(gradient, Evidence(None, radii, opacities, opacity_gradient, 40, 30, 2, 1.0, True), state)
    ids = torch.arange(74, device=device) % 29
    gradient, radii, opacities, opacity_gradient = (
        t.flatten(0, 1) for t in (gradient, radii, opacities, opacity_gradient)
    )
    add(gradient, Evidence(ids, radii, opacities, opacity_gradient, 20, 30, 2, 1.0, True), state)
    return list(state.values())


add_evidence = Operation(
    "View statistics",
    reference,
    _trial,
    triton="splat_densify.densify.evidence.triton_view_sums:add_evidence",
    numba="splat_densify.densify.evidence.numba_sums:add_evidence",
)
