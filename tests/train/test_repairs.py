"""Runs that began before datasets were repaired."""

from dataclasses import replace

import torch

from splat_densify.cli.eval import score_file
from splat_densify.data.options import DatasetOptions
from tests.train.runs import resume, run, run_until, with_model


def test_a_run_that_trained_on_strays_goes_on_as_it_began(tiny, tmp_path):
    def flung(shots):
        return tuple(replace(s, translation=(0, 0, 1e4)) if i == 1 else s for i, s in enumerate(shots))

    scene = with_model(tiny, tmp_path / "scene", shots=flung)
    flags = {"as_is": True, "exposure": "on", "save_every": 10, "test_every": 4}
    run(scene, tmp_path / "whole", **flags)
    run_until(12, scene, old := tmp_path / "old", **flags)
    saved = torch.load(old / "checkpoint.pt", weights_only=True)
    del saved["plan"]["options"]["as_is"]
    torch.save(saved, old / "checkpoint.pt")
    resume(scene, old)
    assert (old / "splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()

    alone = (old / "splats.ply").rename(tmp_path / "alone.ply")
    scores, names = score_file(alone, scene, DatasetOptions()), sorted(p.name for p in scene.glob("images/*"))
    assert list(scores["photos"]) == names[::4] and scores["held_out"] == len(names[::4])
