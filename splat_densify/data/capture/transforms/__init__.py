"""transforms.json, as nerfstudio, Instant-NGP and NeRF's Blender scenes have it."""

from splat_densify.data.capture.transforms.reading import find_transforms, read_transforms

__all__ = ["find_transforms", "read_transforms"]
