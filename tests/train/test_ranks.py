"""Real processes that talk through gloo on the loopback interface."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist

from splat_densify.data.dataset import load_dataset
from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError
from splat_densify.train.events import Finished, Interrupted
from splat_densify.train.ranks import ALONE, LostContact, Ranks
from splat_densify.train.ranks.meeting import join_ranks
from splat_densify.train.run import train
from splat_densify.train.settings import resolve
from splat_densify.train.trainer import Trainer
from tests.train.runs import config_for, processes, resume, run, run_until

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}

AGGREGATORS = ("mean", "sum", "pcgrad", "upgrad")
# 25 steps leave the second rank without a view in the last update.
CASES = {
    "score": {"steps": 25, "views_per_step": 2, "score": "error"},
    # Ranks add a pool's gradients in another order. Turning and splitting round Gaussians would magnify that.
    "pooled": {
        **{"steps": 24, "views_per_step": 2, "exposure": "on", "strategy": "none"},
        "tuning": {"pooled_views": 8, "pool_from": 0.0, "refine_every": 0.5, "quats_rate": 0},
    },
    "upgrad": {"steps": 24, "views_per_step": 2, "aggregator": "upgrad"},
    "default": {"steps": 24, "views_per_step": 2, "strategy": "gsplat-default"},
    "mcmc": {"steps": 24, "views_per_step": 2, "strategy": "gsplat-mcmc"},
    "corrections": {"steps": 25, "views_per_step": 2, "exposure": "on", "refine_poses": True},
}
STOPPED = ("score", "pooled", "default", "corrections")
# What the second rank alone is given, and what both must then say.
OTHER_FLAGS = {
    "saves": ({"save_every": 3}, "--save-every is not given on rank 0 and 3 on rank 1"),
    "split": ({"test_every": 2}, "--test-every is 8 on rank 0 and 2 on rank 1"),
    "tuning": ({"tuning": {"fade": 0.1}}, "[tuning] fade is not given on rank 0 and 0.1 on rank 1"),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def as_rank(rank, port, results, work, arguments):
    os.environ.update(LOOPBACK, RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    torch.set_num_threads(1)
    results.put((rank, work(rank, *arguments)))


def on_two_ranks(work, *arguments):
    """What `work(rank, *arguments)` returned on each rank that lived to return."""
    context, port = processes(), free_port()
    results = context.SimpleQueue()
    ranks = [context.Process(target=as_rank, args=(rank, port, results, work, arguments)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(300)
        process.kill()
    return dict(results.get() for _ in ranks if not results.empty())


def refusal(dataset, out, **flags):
    with pytest.raises(InputError) as caught:
        run(dataset, out, **flags)
    return str(caught.value)


def first_update(tiny, ranks, aggregator):
    """The gradients that the optimisers get from five views, and the bytes handed to each collective."""
    dataset, gradients = load_dataset(tiny), {}
    flags = {"views_per_step": 5, "aggregator": aggregator, "budget": 40, "opacity_head": True}
    settings = resolve(
        config_for(tiny, steps=100, tuning={"sh_degree_every": 0, "skip_unseen": False}, **flags), dataset
    )
    trainer = Trainer(dataset, settings, ranks=ranks)
    for name, optimizer in trainer.optimizers.items():
        (param,) = optimizer.param_groups[0]["params"]
        optimizer.register_step_pre_hook(lambda *_, n=name, p=param: gradients.update({n: p.grad.tolist()}))
    with (
        patch.object(dist, "all_reduce", wraps=dist.all_reduce) as summed,
        patch.object(dist, "all_gather", wraps=dist.all_gather) as gathered,
    ):
        trainer.step()
    return gradients, [call.args[-1].nbytes for call in gathered.call_args_list + summed.call_args_list]


def reductions(tiny, ranks):
    """The number of them in each of the first updates."""
    dataset, tuning, counts = load_dataset(tiny), {"pooled_views": 8, "pool_from": 0.0}, []
    config = config_for(tiny, steps=200, views_per_step=2, exposure="on", tuning=tuning)
    trainer = Trainer(dataset, resolve(config, dataset), ranks=ranks)
    for _ in range(9):
        with patch.object(dist, "all_reduce", wraps=dist.all_reduce) as summed:
            trainer.step()
        counts.append(summed.call_count)
    return counts


def everything(rank, tiny, folder):
    """One pair of processes does all that needs no death, because starting them is what takes the time."""
    dist.init_process_group("gloo")
    seen = {name: len(run(tiny, folder / name, **flags)) for name, flags in CASES.items()}
    for name in STOPPED:
        out = folder / f"{name}-stopped"
        events = train(config_for(tiny, out, **CASES[name]))
        for event in events:
            if getattr(event, "step", 0) == 10 and not isinstance(event, Interrupted):
                signal.raise_signal(signal.SIGTERM)  # the first rank alone gets events, and so the signal
                event = list(events)[-1]
        seen[f"{name}-stopped"] = type(event).__name__, event.step
        resume(tiny, out)
    seen["updates"] = {name: first_update(tiny, Ranks(rank, 2), name) for name in AGGREGATORS}
    seen["reductions"] = reductions(tiny, Ranks(rank, 2))
    seen["taken"] = refusal(tiny, folder / "score")
    seen["idle"] = refusal(tiny, folder / "idle", views_per_step=1)
    seen["photo"] = refusal(folder / "truncated" if rank else tiny, folder / "photo")
    for name, (flags, _) in OTHER_FLAGS.items():
        seen[name] = refusal(tiny, folder / name, **(flags if rank else {}))
    return seen


@pytest.fixture(scope="module")
def pair(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    photo = shutil.copytree(tiny, folder / "truncated") / "images" / "view_003.png"
    photo.write_bytes(photo.read_bytes()[:200])
    return folder, on_two_ranks(everything, tiny, folder)


def assert_close(ours, theirs, case=None):
    """A sum of two gradients does not depend on their order, so only the strategy's sums round otherwise.

    A pool's sum of eight does, and it rounds every gradient.
    """
    assert len(ours) == len(theirs)
    for name in ("means", "log_scales", "opacity_logits", "sh0", "shN"):
        assert np.abs(getattr(ours, name) - getattr(theirs, name)).max() < (
            1e-4 if case == "pooled" else 1e-5
        )


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_match_one_process_and_only_the_first_reports(pair, tiny, tmp_path, name):
    folder, seen = pair
    alone = run(tiny, tmp_path, **CASES[name])
    assert_close(read_ply(folder / name / "splats.ply"), alone[-1].splats, name)
    assert (seen[0][name], seen[1][name]) == (len(alone), 0)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_unevenly_shared_views_give_the_same_gradients_for_the_documented_bytes(pair, tiny, aggregator):
    (ours, sent), (others, _) = (pair[1][rank]["updates"][aggregator] for rank in (0, 1))
    assert ours == others
    for name, gradient in first_update(tiny, ALONE, aggregator)[0].items():
        np.testing.assert_allclose(ours[name], gradient, rtol=1e-4, atol=1e-8)
    count = len(ours["means"])
    assert sent == ([240 * count] if aggregator in ("mean", "sum") else [44 * count] * 3 + [240 * count])


def test_ranks_reduce_once_for_a_pool(pair):
    """One message for the Gaussians, and a small one for the photos' gains."""
    assert pair[1][0]["reductions"] == pair[1][1]["reductions"] == [2, 0, 0, 0, 2, 0, 0, 0, 2]


@pytest.mark.parametrize("name", STOPPED)
def test_a_signal_to_one_rank_stops_both_and_they_resume(pair, name):
    folder, seen = pair
    assert seen[0][f"{name}-stopped"] == seen[1][f"{name}-stopped"] == ("Interrupted", 10)
    assert_close(
        read_ply(folder / f"{name}-stopped" / "splats.ply"), read_ply(folder / name / "splats.ply"), name
    )


def test_refusals_reach_every_rank(pair):
    _, seen = pair
    for rank in (0, 1):
        assert "already holds a run" in seen[rank]["taken"]
        assert "without a view" in seen[rank]["idle"]


def test_a_photo_that_is_bad_on_one_rank_is_named_by_both(pair):
    folder, seen = pair
    assert seen[0]["photo"] == seen[1]["photo"]
    assert seen[0]["photo"].startswith(
        f"On rank 1: {folder / 'truncated/images/view_003.png'} cannot be read"
    )


@pytest.mark.parametrize("name", OTHER_FLAGS)
def test_ranks_with_different_flags_are_refused_before_anything_is_written(pair, name):
    folder, seen = pair
    assert seen[0][name] == seen[1][name]
    assert OTHER_FLAGS[name][1] in seen[0][name]
    assert not (folder / name).exists()


@pytest.mark.parametrize(
    ("error", "lost"),
    [
        (RuntimeError("[third_party/gloo/gloo/transport/tcp/pair.cc:547] Connection closed by peer"), True),
        (dist.DistBackendError("NCCL communicator was aborted"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("The size of tensor a (3) must match the size of tensor b (4)"), False),
    ],
)
def test_only_a_failure_to_communicate_is_lost_contact(error, lost):
    with pytest.raises(LostContact if lost else RuntimeError), Ranks(0, 2).contact():
        raise error


@pytest.mark.parametrize(
    ("has_nccl", "fails", "calls"),
    [(True, False, ["nccl", "left"]), (True, True, ["nccl"]), (False, True, ["gloo", "left"])],
)
def test_gpus_talk_over_gloo_without_nccl_and_a_failing_rank_never_waits_in_nccl(
    monkeypatch, has_nccl, fails, calls
):
    """NCCL needs GPUs, so this only follows the calls."""
    made = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(dist, "rendezvous", lambda url: iter([(dist.HashStore(), 0, 1)]))
    monkeypatch.setattr(dist, "init_process_group", lambda backend, **_: made.append(backend))
    monkeypatch.setattr(dist, "destroy_process_group", lambda: made.append("left"))
    with pytest.raises(InputError) if fails else nullcontext(), join_ranks(torch.device("cuda")):
        if fails:
            raise InputError("a.png has changed.")
    assert made == calls


def trouble_on_one(rank, tiny, folder, ports):
    """Runs that each make their own process group, as the command does."""
    seen = {}
    # The first rank has a working GPU and the second has none.
    choice = (torch.device("cpu"), "No GPU.") if rank else (torch.device("cuda", 0), "A GPU.")
    with patch("splat_densify.train.run.loop.choose_device", return_value=choice):
        events = run(tiny, folder / "auto", device="auto", steps=4)
        seen["auto"] = [(event.device, event.notes[0]) for event in events[:1]]
        os.environ["MASTER_PORT"] = ports[0]
        seen["cuda"] = refusal(tiny, folder / "cuda", device="auto" if rank else "cuda")
    os.environ["MASTER_PORT"] = ports[1]
    failing = patch.object(Trainer, "loss", side_effect=InputError("a.png has changed."))
    with failing if rank else nullcontext():
        seen["midway"] = refusal(tiny, folder / "midway")
    return seen


@pytest.fixture(scope="module")
def troubled(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("troubled")
    return on_two_ranks(trouble_on_one, tiny, folder, [free_port(), free_port()])


def test_one_rank_without_a_gpu_sends_all_to_the_cpu_unless_cuda_was_asked_for(troubled):
    assert troubled[0]["auto"] == [("cpu", 'Using the CPU on every rank, because rank 1 reports: "No GPU."')]
    for rank in (0, 1):
        assert troubled[rank]["cuda"].startswith('Rank 0 has --device cuda, but rank 1 reports: "No GPU."')


def test_the_first_rank_reports_why_another_left_in_the_middle(troubled):
    assert troubled[0]["midway"] == "On rank 1: a.png has changed."


def second_dies(rank, tiny, out):
    if rank == 1:
        backward, left = torch.Tensor.backward, iter(range(6, -1, -1))
        torch.Tensor.backward = lambda loss: (
            backward(loss) if next(left) else os.kill(os.getpid(), signal.SIGKILL)
        )
    return refusal(tiny, out, steps=25, score="error", save_every=10)


def test_a_ranks_death_ends_the_job_and_one_process_can_resume_it(pair, tiny, tmp_path):
    messages = on_two_ranks(second_dies, tiny, tmp_path)
    assert list(messages) == [0]
    assert "Lost contact with another rank" in messages[0]
    events = resume(tiny, tmp_path)
    assert (events[0].step, type(events[-1])) == (10, Finished)
    assert_close(events[-1].splats, read_ply(pair[0] / "score" / "splats.ply"))


def test_torchrun_continues_what_one_process_began(pair, tiny, tmp_path):
    run_until(12, tiny, tmp_path, save_every=10, **CASES["score"])
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["-m", "splat_densify", "train", tiny, "--out", tmp_path, "--resume", "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, *launch, f"--master-port={free_port()}", *command],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert_close(read_ply(tmp_path / "splats.ply"), read_ply(pair[0] / "score" / "splats.ply"))
