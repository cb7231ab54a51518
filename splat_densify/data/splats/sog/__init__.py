"""PlayCanvas's SOG: lossless pictures with a pixel for each Gaussian, and a meta.json that explains them."""

from splat_densify.data.splats.sog.bundle import META, ZIP_MAGIC
from splat_densify.data.splats.sog.decoding import read_sog
from splat_densify.data.splats.sog.encoding import encode_sog

__all__ = ["META", "ZIP_MAGIC", "encode_sog", "read_sog"]
