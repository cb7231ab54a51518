"""The regimes, and a side table: on which datasets each runs, how long and against whom."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from benchmarking.regimes.contenders import ABSGRAD_GIVEN, ALL, MCMC_GIVEN, MCMC_SHIPPED, OURS
from benchmarking.runs import Flags
from splat_densify.errors import InputError

Regime = Literal["standard", "few", "short", "full", "no-points", "away", "shape"]

# A real run has about one Gaussian a pixel and grows eightfold. These sizes give a photo 7,500 pixels.
SCALE_MODEL = {"garden": 108, "caliterra": 100, "skull": 106, "fern": 100, "toy": 86, "lund": 100}
SCALE_BUDGET, GROWTH = 7_000, 8
FEW_PHOTOS = "lund", "fern", "toy-few", "skull-few"
LONG_SCENES = "garden", "toy"
AWAY = {"garden": "above", "skull": "above", "toy": "above", "lund": "gap", "room": "gap"}
SHAPE_SCENES = "room", "demo"
FULL_SIZE = {"steps": 7_000, "budget": 200_000, "max_size": 648}
# For the scenes of the papers: the recipe, and the folder of photos that they train and score on.
PUBLISHED = {
    **dict.fromkeys(
        ("bicycle", "flowers", "garden", "stump", "treehill"), ("mipnerf360-outdoor", "images_4")
    ),
    **dict.fromkeys(("bonsai", "counter", "kitchen", "room"), ("mipnerf360-indoor", "images_2")),
    **dict.fromkeys(("train", "truck"), ("tanks-and-temples", "images")),
    **dict.fromkeys(("drjohnson", "playroom"), ("deep-blending", "images")),
}


class Case(NamedTuple):
    """One row of a table, for one scene."""

    regime: Regime
    length: str
    dataset: str  # see `datasets.py`
    flags: Flags
    seeds: int = 1
    contenders: tuple[str, ...] = ALL
    changes: Flags | None = None  # for our runs alone

    @property
    def scene(self) -> str:
        return self.dataset.partition("-")[0]

    @property
    def is_full_size(self) -> bool:
        return self.flags.get("budget") == FULL_SIZE["budget"]

    @property
    def is_long(self) -> bool:
        """Whether a run takes minutes."""
        return self.is_full_size or self.length == "30,000 steps"


def _scale_model(scene: str, steps: int) -> Case:
    flags = {"steps": steps, "budget": SCALE_BUDGET, "max_size": SCALE_MODEL[scene]}
    return Case("standard", f"{steps:,} steps", f"{scene}-thin", flags)


def _short(scene: str, steps: int) -> Case:
    return Case("short", f"{steps:,} steps", scene, {"steps": steps, "budget": 5_000, "max_size": 160})


def _without_points(scene: str) -> Case:
    case = _scale_model(scene, 7_000)
    return case._replace(regime="no-points", dataset=f"{scene}-bare", contenders=(OURS,))


def _from_photos_alone(regime: Regime, scene: str, **split: str) -> Case:
    flags = {"steps": 1_000, "budget": 2_500, "max_size": 96, "depth": "off", **split}
    return Case(regime, "1,000 steps", scene, flags, 3, (ABSGRAD_GIVEN, MCMC_GIVEN, OURS))


def all_cases() -> list[Case]:
    few = {"steps": 1_500, "budget": 4_000, "max_size": 160}
    return [
        *(_scale_model(scene, 7_000) for scene in SCALE_MODEL),
        *(_scale_model(scene, 30_000) for scene in LONG_SCENES),
        *(Case("few", "1,500 steps", dataset, few, seeds=3) for dataset in FEW_PHOTOS),
        *(_short(scene, steps) for steps in (100, 400, 1_000) for scene in SCALE_MODEL),
        *(Case("short", "preview", scene, {"recipe": "preview"}) for scene in SCALE_MODEL),
        Case("full", "7,000 steps", "garden", FULL_SIZE, 1, (MCMC_SHIPPED, OURS)),
        *(Case("no-points", "1,500 steps", f"{scene}-bare", few, 3, (OURS,)) for scene in ("lund", "fern")),
        *(_without_points(scene) for scene in LONG_SCENES),
        *(_from_photos_alone("away", scene, hold_out=split) for scene, split in AWAY.items()),
        *(_from_photos_alone("shape", scene) for scene in SHAPE_SCENES),
    ]


def for_trials(cases: Iterable[Case]) -> list[Case]:
    """What a change is tried on: the shorter runs, with no rival that would have to be trained again."""
    return [
        case._replace(contenders=tuple(name for name in case.contenders if "all else" not in name))
        for case in cases
        if not case.is_long and case.length != "preview" and case.regime != "no-points"
    ]


def published_protocol(scenes: Iterable[str]) -> list[Case]:
    """The 30,000 steps of the papers, on their scenes and the very photos that those ship. It needs a GPU."""
    found = []
    for scene in scenes:
        if scene.lower() not in PUBLISHED:
            raise InputError(f"--standard does not know the scene {scene}. It knows {', '.join(PUBLISHED)}.")
        recipe, photos = PUBLISHED[scene.lower()]
        flags = {"recipe": recipe, "steps": 30_000}  # as in the recipes. The rivals' tuning goes by it
        found.append(Case("standard", "30,000 steps", f"{scene}-{photos}", flags))
    return found
