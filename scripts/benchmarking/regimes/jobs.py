"""The work of one process: the runs on one dataset, each trained and then scored as a file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarking.regimes.commits import train_with
from benchmarking.regimes.steering import SteeredTrainer
from benchmarking.regimes.training import RECORD, SPLATS, Bench
from benchmarking.runs import Flags
from splat_densify.data.demo import EXACT_DEPTH
from splat_densify.data.splats.reading import read_splats
from splat_densify.files import atomic_write
from splat_densify.train.evaluation import METRICS, Metric, evaluate
from splat_densify.train.evaluation.lpips import Lpips
from splat_densify.train.frame import evenly_spaced
from splat_densify.train.views import View

SCORES = "scores.json"
LPIPS_PHOTOS = 8  # on a CPU, where LPIPS of them all takes longer than a short run


class Job(NamedTuple):
    dataset: Path
    runs: dict[Path, Flags]  # by folder
    earlier: dict[Path, Flags]  # those that `code` trains
    code: Path | None
    device: str
    threads: int


def work(job: Job) -> None:
    torch.set_num_threads(job.threads)
    runs = job.earlier | job.runs
    bench, network = Bench(job.dataset, job.device, next(iter(runs.values()))), Lpips(device=job.device)
    exact = job.dataset / EXACT_DEPTH if (job.dataset / EXACT_DEPTH).is_dir() else None
    untrained = {folder: flags for folder, flags in job.earlier.items() if not (folder / RECORD).exists()}
    if job.code and untrained:
        train_with(job.code, job.dataset, untrained, job.device, job.threads)
    for folder, flags in runs.items():
        if not (folder / RECORD).exists():
            bench.train(flags, folder, SteeredTrainer)
        record = json.loads((folder / RECORD).read_text())
        dataset = bench.at_size(record["max_size"])
        judged = evenly_spaced(dataset.test, LPIPS_PHOTOS) if job.device == "cpu" else dataset.test

        def lpips(image: Tensor, view: View, judged: Sequence[int] = judged) -> Tensor | None:
            return network(image, view.rgb, view.valid) if view.index in judged else None

        metrics = *METRICS, Metric("lpips", lpips)
        scores = evaluate(read_splats(folder / SPLATS), dataset, job.device, metrics=metrics, depth=exact)
        with atomic_write(folder / SCORES) as file:
            file.write(json.dumps(scores | record).encode())
        print(
            f"{job.dataset.name}/{folder.name}: {scores['psnr']:.2f} dB in {record['seconds']:.0f} s",
            flush=True,
        )
