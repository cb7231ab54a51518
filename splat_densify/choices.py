"""The named choices that the plug-in and the command line share. Importing them does not load torch."""

from typing import Literal

AggregatorName = Literal["mean", "sum", "pcgrad", "upgrad"]
OptimizerName = Literal["rmsprop", "adam"]
RankMode = Literal["auto", "sharded", "replicated", "independent"]
ScalerName = Literal["linear", "sqrt", "log"]
ScheduleName = Literal["resetting", "triangular", "exponential"]
ScoreName = Literal["peak", "sensitivity", "error", "importance", "random"]
SplitName = Literal["long-axis", "classic"]
