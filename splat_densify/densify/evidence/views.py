"""Finding one rendering's evidence in gsplat's `info`.

This runs in every training step, so it never makes the host wait for a device.
"""

import warnings

from torch import Tensor

from splat_densify.densify.evidence.view_sums import Evidence, add_evidence
from splat_densify.densify.host import Info, State
from splat_densify.errors import InputError

ABSGRAD_RATIO = 4.0  # gsplat's thresholds: 0.0008 for absolute gradients, 0.0002 for plain ones
_3DGUT = (
    "3DGUT (with_ut or with_eval3d) gives no screen gradient, so ScoreStrategy cannot be used with it; use "
    "gsplat's MCMCStrategy."
)


def has_gradient(info: Info, key: str) -> bool:
    return key in info and info[key].requires_grad


def retain_gradients(info: Info, key: str) -> None:
    if not has_gradient(info, key):
        raise InputError(
            f"info[{key!r}] is missing or has no gradient. Pass the third result of rasterization(), "
            "rendered with gradients enabled, and set key_for_gradient='gradient_2dgs' for 2DGS. To hold the "
            "geometry while rounds go on, use strategy.freeze() or a rate of zero, not requires_grad. "
            + _3DGUT
        )
    info[key].retain_grad()
    if "opacities" in info and info["opacities"].requires_grad:
        info["opacities"].retain_grad()


def add_views(state: State, info: Info, key: str, absgrad: bool, sensitivity: bool) -> None:
    """Add each camera's screen gradient, visibility, screen radius and, if asked for, sensitivity."""
    gradient, gain = _screen_gradient(state, info, key, absgrad)
    opacity_gradient = _opacity_gradient(state, info) if sensitivity else None
    ids, count = info.get("gaussian_ids"), len(state["count"])
    if (described := gradient.shape[-2] if ids is None else state.get("rows", count)) != count:
        raise InputError(
            f"info describes {described} Gaussians, but params holds {count}. Render all of params, "
            "and pass each info on before the next round changes them."
        )
    evidence = Evidence(
        ids=ids,
        radii=info["radii"],
        opacities=None if opacity_gradient is None else info["opacities"].detach(),
        opacity_gradient=opacity_gradient,
        width=info["width"],
        height=info["height"],
        cameras=info["n_cameras"],
        gain=gain,
        sensitivity=sensitivity,
    )
    add_evidence(gradient, evidence, state)


def _screen_gradient(state: State, info: Info, key: str, absgrad: bool) -> tuple[Tensor, float]:
    """The gradient to use, and the gain that brings it to the scale which the threshold was chosen for."""
    if key not in info:
        raise InputError(f"info has no {key!r}. Pass the third result of rasterization().")
    plain = _retained(info[key])
    if absgrad and getattr(info[key], "absgrad", None) is not None:
        return info[key].absgrad, 1.0
    if plain is None:
        raise InputError(
            f"info[{key!r}] has no gradient. Call step_pre_backward(), then loss.backward(), then "
            "step_post_backward(), all with the same info. " + _3DGUT
        )
    if not absgrad:
        return plain, 1.0
    if key == "means2d":  # gsplat gives absgrad to no other tensor, so a 2DGS host has nothing to turn on
        warn_once(
            state,
            f"info[{key!r}] has no absgrad, so ScoreStrategy uses plain gradients. Render with "
            "absgrad=strategy.absgrad, or construct the strategy with absgrad=False.",
        )
    return plain, ABSGRAD_RATIO


def _opacity_gradient(state: State, info: Info) -> Tensor | None:
    gradient = _retained(info["opacities"]) if "opacities" in info else None
    if gradient is None:
        warn_once(
            state,
            "info['opacities'] is missing or gets no gradient, so ScoreStrategy takes the screen "
            "gradient for the sensitivity. Construct it with score=None and recycle=0 to do without.",
        )
    return gradient


def _retained(tensor: Tensor) -> Tensor | None:
    if not tensor.is_leaf and not tensor.retains_grad:
        raise InputError(
            "step_pre_backward() was not called with this info. Call it between rasterization() and "
            "loss.backward(): it keeps the gradients that densification reads."
        )
    return tensor.grad


def warn_once(state: State, message: str) -> None:
    if message not in state.setdefault("warnings", []):
        state["warnings"].append(message)
        warnings.warn(message, stacklevel=2)
