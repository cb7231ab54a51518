"""Comparing what was stored with what has been loaded."""

import torch


def assert_holds(loaded, stored, path="it"):
    """Every entry of `stored` is in `loaded` at the same place, exactly. `loaded` may have more."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in loaded, f"{path} lacks {key!r}"
            assert_holds(loaded[key], value, f"{path}[{key!r}]")
    elif isinstance(stored, list | tuple):
        for index, pair in enumerate(zip(loaded, stored, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    elif isinstance(stored, torch.Tensor):
        assert torch.equal(loaded, stored), path
    else:
        assert loaded == stored, path


def without(table, *keys):
    return {key: value for key, value in table.items() if key not in keys}
