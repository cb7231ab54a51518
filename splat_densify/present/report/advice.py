"""What to try next, from a run's own figures. The thresholds are rules of thumb."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import median
from typing import Any

from splat_densify.present.privacy import nearby, without_paths, without_user
from splat_densify.present.results.line import failure
from splat_densify.suggesting import PROGRAM, arguments, script, unused
from splat_densify.train.config import MAX_GAUSSIANS, TrainConfig, flag
from splat_densify.train.config.background import background_name
from splat_densify.train.events import Finished, Started
from splat_densify.train.focus import focus_flag

NOTABLE_CORRECTION_DB = 0.5
_OVERFIT_DB, _RISING_DB, _OUTLIER_DB = 0.5, 0.1, 3.0
_STALLED_DB = 16.0  # sound poses give more even on few photos
_FEW_VISITS = 20  # steps for each training photo
_SEE_THROUGH = 0.85
_LARGE_COUNT = 300_000
ELSEWHERE = "PATH/TO"  # in place of folders that the report may not name
_SIZES = ("steps", "budget", "max_size")
_INPUTS = ("dataset", "model", "masks", "importance")  # The run's folder stands for them in a command.
_NOT_REPEATED = (*_INPUTS, "out", "resume", "overwrite", "device", "save_every", "downscale", "tuning")


@dataclass(frozen=True)
class Advice:
    title: str
    reason: str
    command: str
    """It runs in the run's folder. Empty if there is nothing to run."""


@dataclass(frozen=True)
class Run:
    """A finished run, as the report knows it."""

    started: Started
    finished: Finished
    cap: int | None
    """The budget, if the strategy keeps to one."""
    config: Mapping[str, Any]
    """What config.json holds."""
    given: Mapping[str, Any]
    """The flags that the user chose."""

    @property
    def name(self) -> str:
        return without_user(self.finished.out.resolve().name)

    def public(self, text: str) -> str:
        """`text` without the user's folders, since a report is mailed."""
        stored = (self.config.get(name) for name in (*_INPUTS, "init"))
        given = (value for value in (*self.given.values(), self._depth()) if isinstance(value, Path))
        known = *map(Path, filter(None, stored)), *given, self.started.dataset.root, self.finished.out
        return without_paths(text, known)

    def _depth(self) -> Path | str | None:
        """The run's --depth, unless that is `auto`."""
        folder = self.started.settings.depth_use.folder
        return self.given.get("depth") if folder is None else self.started.dataset.root / folder

    def command(self, *words: object) -> str:
        installed = None if shutil.which(PROGRAM) else script()
        return arguments((installed and nearby(installed, self.finished.out.resolve())) or PROGRAM, *words)

    def again(self, label: str, **changes: object) -> str:
        """The command that repeats the run with `changes`, into a new folder."""
        flags = {name: self.config[name] for name in _SIZES}
        for field in fields(TrainConfig):  # A resumed run was given its flags earlier.
            stored = self.config.get(field.name, field.default)
            if stored != field.default and type(stored) is type(field.default):
                flags[field.name] = stored
        if background := self.started.settings.background:
            flags["background"] = background_name(background)
        if focus := self.started.settings.focus:
            flags["focus"] = focus_flag(focus)
        flags |= {**self.given, "init": self.config.get("init") and Path(self.config["init"])}
        if (depth := self._depth()) is not None:
            flags["depth"] = depth
        if (recipe := flags.get("recipe")) and not Path(recipe).is_file():  # It is shipped.
            flags["recipe"] = str(recipe)
        out = self.finished.out.resolve()
        words: list[object] = ["--out", Path("..", unused(out.with_name(f"{self.name}-{label}")).name)]
        for name, value in (flags | changes).items():
            if isinstance(value, Path):
                value = nearby(value, out) or Path(ELSEWHERE, without_user(value.name))
            if name not in _NOT_REPEATED and value is not None:
                switch = getattr(TrainConfig, name, False) is False and isinstance(value, bool)
                if switch:
                    words += [flag(name)] * bool(value)
                else:  # a box may begin with a minus sign
                    words += [f"{flag(name)}={value}"] if name == "focus" else [flag(name), value]
        return self.command("train", ".", *words)


def advise(run: Run) -> list[Advice]:
    """Faults come first, then ways to a better picture, then sharing. A failed run is not for sharing."""
    if run.finished.metrics.get("failed"):
        check = run.command("inspect", ".")
        return [
            Advice("This run failed", f"{failure(run.finished.metrics)} Check the dataset:", check),
            Advice(
                "Train for longer",
                "If the dataset is sound, a longer run takes gentler steps.",
                run.again("longer", steps=4 * run.started.settings.steps),
            ),
        ]
    return [*_faults(run), *_improvements(run), *_sharing(run)]


def _faults(run: Run) -> Iterator[Advice]:
    metrics = run.finished.metrics
    if metrics["psnr"] is None:
        yield Advice(
            "Hold out some photos",
            "No photo was scored, so nothing here says how the scene looks from a new position.",
            run.again("scored", test_every=8, init=None),
        )
        return
    if _stalled(run):
        yield Advice(
            "Check the camera poses",
            f"Test PSNR stalled at {metrics['psnr']:.1f} dB, which more Gaussians will not mend. The usual "
            "cause is wrong poses, or else too few photos. `prepare` finds poses anew, and this tests them:",
            run.command("inspect", "."),
        )
    yield from _exposure(run)
    yield from _worst_photo(run)
    if drop := _overfit(run):
        settings = run.started.settings
        smaller = (
            {"sh_degree": settings.sh_degree // 2}
            if settings.sh_degree
            else {"steps": -(-settings.steps // 2)}
        )
        yield Advice(
            "Fit less closely",
            f"Test PSNR ended {drop:.1f} dB below its peak, so the run has learned what is true of the "
            "training photos alone. More photos help most; otherwise give it less freedom.",
            run.again("simpler", **smaller),
        )


def _exposure(run: Run) -> Iterator[Advice]:
    metrics = run.finished.metrics
    worst, gap = _lowest(metrics["photos"], "psnr")
    if gap >= _OUTLIER_DB and (own_gain := _color_gain(metrics["photos"][worst])) >= gap / 2:
        reason = (
            f"{run.public(worst)} scores {gap:.1f} dB below the median, and matching its colours adds "
            f"{own_gain:.1f} dB, so its exposure or white balance differs from the others'."
        )
        if metrics.get("exposure"):
            remedy = "Training allowed for that, so the scene is not at fault. Lock both when you capture."
            yield Advice("One photo is exposed differently", f"{reason} {remedy}", "")
            return
    elif (gain := _color_gain(metrics)) >= 2 * NOTABLE_CORRECTION_DB and not metrics.get("exposure"):
        reason = (
            f"Matching each photo's colours adds {gain:.1f} dB, so exposure or white balance may vary "
            "between photos."
        )
    else:
        return
    reason += " Training can paint such changes as haze."
    yield Advice("Even out the exposure", reason, run.again("exposure", exposure="on"))


def _worst_photo(run: Run) -> Iterator[Advice]:
    """One that lies far below the others for another reason than its colours."""
    metrics = run.finished.metrics
    photos = metrics["photos"]
    worst, gap = _lowest(photos, "psnr")
    if _color_gain(photos[worst]) >= gap / 2 > 0:
        worst, gap = _lowest(photos, "psnr_corrected")
    if gap < _OUTLIER_DB:
        return
    reason = (
        f"{run.public(worst)} scores {gap:.1f} dB below the median. If its render is hazy or has holes, "
        "take more photos from near there. "
    )
    if metrics.get("refine_poses"):
        command = run.command("inspect", ".")
        yield Advice("Look at the worst photo", f"{reason}Check the dataset too:", command)
    else:
        reason += "If it is shifted or doubled, the camera poses may be off:"
        yield Advice("Look at the worst photo", reason, run.again("poses", refine_poses=True))


def _lowest(photos: Mapping[str, Mapping[str, float]], key: str) -> tuple[str, float]:
    """The photo with the lowest score, and how far that lies below the median."""
    scores = {name: figures[key] for name, figures in photos.items()}
    worst = min(scores, key=scores.__getitem__)
    return worst, median(scores.values()) - scores[worst]


def _color_gain(scores: Mapping[str, Any]) -> float:
    return (scores.get("psnr_corrected") or scores["psnr"]) - scores["psnr"]


def _improvements(run: Run) -> Iterator[Advice]:
    settings, dataset, metrics = run.started.settings, run.started.dataset, run.finished.metrics
    if not (_overfit(run) or _stalled(run)):
        if reason := _unfinished(run):
            yield Advice("Train for longer", reason, run.again("longer", steps=2 * settings.steps))
        if run.cap and metrics["peak_gaussians"] >= 0.95 * run.cap and 2 * run.cap <= MAX_GAUSSIANS:
            yield Advice(
                "Allow more Gaussians",
                f"The run used its budget of {run.cap:,}. More give finer detail, and a larger file.",
                run.again("finer", budget=2 * run.cap),
            )
    full = max(max(view.size(None)) for view in dataset.views)
    if full >= 1.25 * metrics["max_size"]:
        yield Advice(
            "Use larger photos",
            f"Photos of {full:,} pixels were shrunk to {metrics['max_size']:,}, which limits the detail. "
            "Scores at different sizes cannot be compared.",
            run.again("larger", max_size=min(full, 2 * metrics["max_size"])),
        )


def _sharing(run: Run) -> Iterator[Advice]:
    metrics = run.finished.metrics
    if metrics["gaussians"] >= _LARGE_COUNT:
        yield Advice(
            "Shrink it for the web",
            f"{metrics['gaussians']:,} Gaussians are slow to load and to draw on a phone.",
            run.again("small", init=".", budget=_LARGE_COUNT // 2, strategy="score"),
        )
    solidity = metrics.get("solidity")
    if solidity is not None and solidity < _SEE_THROUGH:
        reason = f"Keep the background: without it, the surfaces are only {solidity:.0%} opaque."
        crop = []
    else:
        reason, crop = "Leave out --crop to keep the background.", ["--crop", "auto", "--clean"]
    yield Advice(
        "Share it",
        f"One file that opens in a browser, offline too. {reason}",
        run.command("export", ".", unused(run.finished.out / "shared", ".html").name, *crop),
    )


def _probes(run: Run) -> dict[int, float]:
    return {line.step: line.psnr for line in run.finished.history if line.psnr is not None}


def _overfit(run: Run) -> float:
    """How far the held-out PSNR has fallen from its peak, or 0 if that is within its usual noise."""
    psnrs = list(_probes(run).values())
    drop = max(psnrs) - psnrs[-1] if psnrs else 0
    return drop if drop >= _OVERFIT_DB else 0


def _stalled(run: Run) -> bool:
    """Whether the held-out PSNR is low, even with colours matched, and has stopped rising."""
    metrics = run.finished.metrics
    is_low = metrics["psnr"] is not None and metrics["psnr"] + _color_gain(metrics) < _STALLED_DB
    return is_low and not _unfinished(run)


def _unfinished(run: Run) -> str:
    """Why more steps should help, or nothing."""
    steps, probes = run.started.settings.steps, _probes(run)
    earlier = [psnr for step, psnr in probes.items() if step <= 0.75 * steps]
    if earlier and (rise := probes[max(probes)] - max(earlier)) >= _RISING_DB:
        return f"Test PSNR still rose by {rise:.1f} dB in the last quarter of the run."
    photos = len(run.started.dataset.train)
    return f"{steps:,} steps are few for {photos:,} training photos." if steps < _FEW_VISITS * photos else ""
