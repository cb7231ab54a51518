"""Our CUDA training beside plain gsplat's."""
