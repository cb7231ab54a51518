"""The named choices that the plug-in and the command line share. Importing them does not load torch."""

from typing import TYPE_CHECKING, Literal, NamedTuple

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
    ScoreFlag = str
    MasklessScoreFlag = str
else:
    ScoreName = Literal[tuple(SCORES)]
    ScoreFlag = Literal[ScoreName, "none"]  # the strategy's own field takes None for "none"
    MasklessScoreFlag = Literal[(*(name for name in SCORES if SCORES[name].pixel_map != "mask"), "none")]


def pixel_map_of(score: str) -> str | None:
    """The kind of map that a score's name asks for. The flags' "none" asks for none."""
    return SCORES[score].pixel_map if score in SCORES else None
