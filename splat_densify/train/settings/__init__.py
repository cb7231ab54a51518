"""What a run does: its settings with nothing left open, and their upgrade from older checkpoints."""

from splat_densify.train.settings.resolving import (
    SCORE_FLAGS,
    Settings,
    explain,
    resolve,
    stored_strategy_fields,
)

__all__ = ["SCORE_FLAGS", "Settings", "explain", "resolve", "stored_strategy_fields"]
