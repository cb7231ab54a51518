"""The processes of one run under torchrun. They hold the same Gaussians and share out each update's views."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from splat_densify.errors import InputError

T = TypeVar("T")
_meetings = itertools.count()


class LostContact(InputError):
    """Another rank has died, or cannot be reached."""


@dataclass(frozen=True)
class Ranks:
    """This process among `count`. All of them must call each method together; alone, each does nothing."""

    index: int = 0
    count: int = 1

    @property
    def first(self) -> bool:
        return self.index == 0

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one message."""
        if self.count > 1:
            flat = _flatten(tensors)
            with self.contact():
                dist.all_reduce(flat)
            for tensor, total in zip(tensors, _unflatten(flat, tensors), strict=True):
                tensor.copy_(total)

    def gather(self, tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        """Every rank's tensors, in the order of the ranks."""
        if self.count == 1 or not tensors:
            return [tensors] * self.count
        flat = _flatten(tensors)
        received = [torch.empty_like(flat) for _ in range(self.count)]
        with self.contact():
            dist.all_gather(received, flat)
        return [_unflatten(message, tensors) for message in received]

    def share(self, value: T) -> list[T]:
        """Every rank's value, which must be small and picklable."""
        values = [value] * self.count
        if self.count > 1:
            with self.contact():
                dist.all_gather_object(values, value)
        return values

    def from_first(self, action: Callable[[], T]) -> T:
        """Run `action` on the first rank only. All ranks get its result, or its `InputError`."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.first:
            try:
                outcome[0] = action()
            except InputError as error:
                outcome[1] = error
        with self.contact():
            dist.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def on_each(self, action: Callable[[], T]) -> T:
        """Run `action` on every rank. If it raises an `InputError` on any of them, all of them raise it."""
        try:
            result = action()
        except InputError as error:
            self._raise_first_problem(str(error))
            raise
        self._raise_first_problem(None)
        return result

    def _raise_first_problem(self, own: str | None) -> None:
        """Returns only if every rank has the same outcome."""
        problems = self.share(own)
        if len(set(problems)) > 1:
            index = next(index for index, problem in enumerate(problems) if problem is not None)
            raise InputError(f"On rank {index}: {problems[index]}")

    @contextmanager
    def contact(self) -> Iterator[None]:
        """Within this block, a failure to communicate becomes `LostContact`. Other errors pass unchanged."""
        try:
            yield
        except RuntimeError as error:
            if self.count == 1 or not _is_from_communication(error):
                raise
            raise LostContact(
                f"Lost contact with another rank ({_gist(error)}). "
                "Continue from the last checkpoint with --resume."
            ) from error


ALONE = Ranks()


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the process group that torchrun's variables describe: NCCL if every rank has a GPU, else gloo."""
    if dist.is_available() and dist.is_initialized():
        yield Ranks(dist.get_rank(), dist.get_world_size())
    elif int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
    else:
        try:
            store, ranks = _meet(device)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"WORLD_SIZE is set, but the ranks cannot meet: {_gist(error)}. "
                "Start the run with torchrun, or unset WORLD_SIZE."
            ) from error
        try:
            with _relaying_failure(store, ranks):
                yield ranks
        finally:
            dist.destroy_process_group()


def _meet(device: torch.device) -> tuple["dist.Store", Ranks]:
    """Ranks that chose different back ends would wait for each other, so they compare their devices first."""
    shared, index, count = next(dist.rendezvous("env://"))
    # torchrun's store can outlive a run, and the keys of an earlier one must not be read.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"splat-densify/{attempt}/{next(_meetings)}", shared)
    store.set(f"device/{index}", device.type)
    kinds = {store.get(f"device/{other}") for other in range(count)}
    backend = "nccl" if kinds == {b"cuda"} else "gloo"
    dist.init_process_group(backend, store=dist.PrefixStore("group", store), rank=index, world_size=count)
    return store, Ranks(index, count)


@contextmanager
def _relaying_failure(store: "dist.Store", ranks: Ranks) -> Iterator[None]:
    """Have the first rank report why another one left, since torchrun may end that one before it prints."""
    try:
        yield
    except LostContact as error:
        if ranks.first and (cause := _first_failure(store, "")):
            raise InputError(cause) from error
        raise
    except Exception as error:
        if not ranks.first:
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {_gist(error)}"
            _first_failure(store, f"On rank {ranks.index}: {text}")
        raise


def _first_failure(store: "dist.Store", own: str) -> str:
    """Record `own` unless a failure is recorded already, and return the record."""
    try:
        return store.compare_set("failure", "", own.encode(errors="backslashreplace").decode()).decode()
    except RuntimeError:  # the process that held the store has gone
        return own


def _is_from_communication(error: RuntimeError) -> bool:
    """NCCL and the store have error classes of their own. gloo's errors only name a file of its transport."""
    classes = getattr(dist, "DistError", dist.DistBackendError)  # older versions of torch lack the first
    return isinstance(error, classes) or re.search(r"gloo[/\\]transport", str(error)) is not None


def _gist(error: Exception) -> str:
    """Its first sentence, without the place in torch's source that gloo puts before it."""
    line = re.sub(r"^\[\S+:\d+\] ", "", str(error).strip().partition("\n")[0])
    return line.partition(". ")[0][:200]


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _unflatten(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]
