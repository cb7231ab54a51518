"""Adapts a host's optimisers and habits to the engine, and decides nothing about training.

All of it happens within `optimizer.step()` and is saved by `optimizer.state_dict()`, which hosts call
already. So no other line of a host has to know of it.
"""
