"""PLY files: the plain one of the original 3D Gaussian Splatting, and PlayCanvas's compressed one."""

from splat_densify.data.splats.ply.plain import encode_ply, read_ply, write_ply

__all__ = ["encode_ply", "read_ply", "write_ply"]
