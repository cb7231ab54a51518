"""train, eval and demo, from the flags to the files."""

import json
import os
import re
import shlex
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from splat_densify.cli import demo
from splat_densify.cli.progress import PlainDisplay
from splat_densify.data import demo as demo_data
from splat_densify.data.splats.ply import read_ply, write_ply
from splat_densify.train.run.folder import RUN_FILES


def read(path):
    return json.loads(path.read_text())


def test_train_says_what_it_wrote_and_what_comes_next(cli, tiny_dataset, tmp_path, device):
    run = tmp_path / "[b]my run"
    status, out, err = cli("train", tiny_dataset, "--out", run, "--steps=20", f"--device={device}")
    assert (status, err) == (0, "")
    assert all((run / name).stat().st_size for name in RUN_FILES)
    assert "step 20/20" in out
    assert f"PSNR {read(run / 'metrics.json')['psnr']:.2f} dB" in out
    assert str(run / "report.html") in out
    assert "\x1b" not in out
    assert cli(*shlex.split(out.splitlines()[-1])[-3:])[0] == 0
    assert (run / "splats.spz").exists()
    assert cli("train", "--out", run, "--resume")[1].endswith("splats-2.spz'\n")


def test_a_flag_at_its_default_still_overrides_a_recipe(cli, tiny_dataset, tmp_path):
    (tmp_path / "recipe.toml").write_text("steps = 1\nseed = 5\ntest_every = 0\n")
    status, out, _ = cli(
        "train", tiny_dataset, "--out", tmp_path, "--recipe", tmp_path / "recipe.toml", "--seed=0"
    )
    config = read(tmp_path / "config.json")
    assert (status, config["steps"], config["seed"]) == (0, 1, 0)
    assert "PSNR" not in out
    assert "Training photos" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_ctrl_c_gives_the_command_that_finishes_the_run(cli, tiny_dataset, tiny_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            PlainDisplay, "progress", lambda _, now: now.step == 50 and signal.raise_signal(signal.SIGINT)
        )
        status, _, err = cli(
            "train", tiny_dataset, "--out", tmp_path, "--steps=120", "--budget=600", "--device=cpu"
        )
    assert status == 130
    words = shlex.split(err.splitlines()[-1])
    status, out, _ = cli(*words[words.index("train") :])
    assert status == 0
    assert "Resuming at step 50" in out
    assert words[-2:] == ["--resume", "--device=cpu"]
    assert (tmp_path / "splats.ply").read_bytes() == (tiny_run / "splats.ply").read_bytes()


def test_the_command_to_continue_keeps_the_viewer(cli, tiny_dataset, tmp_path, monkeypatch):
    pytest.importorskip("viser")
    monkeypatch.setattr(PlainDisplay, "progress", lambda *_: signal.raise_signal(signal.SIGINT))
    flags = "--steps=9", "--stereo=off", "--view", "--port=0", "--device=cpu"
    status, _, err = cli("train", tiny_dataset, "--out", tmp_path, *flags)
    assert (status, shlex.split(err.splitlines()[-1])[-3:]) == (130, ["--view", "--device=cpu", "--port=0"])


@pytest.mark.parametrize("streams", ["unread", "absent"])
def test_a_run_finishes_although_nobody_reads_its_output(cli, tiny_dataset, tmp_path, monkeypatch, streams):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        for name in ("stdout", "stderr"):
            patch.setattr(sys, name, pipe if streams == "unread" else None)
        assert cli("train", tiny_dataset, "--out", tmp_path, "--steps=4", "--device=cpu")[0] == 0
    assert all((tmp_path / name).stat().st_size for name in RUN_FILES)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train {tmp}/absent --out {tmp}/run", "absent"),
        ("train {dataset}/images --out {tmp}/run --model 7", "model"),
        ("train --out {tmp}/run", "DATASET"),
        ("train {dataset} --out {tmp}/run --budget 0", "--budget"),
        ("train {dataset} --out {tmp}/run --max-size 0", "--max-size"),
        ("train {dataset} --out {dataset}/run", "inside the dataset"),
        ("train {dataset} --out {run}", "--overwrite"),
        ("train {dataset} --out {run}/splats.ply", "splats.ply"),
        ("eval {tmp}/absent.ply {dataset}", "absent.ply"),
        ("eval {run}/metrics.json {dataset} --json", "metrics.json"),
        ("eval {run}/splats.ply {dataset} --test-every 0", "held out"),
        ("demo --out {run}", "already holds"),
        ("demo --out {dataset}/..", "already holds dataset"),
        ("demo --out {run}/splats.ply", "is a file"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(cli, tiny_dataset, tiny_run, tmp_path, line, cause):
    def files():
        return {
            path: path.stat().st_mtime_ns for path in tiny_dataset.parent.rglob("[!.]*") if path.is_file()
        }

    before = files()
    status, _, err = cli(
        *(word.format(tmp=tmp_path, run=tiny_run, dataset=tiny_dataset) for word in line.split())
    )
    assert status == 1
    assert err.startswith("error: ")
    assert err.count("\n") == 1
    assert cause in err
    assert files() == before
    assert not any(tmp_path.iterdir())


def test_eval_repeats_the_runs_scores(cli, tiny_dataset, tiny_run):
    status, out, _ = cli("eval", tiny_run / "splats.ply", tiny_dataset, "--json")
    scores, metrics = json.loads(out), read(tiny_run / "metrics.json")
    assert status == 0
    assert set(scores) - set(metrics) == {"scored_on"}
    for key in ("psnr", "ssim", "gaussians"):
        assert scores[key] == pytest.approx(metrics[key], rel=1e-3)
    assert f"PSNR {scores['psnr']:.2f} dB" in cli("eval", tiny_run / "splats.ply", tiny_dataset)[1]


def test_eval_counts_what_it_cannot_draw(cli, tiny_dataset, tiny_run, tmp_path):
    splats = read_ply(tiny_run / "splats.ply")
    splats.means[:3] = np.nan
    write_ply(tmp_path / "holed.ply", splats)
    _, out, err = cli("eval", tmp_path / "holed.ply", tiny_dataset, "--json")
    assert json.loads(out)["gaussians"] == len(splats) - 3
    assert "Left out 3 of" in err


def test_a_second_demo_takes_a_new_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "STEPS", 3)
    monkeypatch.setattr(
        demo_data, "write_demo_dataset", partial(demo_data.write_demo_dataset, size=32, views=4)
    )
    Path("out/demo").mkdir(parents=True)
    status, out, _ = cli("demo")
    assert status == 0
    assert str(Path("out/demo-2/splats.ply")) in out
    assert all(Path("out/demo-2", name).exists() for name in (*RUN_FILES, "dataset/sparse/0"))
    assert not any(Path("out/demo").iterdir())


def test_no_shipped_or_documented_recipe_turns_on_the_opacity_reset():
    """Under a budget it costs from 0.4 to 6 dB, and users copy these."""
    root = Path(__file__).parents[2]
    examples = re.findall(r"```toml\n(.*?)```", "".join(p.read_text() for p in root.glob("docs/*.md")), re.S)
    assert any("[tuning]" in text for text in examples)
    for text in *examples, *(path.read_text() for path in root.glob("scenes/*.toml")):
        assert "opacity_reset_every" not in text
