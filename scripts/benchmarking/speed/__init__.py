"""The time and memory of a training step, and of the strategy alone."""
