"""`compare`, on copies of one real run's files with other figures in them."""

import csv
import json
from itertools import count

import pytest


@pytest.fixture
def make(tiny_run, tmp_path):
    numbers = count()
    files = {name: json.loads((tiny_run / name).read_text()) for name in ("config.json", "metrics.json")}
    files["metrics.json"] |= {"gaussians": 1000, "psnr": 20.0}

    def run(scene="garden", **changes):
        folder = tmp_path / f"run{next(numbers):02}"
        folder.mkdir()
        changes = {"dataset": f"/data/{scene}", "fingerprint": scene, **changes}
        for name, table in files.items():
            own = {key: value for key, value in changes.items() if key in table or key == "lpips"}
            (folder / name).write_text(json.dumps(table | own))
        return folder

    return run


@pytest.fixture
def table(cli, tmp_path):
    def rows(*flags):
        status, out, _ = cli("compare", tmp_path, "--format=csv", *flags)
        assert status == 0
        return list(csv.DictReader(out.splitlines()))

    return rows


def test_a_real_run_shows_its_own_figures(cli, tiny_run):
    metrics = json.loads((tiny_run / "metrics.json").read_text())
    status, out, err = cli("compare", tiny_run, tiny_run / "metrics.json")
    header, row = (line.split() for line in out.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert (status, err, cells["method"], cells["runs"]) == (0, "", "score", "1")
    assert (cells["PSNR"], cells["MB"]) == (f"{metrics['psnr']:.2f}", f"{metrics['ply_bytes'] / 1e6:.2f}")


def test_each_scene_counts_once_whatever_its_seeds_and_sizes(make, table):
    for strategy, lead in ("score", 1), ("gsplat-mcmc", 0):
        for seed, psnr in enumerate([19, 20, 21]):
            make(strategy=strategy, seed=seed, psnr=psnr + lead, lpips=0.25)
        for seed, psnr in enumerate([28, 32]):
            make("fern", strategy=strategy, seed=seed, psnr=psnr + lead, lpips=0.75, budget=9, steps=7)
    rows = table()
    assert [(r["method"], r["runs"], r["psnr"], r["lpips"], r["remarks"]) for r in rows] == [
        ("score", "5", "26.0", "0.5", ""),
        ("gsplat-mcmc", "5", "25.0", "0.5", ""),
    ]
    assert float(rows[0]["psnr_std"]) == pytest.approx(((1 + 8) / 2) ** 0.5)
    by_scene = [(row["scenes"], row["psnr"]) for row in table("--by-scene")]
    assert by_scene == [("garden", "21.0"), ("garden", "20.0"), ("fern", "31.0"), ("fern", "30.0")]


def test_rows_are_named_by_what_differs(make, table):
    make(tuning={"drift": 2.5})
    make(tuning={"drift": 9.0}, optimizer="adam")
    make(tuning={"drift": 2.5}, split="classic")
    make(tuning={"drift": 0.0})
    names = ["score drift=2.5", "score optimizer=adam", "score split=classic", "score drift=0"]
    assert [row["method"] for row in table()] == names


def test_a_scene_is_known_by_its_contents_and_named_by_its_path(make, table):
    make(dataset="/a/garden/colmap", fingerprint="1")
    make(dataset="D:\\copy", fingerprint="1", seed=1)
    make(dataset="/a/fern/dataset", fingerprint="2")
    make(dataset="/a/toy", fingerprint="3")
    make(dataset="/b/toy", fingerprint="4")
    assert [(r["scenes"], r["runs"]) for r in table("--by-scene")] == [
        ("garden/colmap", "2"),
        ("fern/dataset", "1"),
        ("a/toy", "1"),
        ("b/toy", "1"),
    ]


@pytest.mark.parametrize(
    ("change", "remark"),
    [
        ({"gaussians": 1040}, None),
        ({"importance": "subject", "fingerprint": "with those masks"}, None),
        ({"gaussians": 1200}, "1,000 to 1,200 Gaussians"),
        ({"steps": 7000}, "steps (120, 7,000)"),
        ({"max_size": 200}, "sizes (48, 200 px)"),
        ({"photos": {"other.png": {}}}, "different photos"),
        ({"masks": "masks"}, "--masks"),
        ({"fingerprint": "changed"}, "changed between the runs"),
        ({"init": "earlier"}, "trained model"),
        ({"scene": "fern"}, "has no run of"),
        ({"device": "cuda:0"}, "1 x cpu, 1 x cuda"),
        ({"compile_seconds": None}, "include compiling"),
        ({"lpips": 0.2}, "No LPIPS for 1 run"),
        ({"psnr": None}, "No PSNR for 1 run"),
        ({"strategy": "score"}, "same scene and seed"),
    ],
)
def test_what_is_not_comparable_is_flagged(cli, make, table, tmp_path, change, remark):
    make()
    make(**{"strategy": "gsplat-mcmc", **change})
    said = " ".join(row["remarks"] for row in table())
    assert remark in said if remark else not said.strip()
    assert not remark or remark in cli("compare", tmp_path)[1]


def test_the_corrected_psnr_shows_where_a_run_has_learned_the_exposure(cli, make, table, tmp_path):
    make(psnr_corrected=22.25)
    assert "corrected" not in cli("compare", tmp_path)[1].replace(str(tmp_path), "")
    make(exposure=True, psnr=19.0, psnr_corrected=24.5)
    header, first, second, _, remark = cli("compare", tmp_path)[1].splitlines()
    assert "PSNR  corrected" in header
    assert ("22.25" in first, "24.50" in second, "Judge by the corrected PSNR" in remark) == (True,) * 3
    assert [row["psnr_corrected"] for row in table()] == ["22.25", "24.5"]


def test_names_stay_text(cli, make, table, tmp_path):
    make("=a|<b>_*c_d\n")
    assert table()[0]["scenes"] == "'=a|<b>_*c_d\\n"
    lines = cli("compare", tmp_path, "--format=markdown")[1].splitlines()
    assert len(lines) == 3
    assert r"| =a\|&#60;b&#62;\_\*c_d\\n |" in lines[2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_an_editor_saved_again_give_the_same_table(make, table, encoding):
    run, before = make(), table()
    for file in run.iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()), indent=1), encoding, newline="\r\n")
    assert table() == before


def test_unfinished_and_damaged_runs_are_named(cli, make, tmp_path):
    finished, unfinished = make(), make()
    (unfinished / "metrics.json").rename(unfinished / "checkpoint.pt")
    status, _, err = cli("compare", tmp_path)
    assert (status, f"1 unfinished run: {unfinished}" in err) == (0, True)
    assert "--resume" in cli("compare", finished, unfinished)[2]
    assert "does not exist" in cli("compare", tmp_path / "absent")[2]
    for text, cause in ("{", "not valid JSON"), ("[]", "`gaussians` is missing"):
        (finished / "metrics.json").write_text(text)
        status, _, err = cli("compare", finished)
        assert (status, cause in err) == (1, True)
