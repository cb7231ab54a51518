"""A last word on a run that ends under its budget because it stops before its schedule does.

No host tells a strategy that the run is over, so the word comes when the process exits.
"""

import atexit
import sys

_latest: tuple[int, int, int, int] | None = None


def note_progress(step: int, count: int, budget: int, last_round: int) -> None:
    """Remember where the latest run stands."""
    global _latest
    _latest = (step, count, budget, last_round) if count < budget and step < last_round else None


@atexit.register
def _report() -> None:
    if _latest is not None and sys.stderr is not None:
        step, count, budget, last_round = _latest
        print(
            f"ScoreStrategy: the run ended at step {step:,} with {count:,} of {budget:,} Gaussians, because "
            f"its rounds go on until step {last_round:,}. For a run of this length, set the strategy's "
            f"max_steps={step + 1} (in simple_trainer.py: --strategy.max-steps {step + 1}).",
            file=sys.stderr,
        )
