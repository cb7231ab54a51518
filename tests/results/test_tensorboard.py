"""`train --tensorboard`, read back by TensorBoard's own reader."""

import json
import shlex
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from splat_densify.cli.progress import PlainDisplay
from splat_densify.present.results import tensorboard


def test_a_resumed_run_logs_each_step_once_and_trains_as_without(
    cli, tiny_dataset, tiny_run, tmp_path, monkeypatch
):
    start = "train", tiny_dataset, "--out", tmp_path, "--budget=600", "--device=cpu"
    with monkeypatch.context() as patch:
        patch.setattr(
            PlainDisplay, "progress", lambda _, now: now.step == 50 and signal.raise_signal(signal.SIGINT)
        )
        words = shlex.split(cli(*start, "--steps=120", "--tensorboard")[2].splitlines()[-1])
    assert cli(*words[words.index("train") :])[0] == 0
    assert (tmp_path / "splats.ply").read_bytes() == (tiny_run / "splats.ply").read_bytes()

    log = EventAccumulator(str(tmp_path / "tensorboard"), {"scalars": 0, "images": 0}).Reload()
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [event.step for event in log.Scalars("train/loss")] == [line["step"] for line in lines]
    assert [event.value for event in log.Scalars("train/loss")] == pytest.approx([x["loss"] for x in lines])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert log.Scalars("final/psnr")[0].value == pytest.approx(metrics["psnr"])
    assert log.Tags()["images"] == [f"held_out/{name}" for name in metrics["photos"]]
    pictures = log.Images(log.Tags()["images"][0])
    assert [(event.step, event.width) for event in pictures] == [(24 * n, 2 * 48) for n in range(1, 6)]

    assert cli(*start, "--steps=1", "--overwrite")[0] == 0
    assert not (tmp_path / "tensorboard").exists()


def test_without_the_extra_nothing_starts(cli, tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(tensorboard, "find_spec", lambda name: None)
    status, _, err = cli("train", tiny_dataset, "--out", tmp_path / "run", "--tensorboard")
    assert (status, 'pip install ".[tensorboard]"' in err) == (1, True)
    assert not (tmp_path / "run").exists()
