"""A dataset's depth maps: as its cameras see them, and in its unit."""

from splat_densify.data.depth.fitting import Misfit, fit_unit
from splat_densify.data.depth.maps import DepthMaps, find_maps
from splat_densify.data.depth.relative import check_relative

__all__ = ["DepthMaps", "Misfit", "check_relative", "find_maps", "fit_unit"]
