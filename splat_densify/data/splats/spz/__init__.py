"""Niantic's SPZ."""

from splat_densify.data.splats.spz.attributes import SpzAxes, encode_spz, read_spz

__all__ = ["SpzAxes", "encode_spz", "read_spz"]
