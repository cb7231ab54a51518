import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify.data.splats import Splats
from splat_densify.data.splats.export import ENCODERS, export_splats, export_with
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.present.cameras import find_cameras
from splat_densify.present.sizing.fitting import Limit
from splat_densify.present.sizing.studio import Studio
from splat_densify.present.sizing.tuning import thinned, tuned
from tests.present.rigs import GREEN, RED, TILT, balls, facing, orbit, shifted
from tests.splats.splat_samples import random_splats

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def short_tuning(monkeypatch):
    monkeypatch.setattr("splat_densify.present.sizing.fitting._TRIAL_STEPS", 3)
    monkeypatch.setattr("splat_densify.present.sizing.fitting._LAST_STEPS", 30)


def test_what_is_hidden_goes_first_and_one_of_two_twins_stays():
    wall = balls([[1.5, 0, 0]] * 2, RED, radius=1)
    hidden, behind = balls([[1.5, 1, 0]], GREEN, radius=0.05), balls([[0, -20, 0]], GREEN, radius=2)
    speck = balls([[1.5, -2, 1]], GREEN, radius=0.05)
    splats = Splats.joined(5, [hidden, behind, wall, speck])
    kept = thinned(splats, Studio(splats, facing(np.eye(3)), CPU), 2)
    assert kept.means[0].tolist() == [1.5, 0, 0] and set(kept.means[:, 1]) <= {0, -2}


def test_worth_is_the_error_of_leaving_one_out():
    splats = balls([[1.5, 0, 0], [1.7, 1, 0], [0, 0, 1]], [RED, GREEN, RED / 3], radius=0.4)
    studio = Studio(splats, facing(np.eye(3)), CPU)
    whole, *lacking = (
        studio.draw(studio.tensors(splats.select(np.arange(3) != row)), 0).image for row in range(-1, 3)
    )
    errors = [float((image - whole).square().sum()) for image in lacking]
    np.testing.assert_allclose(studio.worth(splats, [0] * 200) / 200, errors, rtol=0.3)


def test_tuning_mends_the_pictures_and_keeps_zeros_and_marks():
    offset = np.array([4.5e6, 0, -7])
    whole = replace(random_splats(300, 1, offset=offset), background=(255, 255, 255), antialiased=True)
    whole.shN[::2] = 0
    studio, half = Studio(whole, shifted(orbit(TILT), offset), CPU), whole.select(np.arange(299))
    half.sh0 += 0.3
    mended = tuned(half, studio, 40)
    assert studio.likeness(mended) > studio.likeness(half) + 1
    assert not mended.shN[::2].any() and mended.antialiased and mended.background == whole.background
    assert np.abs(mended.means - half.means).max() < 1 and (mended.offset == offset).all()


@pytest.mark.parametrize("ending", ENCODERS)
def test_without_cameras_it_fills_the_limit_and_says_what_went(cli, tmp_path, ending):
    write_ply(tmp_path / "a.ply", random_splats(3000, degree=1))
    status, _, err = cli("export", tmp_path / "a.ply", out := tmp_path / f"out{ending}", "--max-mb=0.02")
    assert status == 0 and 18_000 < out.stat().st_size <= 20_000
    assert f"Dropped {3000 - len(read_splats(out)):,} of 3,000" in err and "give --dataset" in err


def test_harmonics_go_before_gaussians_when_nothing_can_be_tuned(tmp_path):
    limit = Limit(27_000, ".compressed.ply", ENCODERS[".compressed.ply"], [], CPU)
    assert export_with(limit, tmp_path / "out.ply", random_splats(1000)).written == 1000
    assert read_splats(tmp_path / "out.ply").sh_degree == 1


def test_what_fits_is_written_as_without_a_limit(cli, tiny_run, tmp_path):
    cli("export", tiny_run, tmp_path / "a.sog")
    assert "Kept" not in cli("export", tiny_run, tmp_path / "b.sog", "--max-mb=50")[2]
    assert (tmp_path / "a.sog").read_bytes() == (tmp_path / "b.sog").read_bytes()


@pytest.mark.parametrize("ending", [".sog", ".spz"])
def test_it_beats_keeping_the_largest_and_prints_its_cost(cli, tiny_run, tiny_dataset, tmp_path, ending):
    whole, plain, out = read_splats(tiny_run), tmp_path / f"plain{ending}", tmp_path / f"out{ending}"
    largest = np.argsort(np.logaddexp(0, -whole.opacity_logits) - whole.log_scales.sum(axis=1))
    size = export_splats(plain, whole.select(largest[: len(whole) // 4])).size
    status, _, err = cli("export", tiny_run, out, f"--max-mb={size / 1e6}")
    assert status == 0 and 0.9 * size < out.stat().st_size <= size
    ours, theirs = (json.loads(cli("eval", file, tiny_dataset, "--json")[1])["psnr"] for file in (out, plain))
    assert ours > theirs + 1
    likeness = Studio(whole, find_cameras(tiny_run, whole), CPU).likeness(read_splats(out))
    assert float(re.search(r"PSNR of (\S+) dB", err)[1]) == pytest.approx(likeness, abs=0.06)


@pytest.mark.slow
def test_a_page_fits_its_limit(cli, tiny_run, tmp_path):
    pytest.importorskip("viser")
    whole, out = tmp_path / "whole.html", tmp_path / "out.html"
    cli("export", tiny_run, whole, "--level")
    size = whole.stat().st_size - 10 * len(read_splats(tiny_run))
    status, _, err = cli("export", tiny_run, out, "--level", f"--max-mb={size / 1e6}")
    assert status == 0 and out.stat().st_size <= size and "at SH degree 0" in err
    assert "takes" in cli("export", tiny_run, tmp_path / "small.html", "--max-mb=0.1")[2]
