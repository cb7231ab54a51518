"""Picture quality of whole training runs, against gsplat's strategies and against our own variants."""
