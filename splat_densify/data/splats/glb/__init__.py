"""Binary glTF with Khronos's extension KHR_gaussian_splatting: a cloud of points with further attributes."""

from splat_densify.data.splats.glb.decoding import read_glb
from splat_densify.data.splats.glb.encoding import encode_glb
from splat_densify.data.splats.glb.layout import GLB_MAGIC, TO_GLTF

__all__ = ["GLB_MAGIC", "TO_GLTF", "encode_glb", "read_glb"]
