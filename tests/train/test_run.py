import errno
import json
import os
import resource
import shutil
import signal
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError
from splat_densify.train.evaluation import evaluate
from splat_densify.train.events import Finished, Interrupted, Progress, Saved, Started
from splat_densify.train.run import loop as run_module
from splat_densify.train.run import stopping, train
from splat_densify.train.settings import resolving as settings_module
from splat_densify.train.trainer import Trainer
from tests.train.runs import config_for, processes, resume, run, run_until, with_photos, write_masks


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    """The events of an undisturbed run."""
    return run(tiny, tmp_path_factory.mktemp("whole"), save_every=8)


@pytest.fixture
def half(tiny, tmp_path):
    """The folder of a run that died at step 11, with a checkpoint of step 10."""
    run_until(11, tiny, tmp_path / "half", save_every=5)
    return tmp_path / "half"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_same_result(events, whole):
    ours, theirs = events[-1], whole[-1]
    assert (ours.out / "splats.ply").read_bytes() == (theirs.out / "splats.ply").read_bytes()
    assert [(p.step, p.loss, p.psnr) for p in ours.history] == [
        (p.step, p.loss, p.psnr) for p in theirs.history
    ]
    assert np.array_equal(ours.added, theirs.added)
    assert np.array_equal(ours.previews[0].score, theirs.previews[0].score, equal_nan=True)


def test_a_run_tells_its_story(whole):
    started, finished = whole[0], whole[-1]
    assert (type(started), type(finished)) == (Started, Finished)
    assert "Chose --max-size 32" in " ".join(started.notes)
    assert [event.step for event in whole if isinstance(event, Saved)] == [8, 16, 20]
    assert finished.history == tuple(event for event in whole if isinstance(event, Progress))
    assert finished.history[-1].psnr == pytest.approx(finished.metrics["psnr"], abs=0.01)
    assert [preview.name for preview in finished.previews] == ["view_000.png", "view_008.png"]
    assert 0 <= np.nanmin(finished.previews[0].score) < np.nanmax(finished.previews[0].score) <= 1.001
    assert len(finished.added) > 100


def test_a_run_writes_what_it_reports(whole, dataset):
    out = whole[-1].out
    names = {"splats.ply", "metrics.json", "config.json", "log.jsonl", "checkpoint.pt", "cameras.json"}
    assert {path.name for path in contents(out)} == names
    metrics, config = (json.loads((out / name).read_text()) for name in ("metrics.json", "config.json"))
    assert metrics == whole[-1].metrics
    assert evaluate(read_ply(out / "splats.ply"), dataset).items() <= metrics.items()
    assert (metrics["steps"], metrics["peak_gaussians"]) == (20, 400)
    assert min(metrics[key] for key in ("train_seconds", "peak_memory_mb", "sh_nonzero")) > 0
    assert (config["max_size"], config["test_every"], config["tuning"]["refine_stop"]) == (32, 8, 0.7)
    lines = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == list(range(1, 21))


def test_with_nothing_held_out_there_are_no_scores(tiny, tmp_path):
    finished = run(tiny, tmp_path, test_every=0, steps=2)[-1]
    assert (finished.metrics["psnr"], finished.history[-1].psnr) == (None, None)
    assert finished.previews


def test_bad_input_leaves_no_folder_and_the_dataset_untouched(tiny, tmp_path):
    before = contents(tiny)
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tiny)
    for dataset, out, flags, message in [
        (tmp_path / "absent", tmp_path / "out", {}, "does not exist"),
        (tiny, tmp_path / "out", {"test_every": 1}, "holds out every photo"),
        (tiny, tmp_path / "out", {"resume": True}, "no run to resume"),
        (tiny, tiny, {}, "inside the dataset"),
        (tiny, tmp_path / "link" / "out", {}, "inside the dataset"),
        (tiny / "sparse" / "0", tiny / "images", {}, "inside the dataset"),
        (tiny, tmp_path / "file", {}, "Cannot use"),
    ]:
        with pytest.raises(InputError, match=message):
            run(dataset, out, **flags)
    assert not (tmp_path / "out").exists()
    assert contents(tiny) == before
    assert not list(tiny.rglob(".lock"))


def test_an_earlier_run_is_replaced_only_on_request_and_only_by_one_that_can_start(tiny, half, tmp_path):
    (half / "report.html").write_text("stale")
    (half / "notes.txt").write_text("mine")
    before = contents(half)
    with pytest.raises(InputError, match="already holds a run"):
        run(tiny, half)
    with pytest.raises(InputError, match="does not exist"):
        run(tmp_path / "absent", half, overwrite=True)
    assert contents(half) == before
    assert run(tiny, half, overwrite=True, steps=2)[-1].metrics["steps"] == 2
    assert not (half / "report.html").exists()
    assert (half / "notes.txt").read_text() == "mine"


def test_resuming_never_replaces_a_result_that_has_lost_its_checkpoint(tiny, tmp_path):
    (tmp_path / "splats.ply").write_text("precious")
    with pytest.raises(InputError, match="no checkpoint to resume"):
        resume(tiny, tmp_path)


def test_two_runs_cannot_share_a_folder(tiny, tmp_path):
    first = train(config_for(tiny, tmp_path))
    next(first)
    for flags in ({}, {"resume": True}, {"overwrite": True}):
        with pytest.raises(InputError, match="Another run"):
            run(tiny, tmp_path, **flags)
    assert isinstance(list(first)[-1], Finished)


def test_a_resumed_run_needs_no_flags_and_ignores_new_defaults(tiny, half, whole, monkeypatch):
    monkeypatch.delattr(settings_module, "tuning_for")
    monkeypatch.delattr(settings_module, "_score_options")
    events = resume(tiny, half)
    assert events[0].step == 10
    assert_same_result(events, whole)
    assert_same_result(resume(tiny, half), whole)  # a finished run is only scored again


def test_a_dataset_can_move_with_its_masks(tiny, tmp_path):
    here = shutil.copytree(tiny, tmp_path / "here")
    run_until(3, here, tmp_path / "out", masks=write_masks(here, here / "masks", slice(16)))
    finished = resume(here.rename(tmp_path / "there"), tmp_path / "out")[-1]
    assert finished.previews[0].valid.mean() == 0.5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_stops(tiny, tmp_path, whole, number, request):
    handler = signal.default_int_handler  # whatever the tests were started with, as by nohup
    request.addfinalizer(partial(signal.signal, number, signal.signal(number, handler)))
    for event in train(config_for(tiny, tmp_path)):
        if isinstance(event, Progress) and event.step == 6:
            signal.raise_signal(number)
            signal.raise_signal(number)  # as wrappers such as `timeout` do
    assert event == Interrupted(6, tmp_path / "checkpoint.pt", number)
    assert signal.getsignal(number) is handler
    assert_same_result(resume(tiny, tmp_path), whole)


def test_a_later_second_ctrl_c_does_not_wait(monkeypatch):
    monkeypatch.setattr(stopping, "_ECHO_SECONDS", -1)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with stopping.StopRequest():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, handler)


def test_a_hang_up_is_still_ignored_under_nohup(request):
    request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_IGN)))
    with stopping.StopRequest() as stop:
        signal.raise_signal(signal.SIGHUP)
    assert stop.signal == 0


def die_in_write(number, tiny, out):
    """Be killed when the `number`th file is written but not yet in its place."""
    left = iter(range(number - 1, -1, -1))
    os.fsync = lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL)
    run(tiny, out, save_every=7)


@pytest.mark.parametrize("number", [1, 7], ids=["first checkpoint", "later checkpoint"])
def test_a_killed_run_resumes_to_the_same_bytes(tiny, tmp_path, whole, number):
    process = processes().Process(target=die_in_write, args=(number, tiny, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(tmp_path.glob(".checkpoint.pt.*.partial"))
    assert_same_result(run(tiny, tmp_path, resume=True), whole)
    assert not list(tmp_path.glob(".*.partial"))


def test_without_save_every_checkpoints_follow_the_clock(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(run_module, "_SECONDS_BETWEEN_SAVES", -1)
    assert [event.step for event in run(tiny, tmp_path, steps=3) if isinstance(event, Saved)] == [1, 2, 3]


def test_a_full_disk_keeps_the_last_checkpoint(tiny, half, whole):
    before, limits = contents(half), resource.getrlimit(resource.RLIMIT_FSIZE)
    events = train(config_for(tiny, half, resume=True))
    next(events)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(InputError, match=f"checkpoint.pt: {os.strerror(errno.EFBIG)}.*--resume"):
            list(events)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(half) == before
    assert_same_result(resume(tiny, half), whole)


def test_a_non_finite_loss_keeps_the_last_checkpoint(tiny, half, whole, monkeypatch):
    before, loss = contents(half), Trainer.loss
    with monkeypatch.context() as patch, pytest.raises(InputError, match="step 11: the loss is not finite"):
        patch.setattr(Trainer, "loss", lambda *arguments: loss(*arguments) * torch.nan)
        resume(tiny, half)
    assert contents(half) == before
    assert_same_result(resume(tiny, half), whole)


def test_running_out_of_memory_is_explained(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match="Out of memory"):
        run(tiny, tmp_path)


def test_conflicting_flags_and_other_data_are_refused(tiny, half, tmp_path):
    before = contents(half)
    for flags, message in [
        ({"steps": 30, "seed": 2}, "--steps is 30, but the run has 20; --seed is 2"),
        ({"test_every": 4}, "--test-every is 4, but the run has 8"),
        ({"tuning": {"refine_stop": 0.5}}, "refine_stop is 0.5, but the run has 0.7"),
        ({"masks": write_masks(tiny, tmp_path / "masks", slice(16))}, "another dataset"),
    ]:
        with pytest.raises(InputError, match=message):
            resume(tiny, half, **flags)
    with pytest.raises(InputError, match="another dataset"):
        resume(with_photos(tiny, tmp_path / "darker", lambda pixels: pixels // 2), half)
    assert contents(half) == before


def test_a_typed_flag_conflicts_even_when_it_equals_the_default(tiny, tmp_path):
    run_until(1, tiny, tmp_path, seed=5)
    with pytest.raises(InputError, match="--seed is 0, but the run has 5"):
        resume(tiny, tmp_path, explicit=frozenset({"seed"}))


def test_damaged_foreign_and_newer_checkpoints_are_refused(tiny, half):
    path = half / "checkpoint.pt"
    good, saved = path.read_bytes(), torch.load(path, weights_only=True)
    at = good.index(saved["trainer"]["params"]["means"].numpy().tobytes())
    for data in (b"", good[: len(good) // 2], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
        path.write_bytes(data)
        with pytest.raises(InputError, match="damaged"):
            resume(tiny, half)
    for value, message in [
        (torch.zeros(3), "damaged"),
        ({"format": 1, "path": path}, "damaged"),
        (saved | {"trainer": {}}, "damaged"),
        (saved | {"trainer": saved["trainer"] | {"params": 3}}, "damaged.*params is of type int"),
        (saved | {"trainer": saved["trainer"] | {"parts": {}}}, "damaged: it lacks the entry"),
        (saved | {"journal": {"history": []}}, "damaged: it lacks the entry 'seconds'"),
        (saved | {"format": 99}, "has format 99.*Upgrade"),
    ]:
        torch.save(value, path)
        with pytest.raises(InputError, match=message):
            resume(tiny, half)


@pytest.mark.parametrize("where", ["build_densifier", "_load"])
@pytest.mark.parametrize(
    "error", [RuntimeError("CUDA error: unspecified launch failure"), ValueError("a bug")]
)
def test_a_failure_while_resuming_is_not_blamed_on_the_checkpoint(tiny, half, monkeypatch, where, error):
    monkeypatch.setattr(Trainer, where, Mock(side_effect=error))
    with pytest.raises(type(error)) as caught:
        resume(tiny, half)
    assert caught.value is error


def test_a_checkpoint_that_the_system_cannot_read_is_not_called_damaged(tiny, half, monkeypatch):
    monkeypatch.setattr(torch, "load", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
    with pytest.raises(InputError, match=r"^Cannot read the checkpoint .*: Input/output error\.$"):
        resume(tiny, half)
