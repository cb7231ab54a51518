"""A half-finished run of each later format. `python -m tests.densify.later_formats` writes today's.

It is saved just after an opacity reset, where the backdrop's mark and the highest opacity decide the rest.
"""

from dataclasses import asdict
from pathlib import Path

import torch

from splat_densify import ScoreStrategy
from splat_densify.densify.saving import FORMAT
from tests.densify.format1 import SCHEDULE, STEPS, run
from tests.densify.hosts import make_model

SAVED_AT = 8


def file_of(number):
    return Path(__file__).with_name(f"format{number}_run.pt")


if __name__ == "__main__":
    torch.manual_seed(7)
    strategy = ScoreStrategy(**SCHEDULE, budget=260, backdrop=0.25, reset_every=7)
    params, state = make_model(120)[0], strategy.initialize_state()
    saved = {"params": run(strategy, params, state, range(SAVED_AT)), "state": strategy.state_dict(state)}
    saved |= {"fields": asdict(strategy), "result": run(strategy, params, state, range(SAVED_AT, STEPS))}
    with file_of(FORMAT).open("xb") as file:
        torch.save(saved, file)
