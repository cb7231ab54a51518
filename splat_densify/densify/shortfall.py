"""What to tell the user of a run that is still under its budget."""


def shortfall_hint(budget: int, last_round: int, max_steps: int | None) -> str:
    """No host tells a strategy that the run is over, so a run that stops early must be warned beforehand."""
    hint = f"The budget of {budget} is due by step {last_round}"
    return hint + ("; a shorter run must set the strategy's max_steps." if max_steps is None else ".")
