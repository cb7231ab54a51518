"""Size and held-out quality of each export format, whole and under `--max-mb`."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splats import Splats
from splat_densify.data.splats.export import ENCODERS, Encoder, export_with
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.reading import read_splats, splat_file
from splat_densify.data.splats.spz import encode_spz
from splat_densify.errors import InputError
from splat_densify.present.cameras import find_cameras
from splat_densify.present.sizing.fitting import Limit
from splat_densify.present.sizing.studio import encode_seen_sog
from splat_densify.train.evaluation import evaluate

ENDINGS = (".splat", ".compressed.ply", ".spz", ".sog")
COLUMNS = ("model", "format", "export", "Gaussians", "SH degree", "MB", "PSNR", "SSIM", "CPU seconds")
WHOLE, FITTED, LARGEST = "whole", "--max-mb", "the largest and most opaque"


class Point(NamedTuple):
    ending: str
    way: str
    megabytes: float
    psnr: float


def main(
    plys: list[Path],
    /,
    dataset: Path,
    splat_transform: str = "splat-transform",
    max_size: int | None = None,
    test_every: int = 8,
    shares: tuple[float, ...] = (),
    plot: Path | None = None,
) -> None:
    """Print a Markdown table of each model in each format.

    Args:
        plys: Runs of one dataset, or their splats.ply. Rows take their folder's name.
        dataset: The COLMAP dataset that they were trained on.
        splat_transform: The command of npm's @playcanvas/splat-transform 3, which decodes the exports.
        max_size: The longer side of the photos, as in training.
        test_every: The held-out split, as in training.
        shares: Limits for --max-mb, as shares of the whole SOG's size.
        plot: A picture of the first model's PSNR against bytes.
    """
    reader = shutil.which(splat_transform)
    if reader is None:
        raise InputError(
            f"{splat_transform} is no command. Run `npm install -g @playcanvas/splat-transform`."
        )
    photos = load_dataset(dataset, DatasetOptions(max_size=max_size, test_every=test_every))
    if not photos.test:
        raise InputError("No photo is held out, so there is nothing to score. Set --test-every above 0.")
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    with tempfile.TemporaryDirectory() as folder:
        results = [list(Trial(splat_file(ply), photos, reader, Path(folder)).points(shares)) for ply in plys]
    if plot:
        draw(results[0], plot)


@dataclass
class Trial:
    ply: Path
    photos: Dataset
    reader: str
    folder: Path

    def points(self, shares: Sequence[float]) -> Iterator[Point]:
        splats = read_splats(self.ply)
        cameras = find_cameras(self.ply, splats)
        yield self.measure(splats, ".ply", WHOLE, ENCODERS[".ply"])
        yield self.measure(splats, ".sog", "whole, without cameras", ENCODERS[".sog"])
        encoders = ENCODERS | {".spz": partial(encode_spz, axes="rdf")}
        if cameras:
            encoders[".sog"] = partial(encode_seen_sog, cameras=cameras)
        whole = {ending: self.measure(splats, ending, WHOLE, encoders[ending]) for ending in ENDINGS}
        yield from whole.values()
        largest = np.argsort(np.logaddexp(0, -splats.opacity_logits) - splats.log_scales.sum(axis=1))
        for share in shares:
            size = int(1e6 * share * whole[".sog"].megabytes)
            count = int(share * len(splats))
            for _ in range(2):  # until it has about that size
                trial = export_with(encoders[".sog"], self.folder / "trial", splats.select(largest[:count]))
                count = int(count * size / trial.size)
            yield self.measure(splats.select(largest[:count]), ".sog", LARGEST, encoders[".sog"])
            for ending in ENDINGS[::-1]:
                limit = Limit(size, ending, encoders[ending], cameras, torch.device("cpu"))
                yield self.measure(splats, ending, FITTED, limit)

    def measure(self, splats: Splats, ending: str, way: str, encode: Encoder) -> Point:
        """Prints a row of the table."""
        file, decoded = self.folder / f"model{ending}", self.folder / "decoded.ply"
        start = time.process_time()
        exported = export_with(encode, file, splats)
        seconds = time.process_time() - start
        subprocess.run(
            [self.reader, "--quiet", "--overwrite", file, decoded], check=True, capture_output=True
        )
        seen = replace(read_splats(decoded), offset=splats.offset, background=splats.background)
        seen.antialiased = splats.antialiased and ending != ".splat"  # it has no such mark
        scores, megabytes = evaluate(seen, self.photos), exported.size / 1e6
        print(
            f"| {self.ply.resolve().parent.name} | {ending} | {way} | {exported.written:,} "
            f"| {Losses().degree(seen, 3)} | {megabytes:.3f} "
            f"| {scores['psnr']:.2f} | {scores['ssim']:.4f} | {seconds:.0f} |",
            flush=True,
        )
        return Point(ending, way, megabytes, scores["psnr"])


def draw(points: Sequence[Point], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for color, ending in enumerate((*ENDINGS[::-1], ".ply")):
        for ways, style, label in (
            ((WHOLE, FITTED), "o-", ending),
            ((LARGEST,), "x--", f"{ending}, {LARGEST}"),
        ):
            if line := sorted((p.megabytes, p.psnr) for p in points if p.ending == ending and p.way in ways):
                axes.semilogx(*zip(*line, strict=True), style, color=f"C{color}", label=label)
    axes.set(xlabel="MB", ylabel="held-out PSNR, dB")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.25)
    axes.legend()
    figure.savefig(path, dpi=110)
