"""The choices that the plug-in, the command line and nerfstudio share. Importing them does not load torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from typing_extensions import Doc

from splat_densify.values import BelowOne, Share, between

AggregatorName = Literal["mean", "sum", "pcgrad", "upgrad"]
OptimizerName = Literal["rmsprop", "adam"]
RankMode = Literal["auto", "sharded", "replicated", "independent"]
ScalerName = Literal["linear", "sqrt", "log"]
ScheduleName = Literal["resetting", "triangular", "exponential"]
SplitName = Literal["long-axis", "classic"]


class NamedScore(NamedTuple):
    class_name: str  # in `densify/scores.py`
    pixel_map: Literal["error", "mask"] | None = None  # what a trainer must give `observe_map` for it


# The strategy, the command and nerfstudio all take their scores from here.
SCORES = {
    "peak": NamedScore("PeakScore"),
    "sensitivity": NamedScore("SensitivityScore"),
    "error": NamedScore("ErrorScore", "error"),
    "importance": NamedScore("ImportanceScore", "mask"),
    "random": NamedScore("RandomScore"),
}
if TYPE_CHECKING:
    ScoreName = str
    MasklessScoreName = str
else:
    ScoreName = Literal[(*SCORES, "none")]
    MasklessScoreName = Literal[(*(name for name in SCORES if SCORES[name].pixel_map != "mask"), "none")]


def pixel_map_of(score: str) -> str | None:
    """The kind of map that a score's name asks for."""
    return SCORES[score].pixel_map if score in SCORES else None


@dataclass
class ScoreOptions:
    """Each is a field of `ScoreStrategy` and of nerfstudio's model, a flag of `train` and a recipe's key."""

    score: Annotated[ScoreName, Doc("What makes a Gaussian deserve to grow.")] = "peak"
    scaler: Annotated[ScalerName, Doc("The curve from a score to a growth threshold.")] = "sqrt"
    alpha: Annotated[
        float | None,
        between(0, 10**6),
        Doc(
            "A Gaussian that scores zero needs 1 + alpha times the gradient. Each score has its own default."
        ),
    ] = None
    split: Annotated[
        SplitName, Doc("long-axis halves a growing Gaussian; classic clones small ones, samples large ones.")
    ] = "long-axis"
    recycle: Annotated[
        BelowOne, Doc("The share of the Gaussians seen in a round that it removes, the least useful first.")
    ] = 0.05


@dataclass
class BudgetOptions:
    """Each is a field of `ScoreStrategy` and of nerfstudio's model. They apply only with a budget."""

    sampling: Annotated[
        Share, Doc("How much chance there is in the choice of which Gaussians grow; 0 takes the best.")
    ] = 0.5
    backdrop: Annotated[
        BelowOne, Doc("The share of the budget that may go to a far shell for the background.")
    ] = 0.05
    solid: Annotated[
        bool, Doc("Remove the backdrop where it lies behind the scene, which would stay see-through.")
    ] = True
    fade: Annotated[
        BelowOne, Doc("The share of its opacity that a screen-filling Gaussian loses each round.")
    ] = 0.0
