"""COLMAP's files and folders."""

from splat_densify.data.capture.colmap.finding import open_model
from splat_densify.data.capture.colmap.photo_folder import find_photo_folder

__all__ = ["find_photo_folder", "open_model"]
