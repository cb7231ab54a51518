"""Gaussians as files hold them, and a module for each file format."""

from splat_densify.data.splats.arrays import Splats

__all__ = ["Splats"]
