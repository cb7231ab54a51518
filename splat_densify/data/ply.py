"""The path under which version 0.1 released the PLY reader and writer of `splats.ply`."""

from splat_densify.data.splats.ply import read_ply, write_ply

__all__ = ["read_ply", "write_ply"]
