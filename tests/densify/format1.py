"""Half-finished runs and stored strategies from version 0.1.0, which every version must go on opening.

That version wrote them, with `python -m tests.densify.format1`. Writing them again is no way to mend a test:
add an upgrade to `densify/saving.py`, and a fixture of the new format beside these.
"""

import pickle
from pathlib import Path

import torch
import yaml

from splat_densify import ScoreStrategy
from tests.densify.hosts import HEIGHT, WIDTH, make_model, noise, snapshot, train_step

FOLDER = Path(__file__).with_name("format1_runs")
SAVED_AT, STEPS = 5, 13  # between two rounds, so that the sums matter
SCHEDULE = {"refine_start_iter": 0, "refine_every": 3, "refine_stop_iter": STEPS}
RUNS = {
    "budget": {"budget": 260, "backdrop": 0.25, "score": "importance"},
    "resets": {"budget": 260, "backdrop": 0.25, "reset_every": 7, "fade": 0, "score": "random"},
    "threshold": {"absgrad": False, "split": "classic", "grow_scale3d": 0.035, "score": "sensitivity"},
}


def blend(info, maps, count):
    return maps.flatten(0, 2)[:count]


def run(strategy, params, state, steps):
    model = params, {name: torch.optim.Adam([param]) for name, param in params.items()}
    for step in steps:
        mask = (torch.arange(HEIGHT * WIDTH) % (step + 2) == 0).reshape(HEIGHT, WIDTH)
        gradient, sensitivity, radii = (noise(model, step + n, k) for n, k in ((0, 4e-4), (20, 1), (40, 9)))
        mask = mask if strategy.score == "importance" else None
        train_step(strategy, model, state, step, gradient, sensitivity, radii, pixel_map=mask)
    return snapshot(model)


if __name__ == "__main__":
    FOLDER.mkdir()
    strategies = {name: ScoreStrategy(**SCHEDULE, **fields) for name, fields in RUNS.items()}
    (FOLDER / "strategies.pickle").write_bytes(pickle.dumps(strategies))
    (FOLDER / "strategies.yaml").write_text(yaml.dump(strategies))
    for name, strategy in strategies.items():
        torch.manual_seed(7)
        params, state = make_model(120)[0], strategy.initialize_state(blend_weights=blend)
        saved = {"params": run(strategy, params, state, range(SAVED_AT)), "state": strategy.state_dict(state)}
        if name == "budget":  # as a host stores it that knows no state_dict
            torch.save({**state, "blend_weights": None}, FOLDER / "whole_state.pt")
        saved["result"] = run(strategy, params, state, range(SAVED_AT, STEPS))
        torch.save(saved, FOLDER / f"{name}.pt")
