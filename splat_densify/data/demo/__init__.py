"""The demo: a ray-traced scene, written as a COLMAP dataset."""

from splat_densify.data.demo.photos import write_demo_dataset

__all__ = ["write_demo_dataset"]
