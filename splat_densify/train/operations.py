"""The fused operations of a training step, in their order. `render.choosing` has the rasterizer's."""

from splat_densify.densify.evidence.cover import vote
from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.optim.rmsprop.anchor import anchored_step
from splat_densify.optim.rmsprop.own_axes import own_axes_step
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step
from splat_densify.render.excess_depth import excess_depth
from splat_densify.render.flatness import flatness
from splat_densify.render.losses import l1_and_ssim
from splat_densify.render.shading import shade

OPERATIONS = (
    *(shade, l1_and_ssim, excess_depth, flatness, add_evidence, vote),
    *(seen_rows_step, own_axes_step, own_turns_step, anchored_step, dense_step),
)
