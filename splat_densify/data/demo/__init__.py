"""The demo: a ray-traced scene, written as a COLMAP dataset."""

from splat_densify.data.demo.photos import EXACT_DEPTH, write_demo_dataset

__all__ = ["EXACT_DEPTH", "write_demo_dataset"]
