"""No run replaces what the user has made or edited, and `--overwrite` only with a result."""

import json
import shutil
from pathlib import Path

import pytest

from splat_densify.errors import InputError
from splat_densify.train.run import folder as folder_module
from splat_densify.train.run import loop
from tests.train.runs import resume, run, run_until

SHORT = {"steps": 4, "stereo": "off"}


@pytest.fixture(scope="module")
def original(tiny, tmp_path_factory):
    return run(tiny, tmp_path_factory.mktemp("original"), refine_poses=True, **SHORT)[-1].out


@pytest.fixture
def old(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def contents(folder, without="replacement.partial"):
    files = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {str(name): (folder / name).read_bytes() for name in files if name.parts[0] != without}


def steps(folder):
    return [json.loads((folder / name).read_text())["steps"] for name in ("config.json", "metrics.json")]


def test_resuming_a_finished_run_keeps_edits_and_writes_what_is_missing(cli, tiny, old):
    whole = contents(old)
    for name in "splats.ply", "cameras.json", "log.jsonl", "report.html", "refined-model/images.bin":
        (old / name).write_text("edited")
    for name in "config.json", "metrics.json":
        (old / name).write_text(json.dumps(json.loads((old / name).read_text()) | {"note": "mine"}))
    edited = contents(old)
    assert cli("train", tiny, "--out", old, "--resume", "--device=cpu")[0] == 0
    assert contents(old) == edited
    (old / "splats.ply").unlink()
    shutil.rmtree(old / "refined-model")
    resume(tiny, old)
    assert all(contents(old)[name] == whole[name] for name in ("splats.ply", "refined-model/images.bin"))


def test_a_model_in_the_way_is_refused_at_the_start(tiny, original, tmp_path):
    shutil.copytree(original / "refined-model", tmp_path / "refined-model")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="refined-model"):
        run(tiny, tmp_path, refine_poses=True, seed=1, **SHORT)
    assert contents(tmp_path) == before


def test_what_appears_during_a_run_is_kept_beside_the_result(tiny, original, tmp_path):
    run_until(2, tiny, tmp_path, refine_poses=True, **SHORT)
    (tmp_path / "refined-model").mkdir()
    for name in "splats.ply", "refined-model/images.bin":
        (tmp_path / name).write_text("mine")
    resume(tiny, tmp_path)
    found = contents(tmp_path)
    assert found["splats-earlier.ply"] == found["refined-model-earlier/images.bin"] == b"mine"
    assert all(found[name] == contents(original)[name] for name in ("splats.ply", "refined-model/images.bin"))


def test_the_old_run_stays_until_its_replacement_has_finished(tiny, old):
    before = contents(old)
    (old / "splats.ply").chmod(0o600)
    run_until(2, tiny, old, overwrite=True, steps=9)
    run_until(3, tiny, old, overwrite=True, steps=6, save_every=2)
    assert contents(old) == before
    started, *_, finished = resume(tiny, old)
    assert (started.step, finished.out, steps(old)) == (2, old, [6, 6])
    assert not (old / "refined-model").exists()
    assert not (old / "replacement.partial").exists()
    assert (old / "splats.ply").stat().st_mode & 0o777 == 0o600


def test_a_run_that_fails_replaces_nothing(cli, tiny, old, monkeypatch):
    before = contents(old)
    monkeypatch.setattr(loop, "FEWEST_JUDGED_STEPS", 1)
    monkeypatch.setattr(loop, "LEAST_FIT_DB", 99)
    status, _, err = cli("train", tiny, "--out", old, "--overwrite", "--steps=2", "--device=cpu")
    assert (status, f"The earlier run in {old} is kept" in err) == (3, True)
    assert contents(old) == before
    assert (old / "replacement.partial/report.html").exists()


@pytest.mark.parametrize("name", ["splats.ply", "images.bin", "checkpoint.pt"])
def test_resuming_completes_a_replacement_that_was_cut_short(tiny, old, tmp_path, monkeypatch, name):
    def cut_short(source, target, **how):
        if target.name == name:
            raise KeyboardInterrupt
        Path.replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder_module, "put_in_place", cut_short)
        run(tiny, old, overwrite=True, refine_poses=True, steps=2)
    resume(tiny, old)
    run(tiny, tmp_path / "fresh", refine_poses=True, steps=2)
    assert contents(old, without=None).keys() == contents(tmp_path / "fresh").keys()
    assert (steps(old), contents(old)["splats.ply"]) == ([2, 2], contents(tmp_path / "fresh")["splats.ply"])


def test_a_model_that_the_start_names_is_not_erased(tiny, old, tmp_path):
    run(tiny, tmp_path / "start", model=old / "refined-model", steps=1, stereo="off", strategy="none")
    with pytest.raises(InputError, match="would erase --model"):
        run(tiny, old, init=tmp_path / "start", overwrite=True)
