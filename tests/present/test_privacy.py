"""Pages are mailed, so they must not say who made them, in which folders, or where on Earth."""

import base64
import html
import math
import re
import shutil
from pathlib import Path

import pytest

from splat_densify.present.privacy import nearby, without_paths
from tests.train.runs import moved

SHIFT = 5_120_000, 7_340_000, 0


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "people" / "Ada Quill").mkdir(parents=True)
    for name, value in ("HOME", home), ("USERPROFILE", home), ("LOGNAME", "aquill"):
        monkeypatch.setenv(name, str(value))
    return home


def words_of(page):
    return html.unescape(re.sub(r'data:image[^"]*|<svg.*?</svg>|</?span>', "", page, flags=re.DOTALL))


def test_the_report_names_no_folder_user_or_place(cli, tiny_dataset, tmp_path, home, monkeypatch):
    monkeypatch.chdir(home)
    dataset = moved(tiny_dataset, tmp_path / "secret client" / "aquill" / "data", shift=SHIFT)
    shutil.copytree(dataset / "sparse/0", dataset / "sparse/1")  # A note names the model that is used.
    shutil.copytree(dataset / "images", masks := tmp_path / "secret masks" / "all")
    (recipe := tmp_path / "secret client" / "quick.toml").write_text("steps = 2")
    assert cli("train", dataset, "--out", "first", "--steps=2", "--budget=99")[0] == 0
    flags = "--masks", masks, "--recipe", recipe, "--init", home / "first", "--focus=auto"
    status, out, _ = cli("train", dataset, "--out", "runs/aquill-2", *flags)
    assert status == 0 and "secret client" in out
    text = words_of(Path("runs/aquill-2/report.html").read_text("utf-8"))
    assert not re.findall(rf"(?i)quill|secret|people|{tmp_path.parent.name}", text)
    numbers = [
        float(word.replace(",", "")) for word in re.findall(r"\b\d[\d,]*(?:\.\d+)?(?:e\+\d+)?\b", text)
    ]
    assert not [n for n in numbers for place in (*SHIFT[:2], math.hypot(*SHIFT)) if abs(n - place) < 1000]
    assert "Using data/sparse/" in text and "georeferenced" in text
    assert (
        "--init ../../first" in text and "--recipe PATH/TO/quick.toml" in text and "Fill in PATH/TO" in text
    )


def test_the_page_names_no_folder_or_user(cli, tiny_run, home):
    pytest.importorskip("viser")
    import zstandard

    shutil.copy(tiny_run / "splats.ply", home)
    assert cli("export", home / "splats.ply", home / "scene.html")[0] == 0
    page = (home / "scene.html").read_text("utf-8")
    packed = base64.b64decode(re.search('__VISER_EMBED_DATA__="(.*?)"', page)[1])
    scene = zstandard.decompress(packed[8:]).decode("latin-1")
    assert "<title>user</title>" in page and '["user"]' in scene
    assert not re.findall("Ada Quill|aquill|people", page + scene)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("It failed in /opt/tools/gsplat/build.py (see ~/logs/a.txt).", "It failed in build.py (see a.txt)."),
        (r"Using C:\Users\bob\scan and ../../bob/scan2.", "Using scan and scan2."),
        ("Skipped left/aquill_1.jpg at 1 / 2 of 1/4.", "Skipped left/user_1.jpg at 1 / 2 of 1/4."),
        ("/my disk/old house/sparse/0 is used", "old house/sparse/0 is used"),
    ],
)
def test_paths_are_cut_and_other_words_stay(home, text, public):
    assert without_paths(text, [Path("/my disk/old house")]) == public


def test_only_a_neighbour_is_named_by_its_way(home):
    assert nearby(home / "web.toml", home / "out/run") == Path("../../web.toml")
    assert nearby(home / "aquill/web.toml", home / "out/run") is None
    assert nearby(home.with_name("Bob") / "web.toml", home / "run") is None
    assert nearby(Path("/data/web.toml"), Path("/runs/one")) is None
