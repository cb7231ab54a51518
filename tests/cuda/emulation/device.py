"""`device="cuda"` on a CPU build of torch, with torch's rules against mixing devices.

The rules hold wherever Python calls torch. In a backward pass, which torch runs outside this mode, and in
other threads, every tensor looks like a CPU tensor.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.cuda.emulation.memory import mark, on_gpu, tensors_in

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# They take tensors from both devices, and their result stays where the first one is.
_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_JOINS = {"cat", "stack"}  # unlike arithmetic, they do not take a CPU scalar


def names_gpu(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Generator(torch.Generator):
    """A CPU generator that remembers which device it was made for."""

    for_gpu: bool

    def __new__(cls, device: Any = "cpu") -> "Generator":
        generator = super().__new__(cls)
        generator.for_gpu = names_gpu(device)
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cuda" if self.for_gpu else "cpu")


class PretendCuda(TorchFunctionMode):
    """Runs each call on the CPU, and marks the results that would be on the GPU."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return _read_attribute(func, args[0])
        if name == "__set__":
            return _write_attribute(func, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return _convert(name, args[0], list(args[1:]), kwargs)
        if name in ("tensor", "as_tensor") and kwargs.get("device") is not None:
            return _from_data(func, args, kwargs)
        if name == "_parse_to" and args and isinstance(args[0], Tensor) and on_gpu(args[0]):
            args = "cuda", args[0].dtype, *args[1:]  # as in `module.to(tensor)`
        if name in _ACROSS_DEVICES or name == "_parse_to":
            return func(*args, **kwargs)

        gpu = any(map(on_gpu, tensors_in((args, kwargs))))
        if gpu:
            _check_devices(name, args, kwargs)
        if kwargs.get("device") is not None:
            gpu = names_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if gpu else kwargs["device"]
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "for_gpu", False) != gpu:
            raise RuntimeError(f"Expected a '{'cuda' if gpu else 'cpu'}' device type for generator in {name}")
        kwargs.pop("pin_memory", None)
        result = func(*args, **kwargs)
        return mark(result) if gpu else result


def _read_attribute(getter: Any, tensor: Tensor) -> Any:
    if not on_gpu(tensor):
        return getter(tensor)
    name = getattr(getter.__self__, "__name__", "")
    if name == "device":
        return torch.device("cuda", torch.cuda.current_device())
    if name in ("is_cuda", "is_cpu"):
        return name == "is_cuda"
    return mark(getter(tensor))  # a gradient was made in a backward pass, where nothing is marked


def _write_attribute(setter: Any, tensor: Tensor, value: Any) -> None:
    is_gradient = getattr(setter.__self__, "__name__", "") == "grad" and value is not None
    if is_gradient and on_gpu(value) != on_gpu(tensor):
        raise RuntimeError("attempting to assign a gradient to a tensor on another device")
    setter(tensor, value)


def _convert(name: str, tensor: Tensor, args: list[Any], kwargs: Keywords) -> Tensor:
    """`to`, `type_as`, `cpu` and `cuda`. Crossing between the devices copies."""
    device = kwargs.pop("device", None)
    if name in ("cpu", "cuda"):
        device, args = name, []
    elif args and isinstance(args[0], Tensor):
        device, args[0] = "cuda" if on_gpu(args[0]) else args[0].device, args[0].dtype
    elif args and not isinstance(args[0], torch.dtype):
        device = args.pop(0)
    gpu = on_gpu(tensor) if device is None else names_gpu(device)
    if gpu != on_gpu(tensor):
        kwargs["copy"] = True
    result = tensor.to("cpu" if gpu else device, *args, **kwargs)
    return mark(result) if gpu else result


def _from_data(func: Callable[..., Tensor], args: Arguments, kwargs: Keywords) -> Tensor:
    """`tensor` and `as_tensor` with a device. The second shares memory, but not across devices."""
    device = kwargs["device"]
    gpu = names_gpu(device)
    result = func(*args, **kwargs | {"device": "cpu" if gpu else device})
    if func.__name__ == "as_tensor" and gpu != on_gpu(result):
        result = result.clone()
    return mark(result) if gpu else result


def _check_devices(name: str, args: Arguments, kwargs: Keywords) -> None:
    """Refuse what CUDA would, in a call with at least one tensor on the GPU."""
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda device type tensor to numpy. Use Tensor.cpu() first.")
    if name == "__setitem__" and not any(True for _ in tensors_in(args[1])):
        return  # assigning to a slice is a copy
    if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
        args = args[0], *args[2:]  # indices may stay on the CPU
    operands = list(tensors_in((args, kwargs)))
    in_place = name.endswith("_") and not name.startswith("_")
    for tensor in operands:
        as_scalar = tensor.dim() == 0 and name not in _JOINS and not (in_place and tensor is operands[0])
        if not on_gpu(tensor) and not as_scalar:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda and cpu")
