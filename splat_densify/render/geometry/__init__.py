"""Depth, normals and the way from one photo into another, in torch on any device.

Everything is for one camera, in gsplat's terms. `viewmat` [4, 4] is rigid and takes the world to a camera
that has x right, y down and z forward, and `K` is [3, 3]. The centre of the first pixel is (0.5, 0.5).
A depth map is [H, W], measured along z, with 0 where the depth is unknown.
"""

from splat_densify.render.geometry.cameras import carry, depths_of, pixel_rays, project, sample, unproject
from splat_densify.render.geometry.normals import normals
from splat_densify.render.geometry.opaque import opaque_depth

__all__ = ["carry", "depths_of", "normals", "opaque_depth", "pixel_rays", "project", "sample", "unproject"]
