"""The densification plug-in: plain torch on any device, with no other need than gsplat."""

from splat_densify.densify.region import RegionScore
from splat_densify.densify.scaler import GaussianScoreScaler
from splat_densify.densify.scores import Score
from splat_densify.densify.statistics import Statistics
from splat_densify.densify.strategy import ScoreStrategy

__all__ = ["GaussianScoreScaler", "RegionScore", "Score", "ScoreStrategy", "Statistics"]
