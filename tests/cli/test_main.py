import errno
import io
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from splat_densify import __version__
from splat_densify.cli import console, doctor
from splat_densify.cli.main import COMMANDS


def test_the_overview_lists_every_command(cli):
    status, out, _ = cli()
    assert status == 0
    assert all(f"\n  {name} " in out for name in COMMANDS)
    assert cli("--version")[1] == f"splat-densify {__version__}\n"


def test_common_flags_come_first(cli):
    _, out, _ = cli("train", "--help")
    places = [out.index(flag) for flag in ("--out", "--steps", "--budget", "--max-size", "--aggregator")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["trian"], "Did you mean 'train'?"),
        (["train", "here"], "--out"),
        (["train", "here", "--out=there", "--strategy=best"], "gsplat-mcmc"),
    ],
)
def test_misuse_has_status_2_and_a_hint(cli, arguments, hint):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert hint in err


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left", "a.ply"), 1, "error: a.ply: No space left\n"),
        (MemoryError(), 1, "error: out of memory. Lower --max-size or --budget.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_failures_of_the_machine_are_one_line(cli, monkeypatch, error, status, message):
    def fail():
        raise error

    monkeypatch.setattr(doctor, "run", fail)
    assert cli("doctor") == (status, "", message)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_that_is_lost_on_a_full_disk_is_an_error(cli, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        status, _, err = cli("--version")
    assert status == 1
    assert "stdout cannot be written: No space left" in err


def test_a_name_cannot_steer_the_terminal(cli):
    status, _, err = cli("view", "\x1b[2J[red]\x9b\r\udcff.ply")
    assert status == 1
    assert "[2J[red]" in err
    assert err.rstrip("\n").isprintable()


def test_a_narrow_encoding_does_not_crash(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), encoding="ascii"))
    console.say("庭")
    assert raw.getvalue().strip() == rb"\u5ead"


def test_other_ranks_are_silent_unless_they_fail_alone(cli, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr("time.sleep", (naps := []).append)
    assert cli("--version") == (0, "", "")
    assert not naps
    status, out, err = cli("view", "absent.ply")
    assert (status, out, len(naps)) == (1, "", 1)
    assert err.startswith("error on rank 1: ")


def test_the_suggested_program_runs_without_an_active_environment(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert __version__ in subprocess.check_output([*shlex.split(console.program()), "--version"], text=True)


@pytest.mark.parametrize(
    "entry", [["-m", "splat_densify", "train"], [Path(__file__).parents[2] / "scripts/train.py"]]
)
def test_the_other_entries_pass_on_the_status(entry):
    result = subprocess.run(
        [sys.executable, *entry, "here", "--out=there", "--budget=0"], capture_output=True
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.startswith(b"error: --budget is 0")


def test_sizes_and_durations_round_up_into_the_next_unit():
    assert [console.file_size(size) for size in (812, 999_960, 3.44e9)] == ["812 B", "1.0 MB", "3.4 GB"]
    assert [console.duration(time) for time in (42, 59.7, 7800)] == ["42 s", "1 min 00 s", "2 h 10 min"]
