"""The fused operations of a training step, in the order in which it runs them."""

from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.optim.rmsprop.anchor import anchored_step
from splat_densify.optim.rmsprop.own_axes import own_axes_step
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.render.finite import cull
from splat_densify.render.losses import l1_and_ssim
from splat_densify.render.shading import shade

OPERATIONS = (
    cull,
    shade,
    l1_and_ssim,
    add_evidence,
    own_axes_step,
    own_turns_step,
    anchored_step,
    dense_step,
)
