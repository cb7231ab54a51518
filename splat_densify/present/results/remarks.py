"""Why the rows of a table may not be set side by side."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from splat_densify.data.wording import counted, some_of
from splat_densify.present.results.rows import Row, grouped
from splat_densify.present.results.runs import Run

_COUNT_TOLERANCE = 0.05


class Remark(NamedTuple):
    text: str
    runs: Sequence[Run]
    """Those that it concerns."""


def remarks_on(rows: Sequence[Row], by_scene: bool = False) -> Iterator[Remark]:
    """With `by_scene`, the table gives no mean over scenes, so rows need not have the same ones."""
    runs = [run for row in rows for run in row.runs]
    scenes = grouped(runs, lambda run: run.scene)
    for row in rows:
        if not by_scene and (lacking := [scene for scene in scenes if scene not in row.scenes]):
            yield Remark(f"Not comparable: {row.method} has no run of {some_of(lacking)}.", row.runs)
        yield from _repeated_seeds(row)
    for scene, members in scenes.items():
        yield from (Remark(f"Not comparable: on {scene}, {what}.", members) for what in _protocols(members))
        yield from _counts(scene, rows)
    if unsure := [run for run in runs if run.metrics["held_out"] < len(run.metrics["photos"])]:
        yield Remark(f"The scored photos may have been trained on in {_named(unsure)}.", unsure)
    if corrected := [run for run in runs if run.metrics.get("exposure")]:
        judged = [run for scene in grouped(corrected, lambda run: run.scene) for run in scenes[scene]]
        yield Remark(f"Judge by the corrected PSNR: the exposure was learned in {_named(corrected)}.", judged)
    yield from _seconds([run for run in runs if run.ours])
    for key, advice in (
        ("psnr", "no photo was held out"),
        ("lpips", "--lpips adds it, to eval or train --resume"),
    ):
        without = [run for run in runs if run.metrics.get(key) is None]
        if without and (key == "psnr" or len(without) < len(runs)):
            yield Remark(f"No {key.upper()} for {_named(without)}: {advice}.", without)


def _protocols(runs: Sequence[Run]) -> Iterator[str]:
    def differing(value: Callable[[Run], object]) -> bool:
        return len({value(run) for run in runs}) > 1

    def listed(key: str) -> str:
        return ", ".join(f"{value:,}" for value in sorted({run.metrics[key] for run in runs}))

    if differing(lambda run: frozenset(run.metrics["photos"])):
        yield "the runs were scored on different photos"
    if differing(lambda run: run.metrics["max_size"]):
        yield f"the photos were scored at different sizes ({listed('max_size')} px)"
    if differing(lambda run: bool(run.config.get("masks"))):
        yield "only some runs were scored with --masks"
    elif _fingerprints_differ(runs):
        yield "the dataset's model, photos or masks changed between the runs"
    runs = [run for run in runs if run.ours]  # nothing is known of the others' training
    if differing(lambda run: run.metrics["steps"]):
        yield f"the runs have different numbers of steps ({listed('steps')})"
    if differing(lambda run: bool(run.config.get("init"))):
        yield "some runs began from a trained model, whose steps and seconds are not counted"


def _fingerprints_differ(runs: Sequence[Run]) -> bool:
    """A fingerprint covers the importance masks too, which do not change what is scored."""
    groups = grouped(runs, lambda run: str(run.config.get("importance"))).values()
    return any(len({run.config.get("fingerprint") for run in group} - {None}) > 1 for group in groups)


def _counts(scene: str, rows: Sequence[Row]) -> Iterator[Remark]:
    groups = [row.scenes[scene] for row in rows if scene in row.scenes]
    counts = [fmean(run.metrics["gaussians"] for run in group) for group in groups]
    if max(counts) > (1 + _COUNT_TOLERANCE) * min(counts):
        yield Remark(
            f"Not comparable: on {scene}, rows have {min(counts):,.0f} to {max(counts):,.0f} Gaussians.",
            [run for group in groups for run in group],
        )


def _repeated_seeds(row: Row) -> Iterator[Remark]:
    ours = [run for run in row.runs if run.ours]
    uses = Counter((run.scene, run.config["seed"]) for run in ours)
    if repeated := [run for run in ours if uses[run.scene, run.config["seed"]] > 1]:
        yield Remark(f"One row averages runs with the same scene and seed: {_named(repeated)}.", repeated)


def _seconds(runs: Sequence[Run]) -> Iterator[Remark]:
    def machine(run: Run) -> str:
        return f"{run.config.get('ranks', 1)} x {str(run.config.get('device')).partition(':')[0]}"

    if len(machines := grouped(runs, machine)) > 1:
        yield Remark(f"The seconds are not comparable: the runs used {some_of(list(machines))}.", runs)
    if old := [run for run in runs if run.metrics.get("compile_seconds") is None]:
        yield Remark(f"The seconds of {_named(old)} include compiling.", old)


def _named(runs: Sequence[Run]) -> str:
    return f"{counted(len(runs), 'run')} ({some_of([str(run.folder) for run in runs])})"
