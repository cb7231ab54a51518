"""Optimiser, schedules, opacity head, tail averaging, per-view gradient aggregation and SH sparsity."""

from .aggregators import aggregate
from .averaging import TailAverage
from .jacobian import GradientAccumulator, stack_gradients
from .opacity_head import ScalarScale
from .rmsprop import RMSprop, make_optimizers
from .schedules import ExponentialResettingLR, TriangularLR
from .sparsity import SHSparsity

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
