"""Changing the model's rows, together with their optimisers and the strategy's state."""
