"""What a user asks of a run: flags and recipes. It loads no numerical library, so `--help` is quick."""

from splat_densify.train.config.flags import MAX_GAUSSIANS, DeviceName, StrategyName, TrainConfig, flag

__all__ = ["MAX_GAUSSIANS", "DeviceName", "StrategyName", "TrainConfig", "flag"]
