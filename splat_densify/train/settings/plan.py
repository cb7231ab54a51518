"""From a configuration, and perhaps a checkpoint, to the dataset and the settings of a run."""

from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import torch

from splat_densify.data.dataset import Dataset, load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.run_record import (
    FOLDERS,
    RunRecord,
    held_out_names,
    holding_out,
    run_in,
    run_of,
    unseen_photos,
)
from splat_densify.data.splats.reading import read_splats
from splat_densify.data.wording import counted
from splat_densify.errors import InputError
from splat_densify.train.config import TrainConfig, flag
from splat_densify.train.config.background import background_name, parse_background
from splat_densify.train.depth_use import resumed_depth
from splat_densify.train.focus import focus_flag
from splat_densify.train.ranks import Ranks
from splat_densify.train.settings.resolving import Settings, explain, resolve
from splat_densify.train.settings.tuning import Tuning
from splat_densify.train.start.poses import PosesByName, refined_poses
from splat_densify.values import box_corners, typed_table

_CHOICES = tuple(f.name for f in fields(DatasetOptions) if f.name not in (*FOLDERS, "max_size"))


@dataclass(frozen=True)
class Plan:
    source: Path
    """As the user named the dataset, which may be one of its models."""
    dataset: Dataset
    options: dict[str, Any]
    """How the dataset is read, in plain values. Folders inside it are relative to it, so that it can move."""
    settings: Settings
    save_every: int | None
    notes: tuple[str, ...]
    lpips: bool = False
    lpips_weights: str | None = None
    poses: PosesByName = field(default_factory=dict)
    """Those that are trained on in place of the dataset's, because the run of `--init` refined them."""
    held_out: list[str] | None = None
    """The names of the dataset's test photos. None if the model of `--init` may have been trained on them."""
    model: Path | None = None
    """The `--model` of a new run, typed or inherited."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "fingerprint": self.dataset.fingerprint,
            "options": self.options,
            "settings": asdict(self.settings),
            "save_every": self.save_every,
            "lpips": self.lpips,
            "lpips_weights": self.lpips_weights,
            "poses": self.poses,
            "held_out": self.held_out,
        }


def new_plan(asked: TrainConfig, device: torch.device, ranks: Ranks) -> Plan:
    """What `asked` leaves open of the dataset comes from the run that it names as that, or as `--init`."""
    init, given = asked.init, asked.given()
    start = None if init is None else ranks.from_first(lambda: read_splats(init).select(np.arange(0)))
    origin = None if init is None or start is None else ranks.from_first(lambda: run_of(init, start))
    named = ranks.on_each(lambda: run_in(asked.dataset))
    config = ranks.on_each(lambda: _inheriting(asked, named, named or origin))
    shipped = f"images_{config.downscale}"  # papers score on these very pixels
    if config.downscale and not (config.images or config.max_size) and (config.dataset / shipped).is_dir():
        config = replace(config, images=shipped)
    options = {f.name: getattr(config, f.name) for f in fields(DatasetOptions)}
    dataset, notes = _load(config.dataset, options, ranks), list[str]()
    if (run := named or origin) is not None:
        notes.append(
            f"Unless given, the split, size and masks are those of the run {run.folder.resolve().name}."
        )
    known = True
    if start is not None:
        unseen = ranks.from_first(lambda: unseen_photos(start, dataset, origin))
        known = unseen is not None
        chosen = "test_every" in given or "hold_out" in given or named is not None
        dataset = _split_after(unseen, dataset, chosen, notes)
    _refuse_no_photos(config, dataset)
    settings = ranks.from_first(lambda: resolve(config, dataset, device, ranks.count))
    notes += explain(config, settings, dataset)
    if config.resume:
        notes.append(f"{config.out} has no checkpoint yet, so the run starts from its beginning.")
    poses = ranks.from_first(lambda: refined_poses(init, dataset) if init and not asked.model else {})
    if poses:
        notes.append(f"Training on the poses that the run of --init refined, for {len(poses):,} photos.")
    plain = _plain(options, config.dataset) | {"downscale": config.downscale}
    plan = Plan(config.dataset, dataset, plain, settings, config.save_every, tuple(notes), *_lpips(config))
    held_out = held_out_names(dataset) if known else None
    return _checked(replace(plan, poses=poses, held_out=held_out, model=config.model), ranks)


def _inheriting(config: TrainConfig, named: RunRecord | None, run: RunRecord | None) -> TrainConfig:
    if run is None:
        return config
    given = set(config.given())
    if config.downscale is not None:
        given |= {"max_size", "images"}
    if config.focus is not None:
        given.add("importance")
    dataset = config.dataset if named is None else named.dataset()
    return run.options(dataset, replace(config, dataset=dataset), given)


def _split_after(unseen: frozenset[str] | None, dataset: Dataset, chosen: bool, notes: list[str]) -> Dataset:
    """Hold out the photos that the model of `--init` never saw; if the split is `chosen`, those in it."""
    test = held_out_names(dataset)
    if unseen is None:
        if test:
            notes.append(
                "The file of --init does not say which photos it was trained on. This run leaves its test "
                "photos out, but their scores are too high if that file has seen them."
            )
        return dataset
    if chosen and (seen := len(set(test) - unseen)):
        notes.append(
            f"{seen:,} of the {counted(len(test), 'photo')} to hold out were not held out from the model of "
            "--init, so they are trained on and not scored."
        )
    return holding_out(dataset, unseen.intersection(test) if chosen else unseen)


def _refuse_no_photos(config: TrainConfig, dataset: Dataset) -> None:
    if not dataset.train:
        raise InputError(
            f"--test-every {config.test_every} holds out every photo of {config.dataset}, which leaves none "
            "to train on. Raise it, or give 0 to hold out nothing."
        )


def resumed_plan(config: TrainConfig, saved: dict[str, Any], ranks: Ranks) -> Plan:
    """The stored plan. Only `save_every`, LPIPS, the device and the places of folders may change."""
    plan = saved["plan"]
    if (named := ranks.on_each(lambda: run_in(config.dataset))) is not None:
        config = replace(config, dataset=named.dataset())
    settings, stored = Settings.from_dict(plan["settings"]), plan["options"]
    fingerprint, save_every = plan["fingerprint"], config.save_every or plan["save_every"]
    options = {name: stored[name] for name in _CHOICES}
    for name in FOLDERS:
        options[name] = getattr(config, name) or (stored[name] and _find(stored[name], config.dataset))
    _refuse_conflicts(config, settings, stored)
    dataset = _load(config.dataset, options, ranks)
    if dataset.fingerprint != fingerprint:
        raise InputError(
            f"The run in {config.out} was trained on another dataset: the model, photos or masks of "
            f"{config.dataset} differ. Give the original ones, or start again with --overwrite."
        )
    if (held_out := plan["held_out"]) is not None:
        dataset = holding_out(dataset, set(held_out))
    elif settings.init is None:
        held_out = held_out_names(dataset)
    settings = replace(settings, depth_maps=resumed_depth(settings.depth_maps, config.given(), dataset))
    plain = stored | _plain(options, config.dataset)
    lpips = _lpips(config) if config.lpips or config.lpips_weights else (plan["lpips"], plan["lpips_weights"])
    resumed = Plan(config.dataset, dataset, plain, settings, save_every, (), *lpips)
    return _checked(replace(resumed, poses=plan["poses"], held_out=held_out), ranks)


def _lpips(config: TrainConfig) -> tuple[bool, str | None]:
    """Whether to score by LPIPS, and with which weights."""
    weights = config.lpips_weights
    return (config.lpips, None) if weights is None else (True, str(weights.absolute()))


def _load(path: Path, options: dict[str, Any], ranks: Ranks) -> Dataset:
    dataset = ranks.on_each(lambda: load_dataset(path, DatasetOptions(**options)))
    if len(set(ranks.share(dataset.fingerprint))) > 1:
        raise InputError(f"The ranks see different datasets at {path}. Give every machine the same copy.")
    return dataset


def _plain(options: dict[str, Any], dataset: Path) -> dict[str, Any]:
    def place(folder: Path) -> str:
        if not folder.exists():  # a name such as `--model 1`, which the loader looks up by itself
            return folder.as_posix()
        folder, root = folder.resolve(), dataset.resolve()
        return folder.relative_to(root).as_posix() if folder.is_relative_to(root) else str(folder)

    folders = {name: options[name] and place(options[name]) for name in FOLDERS}
    return {name: options[name] for name in _CHOICES} | folders


def _find(place: str, dataset: Path) -> Path:
    return dataset / place if (dataset / place).exists() else Path(place)


def _refuse_conflicts(config: TrainConfig, settings: Settings, options: dict[str, Any]) -> None:
    stored = vars(settings) | {name: value for name, value in options.items() if name not in FOLDERS}
    given = {name: value for name, value in config.given().items() if value != "auto"}
    # In the words of their flags. The file of --init is no longer needed, so it may have moved.
    stored |= {
        "exposure": "on" if settings.exposure else "off",
        "background": background_name(settings.background),
        "stereo": given.get("stereo") if given.get("stereo") == "on" or not settings.stereo_seeds else "on",
    }
    if "background" in given:
        given["background"] = background_name(parse_background(given["background"]))
    stored["focus"] = settings.focus and focus_flag(settings.focus)
    if "focus" in given and given["focus"] is not None:
        given["focus"] = focus_flag(box_corners(given["focus"], "--focus"))
    elif config.focus == "auto" and settings.focus is None:
        given["focus"] = "auto"
    if settings.init is not None:
        given.pop("init", None)
    asked = [(flag(name), value, stored[name]) for name, value in given.items() if name in stored]
    tuning = typed_table(config.tuning, get_type_hints(Tuning), "[tuning]")
    asked += [(f"[tuning] {name}", value, getattr(settings.tuning, name)) for name, value in tuning.items()]
    if conflicts := [f"{name} is {new}, but the run has {old}" for name, new, old in asked if new != old]:
        raise InputError(
            f"Cannot resume {config.out} with other settings: {'; '.join(conflicts)}. "
            "Leave these out, or start again with --overwrite."
        )


def _checked(plan: Plan, ranks: Ranks) -> Plan:
    if (views := plan.settings.views_per_step) < ranks.count:
        raise InputError(
            f"The run has --views-per-step {views}, which leaves some of the {ranks.count} ranks without "
            f"a view. Use at most {views}, or start a run with more views a step."
        )
    return plan
