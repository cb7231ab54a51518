"""The step rules as Numba kernels."""
