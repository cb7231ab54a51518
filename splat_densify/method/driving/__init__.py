"""Optimisers that follow their own schedule, learn the opacity head and average the end of the run.

All of it happens within `optimizer.step()` and is saved by `optimizer.state_dict()`, which hosts call
already. So no other line of a host has to know of it.
"""
