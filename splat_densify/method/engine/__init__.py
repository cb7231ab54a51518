"""What happens in an update, for our trainer and for hosts alike."""

from splat_densify.method.engine.engine import Engine

__all__ = ["Engine"]
