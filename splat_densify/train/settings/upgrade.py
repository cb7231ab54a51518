"""To be deleted once the trainer and the loop import this from `stored`."""

from splat_densify.stored.checkpoints import restoring

__all__ = ["restoring"]
