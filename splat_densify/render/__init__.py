"""Rendering on any device, and the image losses."""

from splat_densify.render.depth_losses import depth_loss, flatness_loss
from splat_densify.render.losses import photometric_loss, psnr, ssim
from splat_densify.render.rasterize import blend_weights, rasterization

__all__ = [
    "blend_weights",
    "depth_loss",
    "flatness_loss",
    "photometric_loss",
    "psnr",
    "rasterization",
    "ssim",
]
