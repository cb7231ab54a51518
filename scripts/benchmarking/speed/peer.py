"""Our step beside OpenSplat's, each at its best."""

import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

from benchmarking.runs import markdown
from benchmarking.speed.profile import arithmetic_gain
from benchmarking.speed.step import TIMED, WARM_UP, start, step_ms
from splat_densify.data.capture.colmap import open_model
from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.errors import InputError


def opensplat_ms(binary: Path, scene: Path, dataset: Dataset, max_size: int) -> float:
    """By the times at which it reports steps. Its harmonics stay at degree 0 this early."""
    factor = max(dataset.cameras[0].width, dataset.cameras[0].height) / max_size
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--cpu", "-n", str(WARM_UP + TIMED), "-d", str(factor), "--num-downscales", "0"]
        flags += ["--warmup-length", "100000", "-o", f"{folder}/splat.ply"]
        with subprocess.Popen([binary, scene, *flags], stdout=subprocess.PIPE, text=True) as process:
            reports = (line.split()[1] for line in process.stdout or () if line.startswith("Step "))
            times = {int(step.rstrip(":")): time.perf_counter() for step in reports}
    if process.returncode:
        raise InputError(f"{binary} ended with status {process.returncode}.")
    return (times[WARM_UP + TIMED] - times[WARM_UP]) / TIMED * 1000


def peer(scene: Path, max_size: int, opensplat: Path | None, repeats: int) -> str:
    """OpenSplat's start: every point, duplicates too, at opacity 0.1, each reaching its neighbours."""
    model, threads = open_model(scene).model, torch.get_num_threads()
    dataset = replace(load_dataset(scene), points=model.points, colors=model.colors).with_max_size(max_size)
    theirs, ours, gains = [], defaultdict(list), []
    for _ in range(repeats):  # in turns, so that all meet the same moods of the machine
        gains.append(arithmetic_gain(threads))
        if opensplat:
            theirs.append(opensplat_ms(opensplat, scene, load_dataset(scene), max_size))
        for degree, count in product((0, 3), (1, threads)):
            trainer = start(dataset, max_size, degree, start_opacity=0.1, start_scale=1.0)
            ours[degree, count].append(step_ms(trainer, count))
    rows = [["OpenSplat --cpu, SH degree 0", "", f"{min(theirs):.0f}", "", ""]] if theirs else []
    for degree in 0, 3:
        one, many = min(ours[degree, 1]), min(ours[degree, threads])
        ratios = f"{one / many:.2f}", f"{min(theirs) / many:.1f}" if theirs else ""
        rows.append([f"splat-densify, SH degree {degree}", f"{one:.1f}", f"{many:.1f}", *ratios])
    header = [
        f"{len(dataset.points):,} Gaussians",
        "1 thread, ms",
        f"{threads} threads, ms",
        "gain",
        "times OpenSplat",
    ]
    return f"{markdown(header, rows)}\n\nPure arithmetic gains {max(gains):.2f} from {threads} threads here."
