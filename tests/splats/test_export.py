import gzip
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.spatial import KDTree

from splat_densify.data.splats.export import ENCODERS, export_splats, export_with
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.horizon import within_horizon
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.ply import read_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.data.splats.spz import encode_spz
from splat_densify.errors import InputError
from tests.splats.decoders import READERS
from tests.splats.splat_samples import (
    assert_decodes_to,
    assert_same,
    random_splats,
    splat_transform,
    splat_transform_axes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ENDINGS = list(READERS)


@pytest.fixture(params=["by the description", "by us", "splat-transform"])
def decode(request, monkeypatch):
    if request.param == "by us":
        return read_splats
    if request.param == "by the description":
        return lambda path: READERS[path.name.removeprefix("out")](path)
    monkeypatch.setitem(ENCODERS, ".spz", partial(encode_spz, axes=splat_transform_axes()))
    return lambda path: read_ply(splat_transform(path, path.with_name("decoded.ply")))


@pytest.mark.parametrize(("count", "degree"), [(1, 0), (256, 1), (257, 2), (1500, 3)])
@pytest.mark.parametrize("ending", ENDINGS)
def test_decodes_to_within_half_a_step(tmp_path, decode, ending, count, degree):
    splats, path = random_splats(count, degree), tmp_path / f"out{ending}"
    splats.quats[:1], splats.opacity_logits[:1] = [-1e-3, 0, 0, 0], np.inf
    splats.shN[1::3, :2] = 0
    if ending != ".splat" and degree:
        splats.background = 255, 255, 255  # The comment must not upset other readers.
    exported = export_splats(path, splats.with_sh_degree(3))  # padded, as a PLY holds it
    assert (exported.written, exported.size, exported.dropped) == (count, path.stat().st_size, {})
    assert bool(exported.notes) == (ending == ".splat" and degree > 0)
    assert_decodes_to(decode(path), splats, ending)


@pytest.mark.parametrize("ending", ENDINGS)
def test_dropped_rows_are_counted_and_harm_no_others(tmp_path, ending):
    splats, path = random_splats(20), tmp_path / f"out{ending}"
    splats.opacity_logits[:3], splats.means[3, 0], splats.quats[4] = [np.nan, -np.inf, -6], np.inf, 0
    exported = export_splats(path, splats)
    assert exported.written == 15
    assert exported.dropped == {"not finite or without a rotation": 3, "too faint to be drawn": 2}
    assert_decodes_to(READERS[ending](path), splats.select(np.arange(5, 20)), ending)


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_is_out_of_range_is_clipped_and_named(tmp_path, ending):
    splats, path = random_splats(20, degree=4), tmp_path / f"out{ending}"
    splats.log_scales[:2, 0], splats.sh0[:3], splats.shN[:4] = [1e30, -200], 50, -9
    notes = " ".join(export_splats(path, splats).notes)
    assert "scale of 2 " in notes and "degree 4 is cut" in notes
    assert ("colour of 3 " in notes) == (ending != ".compressed.ply")
    assert ("harmonics of 4 " in notes) == (ending != ".splat")
    decoded = READERS[ending](path)
    assert decoded.drawable().all()
    assert (decoded.sh0.min(axis=2) > 1.75).sum() == 3


@pytest.mark.parametrize("size", [1e-3, 1, 1e5])
def test_spz_fits_its_fixed_point_to_the_scene_whatever_its_strays(tmp_path, size):
    splats = random_splats(100)
    splats.means *= size
    splats.means[0, 0], splats.means[1, 0] = 1e12, -20 * size
    exported = export_splats(tmp_path / "out.spz", splats)
    assert exported.dropped == ({"too far out for 24-bit positions": 1} if size == 1e5 else {})
    decoded = READERS[".spz"](tmp_path / "out.spz")
    assert KDTree(decoded.means).query(splats.means[1:])[0].max() < 2e-4 * size


@pytest.mark.parametrize("ending", [".sog", *ENDINGS])
def test_far_strays_look_the_same_and_leave_viewers_a_box_that_they_can_sort_in(tmp_path, ending):
    splats, path = random_splats(200, degree=0), tmp_path / f"out{ending}"
    splats.means -= np.median(splats.means, axis=0)
    splats.means[:2], splats.log_scales[:2] = [[0, 1e3, 0], [0, 1e9, 0]], np.log([[10], [2e7]])
    assert "Moved 2 far" in export_splats(path, splats).notes[0]
    decoded = read_splats(path)
    strays = decoded.select(np.argsort(decoded.means[:, 1])[-2:])
    assert len(decoded) == 200 and 50 < np.abs(decoded.means).max() < 300
    np.testing.assert_allclose(strays.means / strays.means[:, 1:2], [[0, 1, 0]] * 2, atol=0.003)
    np.testing.assert_allclose(np.exp(strays.log_scales[:, 0]) / strays.means[:, 1], [0.01, 0.02], rtol=0.06)


def test_scenery_stays_where_it_is_if_the_cameras_stood_far_from_a_small_subject(tmp_path):
    splats = replace(random_splats(200, degree=0), viewpoint=(0, 0, -40, 0, 0, 0, 0.8, 0, -1, 0))
    splats.means[0] = 0, 0, 1000
    assert export_splats(tmp_path / "out.spz", splats).notes == ()


def ten_strays(splats):
    factors = np.geomspace(30, 1e9, 10)[:, None]
    splats.means[:10] *= factors
    splats.log_scales[:10] += np.log(factors)
    return 10


def a_far_island(splats):
    splats.means[:384] += 5000  # It ends in the middle of a chunk.
    return 0


def a_stray_colour(splats):
    splats.sh0[::500] = 300
    return 0


@pytest.mark.parametrize("spoil", [ten_strays, a_far_island, a_stray_colour])
def test_strays_cost_the_others_in_a_compressed_ply_no_precision(tmp_path, decode, spoil):
    splats, path = random_splats(3072, degree=1), tmp_path / "out.compressed.ply"
    strays = spoil(splats)
    exported = export_splats(path, splats)
    splats = within_horizon(splats, np.arange(3072), moves := Losses())
    assert (exported.written, exported.notes, len(read_splats(path))) == (3072, moves.notes, 3072)
    decoded = decode(path)
    decoded = decoded.select(decoded.opacity_logits > -6)  # Other readers keep the invisible fillers.
    errors, nearest = KDTree(decoded.means).query(splats.means)
    assert len(decoded) == 3072 and path.stat().st_size < 25 * (3072 + (strays + 4) * 256)
    assert (errors[:strays] < 0.02 * np.linalg.norm(splats.means[:strays], axis=1)).all()
    assert_decodes_to(decoded.select(nearest[strays:]), splats.select(slice(strays, None)), ".compressed.ply")


@pytest.mark.parametrize("axes", ["rub", "rdf"])
def test_an_spz_in_either_axes_reads_back_whatever_the_reader_is_told(tmp_path, axes):
    splats, path = random_splats(50), tmp_path / "out.spz"
    export_with(partial(encode_spz, axes=axes), path, splats)
    assert_decodes_to(read_splats(path), splats, ".spz")
    assert_decodes_to(read_splats(path, "rub"), splats, ".spz")
    stored = np.frombuffer(gzip.decompress(path.read_bytes()), "i1", 450, 16).reshape(50, 3, 3)[..., 2]
    np.testing.assert_array_equal(
        stored < 0, read_splats(path).means * ([1, -1, -1] if axes == "rub" else 1) < 0
    )


@pytest.mark.parametrize("ending", [".compressed.ply", ".spz"])
def test_zero_harmonics_gain_no_bias(tmp_path, ending):
    splats, path = random_splats(100), tmp_path / f"out{ending}"
    splats.shN[:, :-1] = 0
    export_splats(path, splats)
    assert np.abs(READERS[ending](path).shN[:, :-1].mean(axis=0)).max() < 1e-6


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_offset_is_recorded_or_reported(tmp_path, ending):
    path = tmp_path / f"out{ending}"
    notes = export_splats(
        path, random_splats(3, degree=0, offset=(4500000.25, 0, -7)), keep_location=True
    ).notes
    if ending == ".compressed.ply":
        assert b"comment splat-densify offset 4500000.25 0.0 -7.0\n" in path.read_bytes()
    else:
        assert "(4500000.25, 0.0, -7.0)" in notes[0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_is_overwritten_unasked_or_by_a_failure(tmp_path, ending):
    path, faint = tmp_path / "new folder" / f"OUT{ending.upper()}", random_splats(4)
    export_splats(path, random_splats(3))
    first = path.read_bytes()
    faint.opacity_logits[:] = -20
    with pytest.raises(InputError, match="--overwrite"):
        export_splats(path, random_splats(5))
    with pytest.raises(InputError, match=r"No Gaussian .* 4 too faint"):
        export_splats(path, faint, overwrite=True)
    with pytest.raises(InputError, match="holds none"):
        export_splats(path, random_splats(0), overwrite=True)
    assert path.read_bytes() == first
    export_splats(path, random_splats(5), overwrite=True)
    assert len(READERS[ending](path)) == 5
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_antialiased_mark_is_kept_or_its_loss_is_reported(tmp_path, ending, marked):
    splats, path = replace(random_splats(3, degree=0), antialiased=marked), tmp_path / f"out{ending}"
    notes = " ".join(export_splats(path, splats).notes)
    assert READERS[ending](path).antialiased == (marked and ending != ".splat")
    assert ("anti-aliased" in notes) == (marked and ending == ".splat")


@pytest.mark.parametrize("ending", [".ply", ".sog", *ENDINGS])
def test_the_marks_come_back_or_their_loss_is_reported(tmp_path, ending):
    marks = {"background": (255, 128, 0), "antialiased": True, "first_view": (0, -1, -4.5, 0, 0.25, 0, 0.8)}
    marks["split"] = "0a1b2c gICA=="
    splats, path = (
        replace(random_splats(3, 0, offset=(4500000.25, 0, -7)), **marks),
        tmp_path / f"out{ending}",
    )
    notes, again = " ".join(export_splats(path, splats, keep_location=True).notes), read_splats(path)
    if ending == ".splat":
        assert "background, (255, 128, 0)" in notes and again.background == (0, 0, 0)
    else:
        assert {name: getattr(again, name) for name in marks} == marks
        assert again.offset.tolist() == [4500000.25, 0, -7]


def test_comments_leave_a_plys_count_in_the_third_line_where_the_original_viewer_reads_it(tmp_path):
    export_splats(tmp_path / "out.ply", replace(random_splats(5), background=(1, 2, 3)))
    assert (tmp_path / "out.ply").read_bytes().split(b"\n")[2] == b"element vertex 5"


def test_a_ply_is_exact(tmp_path):
    splats = random_splats(5)
    assert export_splats(tmp_path / "out.ply", splats).notes == ()
    assert_same(read_splats(tmp_path / "out.ply"), splats)


@pytest.mark.parametrize("ending", [".ply", *ENDINGS])
def test_the_size_of_a_block_changes_nothing(tmp_path, monkeypatch, ending):
    splats, whole, pieces = random_splats(1100), tmp_path / f"a{ending}", tmp_path / f"b{ending}"
    splats.log_scales[::100] = -30
    notes = export_splats(whole, splats).notes
    expected = read_splats(whole)
    monkeypatch.setattr("splat_densify.data.splats.arrays._BLOCK", 256)
    assert export_splats(pieces, splats).notes == notes
    assert_same(read_splats(pieces), expected)


@pytest.mark.parametrize("ending", [".sog", *ENDINGS])
def test_the_faintest_gaussians_survive_a_second_export(tmp_path, ending):
    splats = random_splats(4)
    splats.opacity_logits[:] = -5.5
    export_splats(tmp_path / f"a{ending}", splats)
    assert export_splats(tmp_path / f"b{ending}", read_splats(tmp_path / f"a{ending}")).written == 4


@pytest.mark.parametrize("axis", np.eye(3))
def test_the_zeros_of_a_compressed_ply_err_where_no_camera_looked(tmp_path, axis):
    random, splats = np.random.default_rng(0), random_splats(2000)
    directions = axis + random.normal(0, 0.3, (30, 3))
    seen = higher_basis(directions / np.linalg.norm(directions, axis=1, keepdims=True), 3)
    splats.shN[:] = seen.T @ random.normal(0, 0.05, (2000, 30, 3))
    splats.shN[np.abs(splats.shN) < np.quantile(np.abs(splats.shN), 0.8)] = 0
    export_splats(tmp_path / "out.compressed.ply", splats)
    decoded = read_splats(tmp_path / "out.compressed.ply")
    errors = decoded.shN[KDTree(decoded.means).query(splats.means)[1]] - splats.shN
    with_random_signs = np.mean((seen @ (errors * random.choice([-1, 1], errors.shape))) ** 2)
    assert np.mean((seen @ errors) ** 2) < 0.5 * with_random_signs


@pytest.mark.parametrize("ending", [".ply", ".compressed.ply", ".spz", ".sog"])
def test_a_viewpoint_comes_back_and_does_not_mean_levelled(tmp_path, ending):
    viewpoint = 1.5, -1, -4, 0, 0.25, 0, 0.8, 0.6, 0, 0.8
    export_splats(tmp_path / f"out{ending}", replace(random_splats(3), viewpoint=viewpoint))
    again = read_splats(tmp_path / f"out{ending}")
    assert again.viewpoint == viewpoint and not again.levelled


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 0, 0), (0, 2, 0), (0, 1e200, 0), (0, 1)])
def test_a_viewpoint_without_a_way_up_is_refused(tmp_path, up):
    export_splats(tmp_path / "out.ply", replace(random_splats(3), viewpoint=(0, 0, -4, 0, 0, 0, 0.8, *up)))
    with pytest.raises(InputError, match="damaged comment 'splat-densify viewpoint'"):
        read_splats(tmp_path / "out.ply")
