"""A dataset's depth maps: as its cameras see them, and in its unit."""

from splat_densify.data.depth.fitting import Misfit, fit_unit
from splat_densify.data.depth.maps import DepthMaps, find_maps

__all__ = ["DepthMaps", "Misfit", "find_maps", "fit_unit"]
