"""Each run's scores: from `kept.json` for the contenders that never change, or else by training."""

import json
import math
import multiprocessing
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarking.regimes.cases import Case
from benchmarking.regimes.commits import code_of
from benchmarking.regimes.contenders import ALL, OURS, UNCHANGING, flags_of
from benchmarking.regimes.jobs import SCORES, Job, work
from benchmarking.runs import Flags, merged
from splat_densify.data.dataset import load_dataset
from splat_densify.files import atomic_write

KEPT = Path(__file__).with_name("kept.json")


class Scores(NamedTuple):
    psnr: float
    ssim: float
    lpips: float
    gaussians: float
    seconds: float
    depth_error: float = math.nan
    depth_within_5: float = math.nan


class Run(NamedTuple):
    case: Case
    contender: str
    seed: int
    fingerprint: str  # of the very photos, cameras and points

    @property
    def key(self) -> str:
        size = " ".join(f"{name}={getattr(value, 'stem', value)}" for name, value in self.case.flags.items())
        who = f"{self.contender}{self._changes or ''}"
        return f"{self.case.dataset} {self.fingerprint}; {size} seed={self.seed}; {who}"

    @property
    def may_be_kept(self) -> bool:
        return self.contender in UNCHANGING

    @property
    def _changes(self) -> Flags:
        return (self.contender == OURS and self.case.changes) or {}

    @property
    def flags(self) -> Flags:
        return merged(flags_of(self.contender, self.case.flags), self._changes, {"seed": self.seed})

    def folder(self, out: Path) -> Path:
        return out / "runs" / re.sub(r"[^\w.]+", "-", self.key)


Results = list[tuple[Run, Scores]]


def read_kept() -> dict[str, Scores]:
    return {key: Scores(*values) for key, values in json.loads(KEPT.read_text()).items()}


def keep(results: Results) -> None:
    kept = read_kept() | {run.key: scores for run, scores in results if run.may_be_kept}
    rounded = {key: [round(x, 4) for x in kept[key] if not math.isnan(x)] for key in sorted(kept)}
    lines = (f"  {json.dumps(key)}: {json.dumps(values)}" for key, values in rounded.items())
    with atomic_write(KEPT) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def measure(
    cases: Iterable[Case], datasets: Mapping[str, Path], out: Path, device: str, jobs: int
) -> Results:
    """What is kept, which is of the CPU, or finished in `out` is not run again."""
    prints = {name: load_dataset(path).fingerprint[:8] for name, path in datasets.items()}
    runs = [
        Run(c, name, seed, prints[c.dataset])
        for c in cases
        for name in c.contenders
        for seed in range(c.seeds)
    ]
    kept = read_kept() if device == "cpu" else {}
    known = [kept.get(run.key) if run.may_be_kept else None for run in runs]
    groups = defaultdict(list)
    for run, scores in zip(runs, known, strict=True):
        if scores is None and not (run.folder(out) / SCORES).exists():
            groups[run.case.dataset, run.case.flags.get("hold_out"), run.case.is_long and run.key].append(run)

    def job(group: list[Run]) -> Job:
        ours = {run.folder(out): run.flags for run in group if run.contender in ALL}
        earlier = [run for run in group if run.contender not in ALL]
        code = code_of(earlier[0].contender, out / "commits") if earlier else None
        theirs = {run.folder(out): run.flags for run in earlier}
        threads = max(torch.get_num_threads() // jobs, 1)
        return Job(datasets[group[0].case.dataset], ours, theirs, code, device, threads)

    longest_first = sorted(
        groups.values(), key=lambda group: (not group[0].case.is_full_size, not group[0].case.is_long)
    )
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as processes:
        list(processes.map(work, map(job, longest_first)))
    return [(run, scores or _read(run.folder(out))) for run, scores in zip(runs, known, strict=True)]


def _read(folder: Path) -> Scores:
    found = json.loads((folder / SCORES).read_text())
    return Scores(**{name: found[name] for name in Scores._fields if name in found})
