"""A whole run: a `Trainer` with its folder, checkpoints and signals, told as a stream of events."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from splat_densify import __version__
from splat_densify.data.run_record import FOLDERS, REPLACEMENT, split_mark
from splat_densify.errors import InputError
from splat_densify.kernels.threads import reserve_cores
from splat_densify.stored.checkpoints import restoring
from splat_densify.train.config import TrainConfig
from splat_densify.train.device import choose_device
from splat_densify.train.evaluation import METRICS, Metric, evaluate, lpips_metric
from splat_densify.train.evaluation.fit import FEWEST_JUDGED_STEPS, LEAST_FIT_DB, fit
from splat_densify.train.evaluation.shape import measured_maps
from splat_densify.train.events import Event, Finished, Interrupted, Saved, Started
from splat_densify.train.frame import evenly_spaced
from splat_densify.train.memory import is_out_of_memory
from splat_densify.train.parts.corrections import Poses
from splat_densify.train.ranks import Ranks
from splat_densify.train.ranks.agreement import agree_on_device, refuse_other_flags
from splat_densify.train.ranks.meeting import join_ranks
from splat_densify.train.run.folder import RunFolder
from splat_densify.train.run.journal import Journal
from splat_densify.train.run.previews import previews
from splat_densify.train.run.stopping import StopRequest
from splat_densify.train.settings.plan import Plan, new_plan, resumed_plan
from splat_densify.train.start.poses import REFINED_MODEL, with_poses
from splat_densify.train.start.stereo import Report
from splat_densify.train.trainer import Trainer

_SECONDS_BETWEEN_SAVES = 120
_PROGRESS_LINES = 200
_MOST_UPDATES_UNLOGGED = 25
_PSNR_PROBES = 20
_JUDGED_PHOTOS = 8


def train(config: TrainConfig, on_stereo: Report | None = None) -> Generator[Event, None, None]:
    """Train as `config` says, and write the run into `config.out`. Nothing happens until you iterate.

    `on_stereo` is the `Trainer`'s. It is called before the first event.
    """
    config = config.completed()
    device, reason = choose_device(config.device)
    with ExitStack() as stack:
        ranks = stack.enter_context(join_ranks(device))
        device, reason = agree_on_device(config.device, device, reason, ranks)
        refuse_other_flags(config, ranks)
        folder = stack.enter_context(closing(RunFolder(config)))
        if device.type == "cpu":
            stack.enter_context(reserve_cores())
        try:
            run = _prepare(config, folder, device, ranks, on_stereo)
            stack.enter_context(closing(run.trainer.views))
            yield from run.events(reason)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError("Out of memory. Start again with a lower --budget or --max-size.") from error


def _prepare(
    config: TrainConfig, folder: RunFolder, device: torch.device, ranks: Ranks, on_stereo: Report | None
) -> "_Run":
    saved = ranks.from_first(folder.inspect)
    if saved is None:
        plan = new_plan(config, device, ranks)
        dataset = with_poses(plan.dataset, plan.poses)
        return _Run(plan, Trainer(dataset, plan.settings, device, ranks=ranks, on_stereo=on_stereo), folder)
    plan = resumed_plan(config, saved, ranks)
    dataset = with_poses(plan.dataset, plan.poses)
    trainer = Trainer(dataset, plan.settings, device, ranks=ranks, saved=saved["trainer"])
    run = _Run(plan, trainer, folder)
    with restoring():
        run.journal.load_state_dict(saved["journal"])
    return run


class _Run:
    def __init__(self, plan: Plan, trainer: Trainer, folder: RunFolder) -> None:
        self.plan, self.trainer, self.folder = plan, trainer, folder
        self.settings, self.ranks = trainer.settings, trainer.ranks
        self.journal = Journal(trainer)
        self.journal.seconds = trainer.stereo_seconds
        self.saved_at = time.monotonic()
        self.split = "" if plan.held_out is None else split_mark(trainer.dataset)
        self.learned_poses = next((part for part in trainer.parts if isinstance(part, Poses)), None)

    def events(self, device_reason: str) -> Iterator[Event]:
        trainer = self.trainer
        own_steps = range(trainer.steps_done + self.ranks.index, self.settings.steps, self.ranks.count)
        self.ranks.on_each(lambda: trainer.views.preload(own_steps))
        self.ranks.from_first(lambda: len(self._metrics("cpu")))  # missing weights fail now, not at the end
        self.ranks.from_first(lambda: self.folder.begin(self.plan))
        with StopRequest() as stop:
            if trainer.steps_done == 0:
                self._save()  # before any other file, so that the folder can always be resumed
            self.ranks.from_first(self._describe)
            self.ranks.from_first(lambda: self.folder.write_cameras(trainer.dataset, trainer.frame.offset))
            yield from self._tell(
                Started(
                    out=self.folder.path,
                    dataset=trainer.dataset,
                    settings=self.settings,
                    device=str(trainer.device),
                    step=trainer.steps_done,
                    gaussians=trainer.count,
                    notes=(device_reason, *self._notes(), *self.plan.notes, *trainer.dataset.notes),
                    snapshot=trainer.splats,
                    held_out=self.plan.held_out is not None,
                )
            )
            while not trainer.done:
                signal = yield from self._advance(stop)
                if signal:
                    yield Interrupted(trainer.steps_done, self.folder.checkpoint, signal)
                    return
        if self.ranks.first:
            yield self._finish()

    def _advance(self, stop: StopRequest) -> Generator[Event, None, int]:
        """Make one update, then log and save if that is due. Returns the signal that stops the run, or 0."""
        trainer, before, every = self.trainer, self.trainer.steps_done, self.plan.save_every
        with self.journal.timing():
            self.journal.note_update(trainer.step())
        save = trainer.done or (every is not None and trainer.steps_done // every > before // every)
        interval = min(max(self.settings.updates // _PROGRESS_LINES, 1), _MOST_UPDATES_UNLOGGED)
        log = trainer.done or trainer.updates_done % interval == 0
        if log:
            probe = trainer.done or trainer.updates_done % self._probe_interval(interval) == 0
            yield from self._tell(self.journal.progress(probe))
            if probe:
                self.ranks.from_first(lambda: self.folder.write_log(self.journal.lines()))
        signal = 0
        if log or self.ranks.count == 1:  # ranks have to agree, which costs a synchronisation
            overdue = every is None and time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES
            signals, overdues = zip(*self.ranks.share((stop.signal, overdue)), strict=True)
            signal, save = max(signals), save or any(overdues)
        if save or signal:
            self._save()
            yield from self._tell(Saved(trainer.steps_done, self.folder.checkpoint))
        return signal

    def _probe_interval(self, log_interval: int) -> int:
        """Updates between PSNR probes: a multiple of the log's interval, long enough to cost little."""
        updates = max(self.settings.updates // _PSNR_PROBES, 50 // self.settings.views_per_step)
        return max(updates // log_interval, 1) * log_interval

    def _tell(self, event: Event) -> Iterator[Event]:
        if self.ranks.first:
            yield event

    def _save(self) -> None:
        contents = {
            "plan": self.plan.state_dict(),
            "journal": self.journal.state_dict(),  # raises if training has diverged
            "trainer": self.trainer.state_dict(),
        }

        def write() -> None:
            if self.trainer.done:  # Whatever has these names after this checkpoint is the run's own.
                model = [REFINED_MODEL] if self.learned_poses or self.plan.poses else []
                self.folder.set_aside("splats.ply", "metrics.json", "report.html", *model)
            self.folder.write_checkpoint(contents)
            self.folder.write_log(self.journal.lines())

        self.ranks.from_first(write)
        self.saved_at = time.monotonic()

    def _notes(self) -> Iterator[str]:
        if self.folder.path.name == REPLACEMENT:
            yield f"The earlier run stays in place until this one has finished, in its folder {REPLACEMENT}."
        if self.trainer.done:
            yield "The run has finished, so its files stay as they are. Missing ones are written again."

    def _describe(self) -> None:
        description: dict[str, Any] = {
            "version": __version__,
            "dataset": str(self.plan.source.resolve()),
            "fingerprint": self.plan.dataset.fingerprint,
            **self.plan.options,
            **asdict(self.settings),
            "save_every": self.plan.save_every,
            "lpips": self.plan.lpips,
            "device": str(self.trainer.device),
            "ranks": self.ranks.count,
            "split_mark": self.split,
            "held_out": self.plan.held_out,
        }
        changed = ("dataset", *FOLDERS, "split_mark") if self.trainer.done else description
        self.folder.update_json("config.json", description, changed)

    def _metrics(self, device: torch.device | str) -> tuple[Metric, ...]:
        if not self.plan.lpips:
            return METRICS
        weights = None if self.plan.lpips_weights is None else Path(self.plan.lpips_weights)
        return (*METRICS, lpips_metric(self.trainer.dataset, weights, device))

    def _finish(self) -> Finished:
        trainer, journal = self.trainer, self.journal
        splats = replace(trainer.splats(), split=self.split)
        file = self.folder.write_splats(splats)
        dataset = trainer.dataset
        if learned := self.learned_poses:
            self.folder.write_model(dataset, learned.world_to_camera(dataset, trainer.frame))
        elif self.plan.poses:
            self.folder.write_model(dataset, {i: dataset.cameras[i].world_to_camera for i in dataset.train})
        if not (self.folder.path / "log.jsonl").exists():
            self.folder.write_log(journal.lines())
        memory = journal.peak_memory()  # of training, and not of LPIPS's network
        measured = measured_maps(dataset, self.settings.depth_use.scored_folder(dataset), needed=False)
        scores = evaluate(
            splats,
            trainer.dataset,
            trainer.device,
            metrics=self._metrics(trainer.device),
            focus=self.settings.focus,
            depth=measured,
        )
        photos = scores.pop("photos")
        gain = fit(trainer.gaussians(), map(trainer.view, evenly_spaced(dataset.train, _JUDGED_PHOTOS)))
        metrics = {
            **scores,
            "fit": gain,
            "failed": trainer.steps_done >= FEWEST_JUDGED_STEPS and gain is not None and gain < LEAST_FIT_DB,
            "peak_gaussians": trainer.densifier.peak,
            "dropped_gaussians": trainer.count - len(splats),
            "non_finite_gaussians": trainer.densifier.state.get("non_finite", 0),
            "budget": self.settings.budget,
            "strategy": self.settings.strategy,
            "rasterizer": trainer.rasterizer,
            **{
                name: getattr(self.settings, name) for name in ("exposure", "exposure_spread", "refine_poses")
            },
            "steps": trainer.steps_done,
            "train_seconds": journal.seconds,
            "compile_seconds": journal.compile_seconds,
            **memory,
            "ply_bytes": file.stat().st_size,
            "photos": photos,
        }
        if self.folder.update_json("metrics.json", metrics, ("lpips", "photos") if self.plan.lpips else ()):
            self.folder.set_aside("report.html")  # it shows other scores
        if not metrics["failed"]:
            self.folder.take_over()
        added, recycled = journal.positions("added"), journal.positions("recycled")
        history = tuple(journal.history)
        shown = previews(trainer, photos, measured.maps)
        return Finished(self.folder.path, metrics, splats, history, shown, added, recycled)
