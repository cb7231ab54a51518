"""What `torch.cuda` and `torch.distributed` say about the pretend GPUs: one for each local process."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from tests.cuda.emulation.device import Generator
from tests.cuda.emulation.memory import restore

NAME = "(emulated on the host)"
MEMORY = 24 << 30


def pretend_runtime() -> None:
    count, current = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 0
    properties = SimpleNamespace(name=NAME, total_memory=MEMORY, major=8, minor=6)

    def set_device(device: Any) -> None:
        nonlocal current
        index = device if isinstance(device, int) else torch.device(device).index or 0
        if index >= count:
            raise RuntimeError(f"CUDA error: invalid device ordinal {index}")
        current = index

    _replace(
        torch.cuda,
        is_available=_answer(True),
        device_count=_answer(count),
        set_device=set_device,
        current_device=lambda: current,
        device=_answer(nullcontext()),
        get_device_name=_answer(NAME),
        get_device_properties=_answer(properties),
        get_device_capability=_answer((properties.major, properties.minor)),
        default_generators=(torch.default_generator,) * count,
        synchronize=_answer(None),
        is_current_stream_capturing=_answer(False),
        # Memory is not accounted for.
        mem_get_info=_answer((MEMORY, MEMORY)),
        memory_allocated=_answer(0),
        max_memory_allocated=_answer(0),
        reset_peak_memory_stats=_answer(None),
    )
    _replace(torch.version, cuda="12.8")
    _replace(torch, Generator=Generator)
    _replace(torch.Tensor, pin_memory=lambda tensor: tensor)
    torch.serialization.register_package(0, lambda storage: None, restore)  # 0 comes before torch's own
    _replace(dist, init_process_group=_over_gloo(dist.init_process_group))


def _over_gloo(init_process_group: Callable[..., None]) -> Callable[..., None]:
    def init(backend: str | None = None, *args: Any, device_id: Any = None, **kwargs: Any) -> None:
        init_process_group("gloo", *args, **kwargs)

    return init


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _replace(owner: Any, **attributes: Any) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)
