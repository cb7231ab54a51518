"""Rendering on CUDA: gsplat's stages, with Triton kernels between them."""
