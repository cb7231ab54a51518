"""Our CUDA step beside a plain gsplat step. With a GPU it times both; without one it counts their work.

python scripts/benchmark.py gpu GARDEN
python scripts/benchmark.py gpu GARDEN --parts instructions --model RUN
TRITON_INTERPRET=1 python scripts/benchmark.py gpu GARDEN --parts traffic
"""

import os
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import torch
import tyro

from benchmarking.gpu import runs, steps
from benchmarking.gpu.traffic import traffic
from benchmarking.runs import markdown
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.errors import InputError
from splat_densify.kernels.paths import TRITON_SWITCH
from splat_densify.render.choosing import RASTERIZER_SWITCH
from splat_densify.train.device import cuda_problem
from splat_densify.train.frame import frame_of
from splat_densify.train.operations import OPERATIONS
from splat_densify.train.start import start_parameters

Part = Literal["step", "counts", "plain-run", "our-run", "traffic", "instructions"]
_TIMED: tuple[Part, ...] = "step", "our-run", "plain-run"  # the most telling first


@dataclass(frozen=True)
class Options:
    """Compare our CUDA training with that of gsplat's `simple_trainer.py`. Nothing is downloaded."""

    dataset: tyro.conf.Positional[Path]
    """A COLMAP dataset."""
    parts: tuple[Part, ...] = ()
    """On a GPU, `step` times both steps, and `plain-run` and `our-run` a whole training run each. `counts`
    and `traffic` are for a machine without one, and `instructions` for any. Default: the first three if
    there is a GPU, else `counts`."""
    model: Path | None = None
    """For `instructions`: a run or a splat file of the dataset."""
    gaussians: int = 1_000_000
    """For `step` and `counts`."""
    size: tuple[int, int] = (1297, 840)
    """The width and height to which `step`, `counts` and `instructions` resize the photos."""
    steps: int = 10_000
    """For `our-run`, which also makes one run of a third of that."""
    budget: int = 1_000_000
    """For `our-run`."""
    seeds: int = 2
    """For `our-run`."""
    minutes: float = 24
    """After this long, gsplat's build included, `plain-run` saves its progress and stops."""
    progress: Path = Path("out/plain-run.pt")
    """Where it does so. The same command goes on from there."""


def main(options: Options) -> None:
    deadline = time.monotonic() + 60 * options.minutes
    sys.path.append(str(Path(__file__).resolve().parents[3]))  # the tests hold the emulation and the compiler
    dataset, device = load_dataset(options.dataset), torch.device("cuda", 0)
    problem = cuda_problem(device)
    parts = options.parts or (("counts",) if problem else _TIMED)
    if problem and set(parts) & set(_TIMED):
        raise InputError(f"Nothing can be timed, because {problem}.")
    if "instructions" in parts:
        if options.model is None:
            raise InputError("--parts instructions needs a trained --model.")
        if not find_spec("triton"):
            raise InputError("Nothing can be counted, because Triton is missing: pip install triton")
        from benchmarking.gpu.instructions import instructions

        print(instructions(dataset, options.model, options.size) + "\n")
    if {"counts", "traffic"} & set(parts):
        if torch.cuda.is_available():
            raise InputError("Counting emulates a GPU, so hide the real one: set CUDA_VISIBLE_DEVICES=-1.")
        print(counted(dataset, device, options, parts))
    if not set(parts) & set(_TIMED):
        return
    paths = ", ".join(f"{operation.name}: {operation.path(device).kind}" for operation in OPERATIONS)
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}. {paths}.\n", flush=True)
    if "step" in parts:
        views = steps.ResizedFeed(dataset, device, options.size)
        views.preload(range(steps.GROWING_STEPS))
        model = steps.grown(dataset, views, device, options.gaussians)
        print(steps.timings(steps.contenders(dataset, views, device, model)) + "\n", flush=True)
    lengths = [(options.steps // 3, 0), *((options.steps, seed) for seed in range(options.seeds))]
    rows = [
        runs.our_run(dataset, device, n, options.budget, seed) for n, seed in lengths if "our-run" in parts
    ]
    if "plain-run" in parts:
        rows += runs.plain_run(dataset, device, deadline, options.progress)
    if rows:
        print("\n" + markdown(runs.HEADER, rows))


def counted(dataset: Dataset, device: torch.device, options: Options, parts: tuple[Part, ...]) -> str:
    """Only shapes matter here, so the start cloud is repeated up to the count."""
    import tests.cuda.emulation as emulation
    from benchmarking.gpu import counts

    if obstacle := emulation.obstacle() or (
        None if find_spec("triton") else "Triton is missing: pip install triton"
    ):
        raise InputError(f"Nothing can be counted, because {obstacle}.")
    if "traffic" in parts and (len(parts) > 1 or os.environ.get("TRITON_INTERPRET") != "1"):
        raise InputError("--parts traffic runs alone, and with TRITON_INTERPRET=1.")
    os.environ[TRITON_SWITCH] = "1"  # which the emulation would turn off
    os.environ[RASTERIZER_SWITCH] = "triton"
    emulation.install()
    if "traffic" in parts:
        return traffic(device)
    start = start_parameters(dataset, frame_of(dataset), steps.settings_for(dataset, device))
    rows = torch.arange(options.gaussians) % len(start["means"])
    views = steps.ResizedFeed(dataset, device, options.size)
    builders = steps.contenders(dataset, views, device, {name: t[rows] for name, t in start.items()})
    return f"No GPU ran this: these are counts, not timings.\n\n{counts.counts(builders, device)}"
