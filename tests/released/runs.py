"""Half-finished runs of a release: one of the command, and two of a host under `Method`.

At a release, `python -m tests.released.runs VERSION` writes them, and never replaces any. If one stops
resuming, mend the code that loads it.
"""

import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from splat_densify import Method, ScoreStrategy
from splat_densify.train.config import TrainConfig
from splat_densify.train.run import train
from tests.densify.hosts import cameras, make_model, noise, render, snapshot
from tests.train.half_finished import folder_of
from tests.train.runs import resume

DATASET = folder_of(1) / "dataset"
STEPS, SAVED_AT = 40, 15
# Between two rounds, and while the average is being taken. Each run is compared some updates later.
HOST_SPANS = {"early": (10, 30), "late": (34, 37)}


class Host:
    """Its gradients are dictated, so that its results do not depend on a renderer."""

    def __init__(self, values=None, photos=7):
        self.params, self.optimizers = make_model(60)
        self.params["shN"] = torch.nn.Parameter(torch.zeros(60, 3, 3))
        self.optimizers["shN"] = torch.optim.Adam([self.params["shN"]])
        for name, value in (values or {}).items():
            self.params[name].data = value.clone()
        self.strategy = ScoreStrategy(budget=80)
        poses = cameras(photos, "cpu")[0].inverse()
        method = Method(STEPS, tuning={"average_last": 0.25})
        method.attach(self.params, self.optimizers, self.strategy, poses, start=values is None)
        self.state = self.strategy.initialize_state()

    def train(self, steps):
        model = self.params, self.optimizers
        for step in steps:
            info, loss = render(self.params, noise(model, step, 4e-4), noise(model, step + 50))
            self.strategy.step_pre_backward(*model, self.state, step, info)
            (loss + sum((self.params[name] + step).sin().sum() for name in self.optimizers)).backward()
            for optimizer in self.optimizers.values():
                optimizer.step()
                optimizer.zero_grad()
            self.strategy.step_post_backward(*model, self.state, step, info)
        return snapshot(model)

    def state_dict(self):
        return {
            "params": snapshot((self.params,)),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "strategy": self.strategy.state_dict(self.state),
        }

    @classmethod
    def resumed(cls, saved, photos=7):
        host = cls(saved["params"], photos)
        for name, optimizer in host.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        host.strategy.load_state_dict(host.state, saved["strategy"])
        return host


def write_hosts(folder):
    for name, (stop, compared) in HOST_SPANS.items():
        torch.manual_seed(7)
        host = Host()
        host.train(range(stop))
        torch.save(host.state_dict(), folder / f"host-{name}.pt")
        if name == "early":
            (folder / "objects.pickle").write_bytes(
                pickle.dumps((host.params, host.optimizers, host.strategy))
            )
        results = {"soon": host.train(range(stop, compared)), "end": host.train(range(compared, STEPS))}
        torch.save(results, folder / f"host-{name}-results.pt")


def write_command(folder):
    with tempfile.TemporaryDirectory() as out:
        flags = {"steps": STEPS, "budget": 120, "save_every": SAVED_AT, "sh_degree": 1, "device": "cpu"}
        events = train(TrainConfig(dataset=DATASET, out=Path(out), exposure="on", refine_poses=True, **flags))
        next(event for event in events if event.step > SAVED_AT)
        events.close()
        shutil.copy(Path(out) / "checkpoint.pt", folder)
        psnr = resume(DATASET, Path(out))[-1].metrics["psnr"]
    (folder / "expected.json").write_text(json.dumps({"psnr": round(psnr, 3)}) + "\n")


if __name__ == "__main__":
    release = Path(__file__).with_name(sys.argv[1])
    release.mkdir()
    write_hosts(release)
    write_command(release)
