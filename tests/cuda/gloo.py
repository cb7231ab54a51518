"""Two ranks on one device, for gsplat's `distributed=True`. NCCL would need a GPU for each."""

import os
import subprocess
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from tests.cuda.emulation import python_module

RANKS = 2


def run_ranks(module, folder, device):
    """Run `module FOLDER RANK DEVICE` for each rank, and load what they leave with `finish`."""
    command, root = [*python_module(module), str(folder)], Path(__file__).parents[2]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([*command, str(rank), device], cwd=root, env=environment) for rank in range(RANKS)
    ]
    try:
        assert [process.wait(180) for process in processes] == [0] * RANKS
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(RANKS)]


def join(folder, rank):
    """Join the group, and teach gloo the shapes that gsplat sends: scalars, and lists of unequal tensors."""
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=timedelta(seconds=90))
    dist.all_gather_into_tensor, dist.all_to_all = _all_gather_into_tensor, _all_to_all
    # Told "gloo", torch's differentiable all_to_all would scatter, and gsplat 1.6 would refuse.
    dist.get_backend = lambda group=None: "nccl"


def obstacle(device):
    """Why gloo cannot carry this device's tensors; None if it can."""
    sent = torch.ones(RANKS, device=device)
    try:
        dist.all_to_all_single(torch.empty_like(sent), sent)
        dist.all_gather_into_tensor(torch.empty_like(sent), sent[0])
    except RuntimeError as error:
        return f"gloo cannot exchange {device} tensors: {error}"
    return None


def finish(folder, results):
    torch.save(results, folder / f"{dist.get_rank()}.pt")
    dist.barrier()
    dist.destroy_process_group()


def _all_gather_into_tensor(output, tensor):
    dist.all_gather(list(output.view(RANKS, -1)), tensor.reshape(-1))


def _all_to_all(outputs, inputs, group=None):
    received, sent = ([tensor.numel() for tensor in tensors] for tensors in (outputs, inputs))
    arrived = outputs[0].new_empty(sum(received))
    dist.all_to_all_single(arrived, torch.cat([tensor.flatten() for tensor in inputs]), received, sent, group)
    for output, part in zip(outputs, arrived.split(received), strict=True):
        output.copy_(part.view(output.shape))
