"""Size and held-out quality of each export format, as decoded by an independent reader."""

import gzip
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splats.export import export_splats
from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError
from splat_densify.train.evaluation import evaluate

ENDINGS = (".splat", ".compressed.ply", ".spz")
COLUMNS = ("model", "non-zero higher SH", "format", "Gaussians", "MB", "MB gzipped", "PSNR", "SSIM")


def main(
    plys: list[Path],
    /,
    dataset: Path,
    splat_transform: str = "splat-transform",
    max_size: int | None = None,
    test_every: int = 8,
) -> None:
    """Print a Markdown table of each model in each format.

    Args:
        plys: Models of one dataset, say with and without SH sparsity. Rows take their folder's name.
        dataset: The COLMAP dataset that they were trained on.
        splat_transform: The command of npm's @playcanvas/splat-transform, which decodes the exports.
        max_size: The longer side of the photos, as in training.
        test_every: The held-out split, as in training.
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
    for ply in plys:
        for row in measure(ply, photos, reader):
            print(f"| {' | '.join(row)} |", flush=True)


def measure(ply: Path, photos: Dataset, reader: str) -> Iterator[tuple[str, ...]]:
    original = read_ply(ply)
    model = ply.resolve().parent.name, f"{(original.shN != 0).sum() / max(original.shN.size, 1):.0%}"
    with tempfile.TemporaryDirectory() as folder:
        for ending in (".ply", *ENDINGS):
            file, splats = ply, original
            if ending in ENDINGS:
                file, decoded = Path(folder, f"model{ending}"), Path(folder, "decoded.ply")
                export_splats(file, original)
                subprocess.run(
                    [reader, "--quiet", "--overwrite", file, decoded], check=True, stdout=subprocess.DEVNULL
                )
                splats = read_ply(decoded)
                splats.offset, splats.background = original.offset, original.background
                splats.antialiased = original.antialiased and ending != ".splat"  # it has no such mark
            data, scores = file.read_bytes(), evaluate(splats, photos)
            sizes = (f"{len(form) / 1e6:.2f}" for form in (data, gzip.compress(data, compresslevel=6)))
            yield *model, ending, f"{len(splats):,}", *sizes, f"{scores['psnr']:.2f}", f"{scores['ssim']:.4f}"
