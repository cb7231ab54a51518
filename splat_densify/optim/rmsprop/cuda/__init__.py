"""The step rules as Triton kernels."""
