"""The strategies that the trainer can drive: ours, gsplat's and none."""
