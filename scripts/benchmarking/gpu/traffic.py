"""The bytes that our Triton kernels ask for, value by value, for a Gaussian in view and for one out of view.

Triton's interpreter runs a small step on the emulated device. An address counts once a launch as read, and
once as written.
"""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarking.runs import markdown
from splat_densify.densify.evidence.views import add_views
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step, trial_update
from splat_densify.render.choosing import draw_in_view
from splat_densify.render.in_view import Model, trial_model, trial_shot

_ROWS = 64


def _requested(work: Callable[[], None]) -> int:
    from triton.runtime import interpreter

    total, asked = 0, dict[tuple[str, int], list[np.ndarray]]()
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    load, store, run = builder.create_masked_load, builder.create_masked_store, executor.__call__

    def note(kind: str, pointers: Any, mask: Any) -> None:
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        asked.setdefault((kind, size), []).append(pointers.data[mask.data.astype(bool)])

    def loading(self: Any, pointers: Any, mask: Any, *rest: Any) -> Any:
        note("read", pointers, mask)
        return load(self, pointers, mask, *rest)

    def storing(self: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        note("written", pointers, mask)
        return store(self, pointers, values, mask, *rest)

    def running(self: Any, *arguments: Any, **options: Any) -> None:
        nonlocal total
        asked.clear()
        run(self, *arguments, **options)
        if self.fn.__name__ not in ("_fill", "forward", "backward"):  # the tile lists and the blend
            total += sum(size * len(np.unique(np.concatenate(parts))) for (_, size), parts in asked.items())

    with (
        patch.multiple(builder, create_masked_load=loading, create_masked_store=storing),
        patch.object(executor, "__call__", running),
    ):
        work()
    return total


def _step_bytes(device: torch.device, shown: int, hidden: int) -> int:
    """Drawing, the gradients, the statistics and the update. The shown are faint, so all are lit."""
    count, shot = shown + hidden, trial_shot(device, depth=False)
    (seen, update), params = trial_update(device, count), trial_model(device, count).params
    with torch.no_grad():
        params["means"].mul_(0.2)[shown:, 2] -= 9
        params["opacities"].fill_(-2)
    state = {name: seen.new_zeros(count) for name in ("count", "grad2d", "grad2d_fourth", "sensitivity")}
    drawer = draw_in_view.path(device).function

    def step() -> None:
        picture = drawer(Model(params, update.grads, seen.zero_()), shot)
        picture.image.sum().backward()
        add_views(state, picture.info, "means2d", absgrad=True, sensitivity=True)
        seen_rows_step(seen, update)

    step()  # the trials
    return _requested(step)


def traffic(device: torch.device) -> str:
    base = _step_bytes(device, _ROWS, _ROWS)
    shown = (_step_bytes(device, 2 * _ROWS, _ROWS) - base) / _ROWS
    hidden = (_step_bytes(device, _ROWS, 2 * _ROWS) - base) / _ROWS
    row = f"{shown:,.0f}", f"{hidden:,.0f}", f"{(shown + 40 * hidden) / (shown + 4 * hidden):.2f}"
    return markdown(
        ["bytes in view", "bytes out of view", "40 out of view for each in view, against 4"], [row]
    )
