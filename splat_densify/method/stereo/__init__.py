"""Start points from matching the photos, for a cloud that is small or absent."""

from splat_densify.method.stereo.seeds import Seeds, stereo_seeds

__all__ = ["Seeds", "stereo_seeds"]
