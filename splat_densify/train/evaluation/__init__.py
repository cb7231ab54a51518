"""Scoring Gaussians on held-out photos."""

from splat_densify.train.evaluation.lpips import lpips_metric
from splat_densify.train.evaluation.metrics import METRICS, Metric, has_pixels, photo_scores
from splat_densify.train.evaluation.scoring import display, evaluate

__all__ = ["METRICS", "Metric", "display", "evaluate", "has_pixels", "lpips_metric", "photo_scores"]
