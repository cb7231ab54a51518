"""RMSprop and its step rules. Their Numba kernels are in `cpu`, and their Triton kernels in `cuda`."""

from splat_densify.optim.rmsprop.optimizer import DRIFT_ALPHA, RMSprop, make_optimizers

__all__ = ["DRIFT_ALPHA", "RMSprop", "make_optimizers"]
