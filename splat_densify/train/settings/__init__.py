"""What a run does: its settings with nothing left open."""

from splat_densify.train.settings.resolving import Settings, explain, resolve, stored_strategy_fields

__all__ = ["Settings", "explain", "resolve", "stored_strategy_fields"]
