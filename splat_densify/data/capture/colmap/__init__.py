"""COLMAP's files and folders."""

from splat_densify.data.capture.colmap.finding import all_models, open_model, read_lenses
from splat_densify.data.capture.colmap.photo_folder import find_layout

__all__ = ["all_models", "find_layout", "open_model", "read_lenses"]
