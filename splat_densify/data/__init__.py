"""Datasets (`dataset`, built on `capture`), splat files (`splats`) and the demo scene (`demo`)."""
