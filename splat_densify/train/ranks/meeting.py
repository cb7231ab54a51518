"""How the processes that torchrun started find each other, and how they part."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from splat_densify.errors import InputError
from splat_densify.train.ranks.group import ALONE, LostContact, Ranks, gist

_meetings = itertools.count()


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the process group that torchrun's variables describe: NCCL if every rank can, else gloo."""
    if dist.is_available() and dist.is_initialized():
        yield Ranks(dist.get_rank(), dist.get_world_size())
    elif int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
    else:
        try:
            store, backend, ranks = _meet(device)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"WORLD_SIZE is set, but the ranks cannot meet: {gist(error)}. "
                "Start the run with torchrun, or unset WORLD_SIZE."
            ) from error
        try:
            with _relaying_failure(store, ranks):
                yield ranks
        except BaseException:
            # Leaving a gloo group tells the other ranks at once. Leaving an NCCL group waits for the exchange
            # that they are in, so the error would never be printed. There, torchrun ends them when we exit.
            if backend == "gloo":
                dist.destroy_process_group()
            raise
        dist.destroy_process_group()


def _meet(device: torch.device) -> tuple["dist.Store", str, Ranks]:
    """Ranks that chose different back ends would wait for each other, so they compare their choices first."""
    shared, index, count = next(dist.rendezvous("env://"))
    # torchrun's store can outlive a run, and the keys of an earlier one must not be read.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"splat-densify/{attempt}/{next(_meetings)}", shared)
    store.set(f"backend/{index}", "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    choices = {store.get(f"backend/{other}") for other in range(count)}
    backend = "nccl" if choices == {b"nccl"} else "gloo"
    dist.init_process_group(backend, store=dist.PrefixStore("group", store), rank=index, world_size=count)
    return store, backend, Ranks(index, count)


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
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {gist(error)}"
            _first_failure(store, f"On rank {ranks.index}: {text}")
        raise


def _first_failure(store: "dist.Store", own: str) -> str:
    """Record `own` unless a failure is recorded already, and return the record."""
    try:
        return store.compare_set("failure", "", own.encode(errors="backslashreplace").decode()).decode()
    except RuntimeError:  # the process that held the store has gone
        return own
