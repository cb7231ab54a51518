"""Write what users store with the installed release: `python -m tests.stored.record`, once at each release.

It never replaces a file. If a file stops opening, mend `splat_densify/stored`.
"""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import torch
import yaml

from splat_densify import __version__
from splat_densify.cli.main import main
from splat_densify.train.config import TrainConfig
from splat_densify.train.run import train
from tests.stored.host import BUDGET, DATASET, FILES, STEPS, STOPS, TUNING, Host
from tests.stored.objects import public_objects

RUN_FILES = ("config.json", "metrics.json", "cameras.json", "splats.ply")


def record_host(folder, name):
    torch.manual_seed(7)
    host = Host().train(range(STOPS[name]))
    torch.save(host.state_dict(), folder / f"host-{name}.pt")
    if name == "pool":
        whole = host.params, host.optimizers, host.strategy, host.state, host.method
        (folder / "host-pool.pickle").write_bytes(pickle.dumps(whole))
        (folder / "strategy.yaml").write_text(yaml.dump(host.strategy))
    return host.train(range(STOPS[name], STEPS)).psnr()


def record_command(folder, name):
    with tempfile.TemporaryDirectory() as scratch:
        dataset, out = shutil.copytree(DATASET, Path(scratch, "dataset")), Path(scratch, "run")
        places = {"dataset": dataset, "out": out, "device": "cpu"}
        flags = {"steps": STEPS, "budget": BUDGET, "save_every": STOPS[name], "sh_degree": 1}
        events = train(TrainConfig(exposure="on", refine_poses=True, tuning=TUNING, **places, **flags))
        next(event for event in events if event.step > STOPS[name])
        events.close()
        shutil.copy(out / "checkpoint.pt", folder / f"checkpoint-{name}.pt")
        *_, finished = train(TrainConfig(resume=True, **places))
        if name == "pool":
            (folder / "run").mkdir()
            for file in RUN_FILES:
                shutil.copy(out / file, folder / "run")
            for file in "splats.sog", "splats.spz", "splats.compressed.ply":
                assert main(["export", str(out), str(folder / file)]) == 0
        return finished.metrics["psnr"]


if __name__ == "__main__":
    release = FILES / __version__
    release.mkdir()
    (release / "objects.pickle").write_bytes(pickle.dumps(public_objects()))
    scores = {f"host-{name}.pt": record_host(release, name) for name in STOPS}
    scores |= {f"checkpoint-{name}.pt": record_command(release, name) for name in STOPS}
    (release / "psnr.json").write_text(json.dumps({k: round(v, 2) for k, v in scores.items()}) + "\n")
