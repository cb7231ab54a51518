"""Rendering on CUDA: gsplat's kernels, and ours in Triton around them."""
