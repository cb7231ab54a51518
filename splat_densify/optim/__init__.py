"""Optimiser, schedules, opacity head, tail averaging, per-view gradient aggregation and SH sparsity."""

from splat_densify.optim.aggregators import aggregate
from splat_densify.optim.averaging import TailAverage
from splat_densify.optim.jacobian import GradientAccumulator, stack_gradients
from splat_densify.optim.opacity_head import ScalarScale
from splat_densify.optim.rmsprop import RMSprop, make_optimizers
from splat_densify.optim.schedules import ExponentialResettingLR, TriangularLR
from splat_densify.optim.sparsity import SHSparsity

__all__ = [
    "ExponentialResettingLR",
    "GradientAccumulator",
    "RMSprop",
    "SHSparsity",
    "ScalarScale",
    "TailAverage",
    "TriangularLR",
    "aggregate",
    "make_optimizers",
    "stack_gradients",
]
