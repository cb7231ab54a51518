"""A dataset's depth maps: as its cameras see them, and in its unit."""

from splat_densify.data.depth.fitting import Misfit, fit_unit
from splat_densify.data.depth.maps import DepthMaps, Line, find_maps
from splat_densify.data.depth.relative import fit_line, fit_relative

__all__ = ["DepthMaps", "Line", "Misfit", "find_maps", "fit_line", "fit_relative", "fit_unit"]
