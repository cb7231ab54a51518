"""The whole method for a run of a given length. Like its parts, it needs only torch and gsplat."""

from splat_densify.method.method import Method
from splat_densify.method.stereo import Seeds, stereo_seeds
from splat_densify.method.stride import Stride
from splat_densify.method.tuning import MethodTuning

__all__ = ["Method", "MethodTuning", "Seeds", "Stride", "stereo_seeds"]
