import shlex
from pathlib import Path

import pytest

from splat_densify.suggesting import command, unused


def test_a_suggested_name_steps_past_files_folders_and_broken_links(tmp_path):
    assert unused(tmp_path / "v1.2", ".html") == tmp_path / "v1.2.html"
    (tmp_path / "v1.2.html").touch()
    (tmp_path / "v1.2-2.html").mkdir()
    (tmp_path / "v1.2-3.html").symlink_to("gone")
    assert unused(tmp_path / "v1.2", ".html") == tmp_path / "v1.2-4.html"


def test_no_path_becomes_a_flag_or_shell_code():
    words = shlex.split(command("view", Path("-my run; $HOME"), "--port", 0))
    assert words[-4:] == ["view", "./-my run; $HOME", "--port", "0"]


def test_prepare_suggests_a_run_that_does_not_exist_yet(cli, tmp_path, monkeypatch):
    pytest.importorskip("pycolmap")
    monkeypatch.setattr("splat_densify.data.prepare.pipeline.prepare", lambda *_, **__: None)
    monkeypatch.setattr("splat_densify.cli.prepare._summarise", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    Path("out/scene").mkdir(parents=True)
    assert cli("prepare", "photos", "--out", "scene")[1].endswith(" train scene --out out/scene-2\n")
