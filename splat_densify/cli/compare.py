"""`splat-densify compare`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from splat_densify.cli.console import say
from splat_densify.errors import InputError
from splat_densify.present.results.runs import read_runs
from splat_densify.present.results.table import Form, comparison


def run(
    runs: Annotated[list[Path], arg(metavar="RUN [RUN ...]")],
    /,
    form: Annotated[Form, arg(name="format")] = "text",
    by_scene: bool = False,
) -> None:
    """Put finished runs into one table, with means over seeds and scenes, and say what is not comparable.

    Args:
        runs: Folders that `train` wrote, or folders that hold such runs.
        form: How to write the table.
        by_scene: Give each scene its own rows, in place of the mean over scenes.
    """
    if not runs:
        raise InputError("Name the runs to compare, as in `splat-densify compare out/first out/second`.")
    say(comparison(read_runs(runs), form, by_scene))
