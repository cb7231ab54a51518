"""A run's dataset, split, size and masks are the defaults of what reads it, and "held out" is always true."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splat_densify.cli.main import main
from splat_densify.data.splats.ply import read_ply, write_ply

QUICK = "--steps=2", "--budget=300", "--device=cpu", "--stereo=off"


def read(path):
    return json.loads(path.read_text())


def numbers(scores):
    return [int(name[5:8]) for name in scores["photos"]]


@pytest.fixture(scope="module")
def third(tiny_dataset, tmp_path_factory):
    """A run that held out photos 0, 3, 6 and 9, at half the size and with masks."""
    folder = tmp_path_factory.mktemp("third")
    (folder / "masks").mkdir()
    for photo in (tiny_dataset / "images").iterdir():
        mask = np.full((36, 48), 255, np.uint8)
        mask[:, :20] = 0
        Image.fromarray(mask).save(folder / "masks" / photo.name)
    flags = "--test-every=3", "--max-size=24", f"--masks={folder / 'masks'}"
    assert main(["train", str(tiny_dataset), f"--out={folder / 'run'}", *QUICK, *flags]) == 0
    return folder / "run"


@pytest.fixture
def scores(cli):
    def of(*arguments):
        status, out, err = cli("eval", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return of


@pytest.fixture
def trained(cli, tmp_path):
    def into(name, *arguments):
        status, _, err = cli("train", *arguments, "--out", tmp_path / name, *QUICK)
        assert status == 0, err
        return read(tmp_path / name / "metrics.json")

    return into


def unmarked(run, file):
    write_ply(file, replace(read_ply(run / "splats.ply"), split=""))
    return file


def as_of_an_older_release(run, **changes):
    """Those wrote neither the names nor the mark, and counted every scored photo as held out."""
    config = {k: v for k, v in read(run / "config.json").items() if k not in ("held_out", "split_mark")}
    (run / "config.json").write_text(json.dumps(config | changes))
    unmarked(run, run / "splats.ply")
    return run


def test_eval_repeats_a_run_without_any_flag(third, tiny_dataset, scores, tmp_path):
    copy = shutil.copytree(tiny_dataset, tmp_path / "copy")
    old = as_of_an_older_release(shutil.copytree(third, tmp_path / "old"))
    for arguments in [third], [third / "splats.ply"], [third, copy], [old], [old / "splats.ply", copy]:
        found = scores(*arguments)
        assert (found["photos"], found["held_out"]) == (read(third / "metrics.json")["photos"], 4)
    assert scores(third, "--max-size=48")["max_size"] == 48


def test_another_split_scores_only_what_the_run_held_out(cli, third, scores):
    assert numbers(scores(third, "--test-every=2")) == [0, 6]
    assert numbers(scores(third, "--test-every=8")) == [0]
    every = scores(third, "--test-every=1")
    assert (len(every["photos"]), every["held_out"]) == (10, 4)
    assert "held" not in cli("eval", third, "--test-every=1")[1]


def test_a_run_on_all_photos_has_nothing_to_score_nor_has_any_that_follows(
    cli, tiny_dataset, trained, tmp_path
):
    trained("web", tiny_dataset, "--recipe=web")
    assert trained("next", "--init", tmp_path / "web", "--test-every=8")["psnr"] is None
    assert cli("export", tmp_path / "web", tmp_path / "web.spz")[0] == 0
    assert trained("packed", tiny_dataset, "--init", tmp_path / "web.spz")["psnr"] is None
    for name in "web", "next", "web.spz":
        for flags in [], ["--test-every=8"]:
            status, out, err = cli("eval", tmp_path / name, tiny_dataset, *flags)
            assert (status, out, "--test-every 1" in err) == (1, "", True)


def test_a_chain_of_runs_holds_out_what_none_of_them_saw(cli, third, trained, scores, tmp_path):
    same = trained("same", "--init", third)
    assert (numbers(same), same["held_out"], same["max_size"]) == ([0, 3, 6, 9], 4, 24)
    assert read(tmp_path / "same/config.json")["fingerprint"] == read(third / "config.json")["fingerprint"]
    assert numbers(trained("second", "--init", tmp_path / "same/splats.ply", "--test-every=2")) == [0, 6]
    assert len(read(tmp_path / "second/cameras.json")) == 8
    assert numbers(trained("last", "--init", tmp_path / "second", "--test-every=3")) == [0, 6]
    shutil.rmtree(tmp_path / "second")
    (tmp_path / "last/metrics.json").unlink()
    assert cli("train", "--out", tmp_path / "last", "--resume")[0] == 0
    assert numbers(read(tmp_path / "last/metrics.json")) == numbers(scores(tmp_path / "last")) == [0, 6]


def test_the_held_out_photos_stay_when_the_dataset_gains_one(tiny_dataset, trained, scores, tmp_path):
    fewer = shutil.copytree(tiny_dataset, tmp_path / "fewer")
    (fewer / "images/view_008.png").unlink()
    assert numbers(trained("first", fewer, "--skip-missing", "--test-every=4")) == [0, 4]
    assert numbers(scores(tmp_path / "first", tiny_dataset)) == [0, 4]


@pytest.mark.parametrize("name", ["scene.ply", "scene.compressed.ply", "scene.spz", "scene.sog"])
def test_an_export_knows_its_split(cli, third, tiny_dataset, scores, tmp_path, name):
    assert cli("export", third, tmp_path / name)[0] == 0
    found = scores(tmp_path / name, tiny_dataset)
    assert (numbers(found), found["held_out"]) == ([0, 3, 6, 9], 4)
    assert b"view_00" not in (tmp_path / name).read_bytes()


def test_only_a_run_s_own_files_take_its_defaults(cli, third, tiny_run, scores, tmp_path):
    run = shutil.copytree(third, tmp_path / "run")
    cli("export", run, run / "own.spz")
    assert scores(run / "own.spz")["max_size"] == 24
    shutil.copy(tiny_run / "splats.ply", run / "splats.ply")
    assert "Give the DATASET" in cli("eval", run)[2]


def test_nothing_is_called_held_out_after_a_file_of_unknown_origin(
    cli, third, tiny_dataset, scores, tmp_path
):
    file = unmarked(third, tmp_path / "other.ply")
    evaluated = cli("eval", file, tiny_dataset)
    continued = cli("train", tiny_dataset, "--init", file, "--out", tmp_path / "run", *QUICK)
    for status, out, _ in evaluated, continued, cli("eval", tmp_path / "run"):
        assert (status, "PSNR" in out) == (0, True)
        assert "held out" not in out.replace(str(tmp_path), "").lower().replace("-", " ")
    assert scores(file, tiny_dataset)["held_out"] == read(tmp_path / "run/metrics.json")["held_out"] == 0
    assert "may have been trained on" in cli("compare", tmp_path / "run")[1]


def test_a_chain_of_an_older_release_is_followed_while_it_is_there(cli, third, tiny_run, scores, tmp_path):
    first = as_of_an_older_release(shutil.copytree(third, tmp_path / "first"))
    second = as_of_an_older_release(shutil.copytree(tiny_run, tmp_path / "second"), init=str(first))
    os.utime(first / "splats.ply", (0, 0))
    found = scores(second)
    assert (numbers(found), found["held_out"]) == ([0], 1)
    assert "may have been trained on" in cli("compare", second)[1]
    (first / "splats.ply").touch()  # as if another run had replaced it
    assert scores(second)["held_out"] == 0


def test_a_run_stands_for_its_dataset(third, trained, tmp_path):
    assert numbers(trained("again", third)) == [0, 3, 6, 9]
    ours, theirs = read(tmp_path / "again/config.json"), read(third / "config.json")
    assert all(ours[key] == theirs[key] for key in ("dataset", "masks", "max_size", "fingerprint"))


@pytest.mark.parametrize(("key", "advice"), [("dataset", "as DATASET"), ("masks", "as --masks")])
def test_what_has_moved_is_asked_for(cli, third, tmp_path, key, advice):
    run = shutil.copytree(third, tmp_path / "run")
    (run / "config.json").write_text(json.dumps(read(run / "config.json") | {key: str(tmp_path / "gone")}))
    for words in ["eval", run], ["train", "--init", run, "--out", tmp_path / "next"]:
        status, _, err = cli(*words)
        assert (status, advice in err) == (1, True)


def test_compare_scores_a_file_like_the_run_beside_it(cli, third, tmp_path):
    file = unmarked(third, tmp_path / "mine.ply")
    for seed in "ab":
        (tmp_path / f"{seed}").mkdir()
        (tmp_path / f"{seed}/loop.json").write_text(cli("eval", file, third, "--json")[1])
    status, out, _ = cli("compare", file, third, *tmp_path.glob("*/loop.json"))
    psnr = f"{read(third / 'metrics.json')['psnr']:.2f}"
    rows = [(words[0], *words[2:4]) for words in map(str.split, out.splitlines()[1:4])]
    assert (status, rows) == (0, [("mine", "1", psnr), ("score", "1", psnr), ("loop", "2", psnr)])
    assert "may have been trained on in 3 runs" in out
    assert "Not comparable" not in out
    assert "eval SPLATS DATASET --json" in cli("compare", file)[2]
