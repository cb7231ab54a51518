"""Score-scaled densification for gsplat.

The names load on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from splat_densify.data.dataset import load_dataset
    from splat_densify.densify import GaussianScoreScaler, ScoreStrategy
    from splat_densify.method import Method
    from splat_densify.optim import (
        ExponentialResettingLR,
        RMSprop,
        ScalarScale,
        TriangularLR,
        stack_gradients,
    )
    from splat_densify.train.training_set import TrainingSet

__version__ = "0.4.0"
__all__ = [
    "ExponentialResettingLR",
    "GaussianScoreScaler",
    "Method",
    "RMSprop",
    "ScalarScale",
    "ScoreStrategy",
    "TrainingSet",
    "TriangularLR",
    "load_dataset",
    "stack_gradients",
]
_HOMES = {
    "GaussianScoreScaler": "densify",
    "ScoreStrategy": "densify",
    "Method": "method",
    "TrainingSet": "train.training_set",
    "load_dataset": "data.dataset",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'optim')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
