"""All of a rendering's sums in one launch, on a GPU."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from splat_densify.densify.evidence.view_sums import Evidence
from splat_densify.densify.host import State
from splat_densify.densify.statistics import PEAK_UNIT
from splat_densify.kernels.launch import all_float32, blocks, launch, own_rows

_BLOCK = 512


def add_evidence(gradient: Tensor, evidence: Evidence, state: State) -> Any:
    ids, radii, largest = evidence.ids, evidence.radii, state.get("radii")
    # A tensor that the options do not need is never touched, so any other can stand in.
    sums = [state[name] for name in ("count", "grad2d", "grad2d_fourth", "sensitivity")]
    sums.append(sums[0] if largest is None else largest)
    opacities = [gradient if t is None else t for t in (evidence.opacities, evidence.opacity_gradient)]
    by_opacity, shape = evidence.opacity_gradient is not None, gradient.shape[:-1]
    if not (
        all_float32(gradient, *opacities, *sums)
        and all(total.is_contiguous() and total.shape == sums[0].shape for total in sums)
        and radii.shape in (shape, gradient.shape)
        and (not by_opacity or opacities[0].shape == opacities[1].shape == shape)
        and (ids is None or ids.shape == shape)
    ):
        return NotImplemented
    launch(
        _add_evidence,
        blocks(shape[-1], _BLOCK),
        *(tensor.contiguous() for tensor in (gradient, radii, *opacities, radii if ids is None else ids)),
        *(*sums, shape[-1], shape.numel(), len(sums[0])),
        *(evidence.height / evidence.width, float(evidence.unit), float(evidence.cameras)),
        *(1 / max(evidence.width, evidence.height), 1 / PEAK_UNIT),
        PACKED=ids is not None,
        RADII=2 if radii.dim() == gradient.dim() else 1,
        SENSITIVITY=by_opacity or evidence.sensitivity,
        BY_OPACITY=by_opacity,
        LARGEST=largest is not None,
        BLOCK=_BLOCK,
    )
    return None


@triton.jit
def _add(totals: tl.tensor, values: tl.tensor, inside: tl.tensor, PACKED: tl.constexpr) -> None:
    """Packed, a Gaussian has an entry for each camera that sees it, and these fall to different programs."""
    if PACKED:
        tl.atomic_add(totals, values, inside, sem="relaxed")
    else:
        tl.store(totals, tl.load(totals, inside, 0.0) + values, inside)


@triton.jit(do_not_specialize=["length", "entries", "gaussians"])
def _add_evidence(
    gradients: tl.tensor, radii: tl.tensor, opacities: tl.tensor, opacity_gradients: tl.tensor,
    ids: tl.tensor, count: tl.tensor, grad2d: tl.tensor, grad2d_fourth: tl.tensor, sensitivity: tl.tensor,
    largest: tl.tensor, length: tl.tensor, entries: tl.tensor, gaussians: tl.tensor, aspect: tl.tensor,
    unit: tl.tensor, cameras: tl.tensor, pixel: tl.tensor, peak_gain: tl.tensor,
    PACKED: tl.constexpr, RADII: tl.constexpr, SENSITIVITY: tl.constexpr, BY_OPACITY: tl.constexpr,
    LARGEST: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The `entries` come in runs of `length`: a run a camera, or one run if packed."""
    rows = own_rows(BLOCK)
    inside = rows < length
    views, norms, fourths = (
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
    )
    squares, radius = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    first = tl.zeros([], tl.int64)
    while first < entries:
        at = first + rows
        radius_x = tl.load(radii + RADII * at, inside, 0)
        radius_y = tl.load(radii + RADII * at + (RADII - 1), radius_x > 0, 0)
        seen = radius_y > 0  # nothing else is read of the others
        visible = seen.to(tl.float32)
        x, y = tl.load(gradients + 2 * at, seen, 0.0), tl.load(gradients + 2 * at + 1, seen, 0.0) * aspect
        x, y = x * unit, y * unit
        norm = tl.sqrt(x * x + y * y) * visible
        peak = norm * peak_gain
        views += visible
        norms += norm
        fourths += (peak * peak) * (peak * peak)
        change = norm
        if BY_OPACITY:
            change = cameras * tl.load(opacities + at, seen, 0.0) * tl.load(opacity_gradients + at, seen, 0.0)
        squares += change * change
        radius = tl.maximum(radius, tl.maximum(radius_x, radius_y).to(tl.float32) * visible * pixel)
        first += length
    inside = views > 0
    if PACKED:
        rows = tl.load(ids + rows, inside, 0).to(tl.int64)
        inside = inside & (rows < gaussians)
    _add(count + rows, views, inside, PACKED)
    _add(grad2d + rows, norms, inside, PACKED)
    _add(grad2d_fourth + rows, fourths, inside, PACKED)
    if SENSITIVITY:
        _add(sensitivity + rows, squares, inside, PACKED)
    if LARGEST:
        if PACKED:
            tl.atomic_max(largest + rows, radius, inside, sem="relaxed")
        else:
            tl.store(largest + rows, tl.maximum(tl.load(largest + rows, inside, 0.0), radius), inside)
