"""The path under which version 0.1 released the exporter of `splats.export`."""

from splat_densify.data.splats.export import Exported, check_destination, export_splats

__all__ = ["Exported", "check_destination", "export_splats"]
