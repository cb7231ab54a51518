"""`splat-densify compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import arg

from splat_densify.cli.console import say
from splat_densify.cli.eval import score_file
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from splat_densify.present.results.runs import Run, read_runs
from splat_densify.present.results.table import Form, comparison


def run(
    runs: Annotated[list[Path], arg(metavar="RUN [RUN ...]")],
    /,
    form: Annotated[Form, arg(name="format")] = "text",
    by_scene: bool = False,
) -> None:
    """Put finished runs into one table, with means over seeds and scenes, and say what is not comparable.

    Args:
        runs: Folders that `train` wrote, or that hold such runs. Also files of `eval --json`, and splat
            files, which are scored like the first run.
        form: How to write the table.
        by_scene: Give each scene its own rows, in place of the mean over scenes.
    """
    if not runs:
        raise InputError("Name the runs to compare, as in `splat-densify compare out/first out/second`.")
    say(comparison(read_runs(runs, _score_like), form, by_scene))


def _score_like(file: Path, runs: Sequence[Run]) -> dict[str, Any]:
    if len({run.scene for run in runs}) != 1:
        raise InputError(
            f"To score {file}, name runs of its scene, and of no other, beside it. Or save what "
            "`splat-densify eval SPLATS DATASET --json` prints as a .json file, and name that."
        )
    return score_file(file, runs[0].folder, DatasetOptions())
