import io
import json
import tracemalloc
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splat_densify.color import SH_C0
from splat_densify.data.splats.export import export_splats, export_with
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.ply import read_ply, write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.data.splats.sight import Sight
from splat_densify.data.splats.sog import encode_sog
from splat_densify.errors import InputError
from tests.splats.splat_samples import (
    LFS_POINTER,
    assert_decodes_to,
    assert_same,
    random_splats,
    splat_transform,
    splat_transform_series,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def matched(decoded, splats):
    assert len(decoded) == len(splats)
    return decoded.select(KDTree(decoded.means).query(splats.means)[1])


def covariances(splats):
    axes = Rotation.from_quat(np.roll(splats.quats, -1, 1)).as_matrix() * np.exp(splats.log_scales)[:, None]
    return axes @ axes.transpose(0, 2, 1)


def assert_alike(decoded, splats):
    """To half a step of each attribute."""
    decoded, norm = matched(decoded, splats), partial(np.linalg.norm, axis=(1, 2))
    np.testing.assert_allclose(decoded.means, splats.means, atol=0.005)
    assert (norm(covariances(decoded) - covariances(splats)) < 0.07 * norm(covariances(splats))).all()
    np.testing.assert_allclose(expit(decoded.opacity_logits), expit(splats.opacity_logits), atol=0.501 / 255)
    np.testing.assert_allclose(decoded.sh0, splats.sh0, atol=0.0126)
    np.testing.assert_allclose(decoded.shN, splats.shN, atol=0.008)


def with_few_harmonics(count, degree):
    """A palette can hold them all."""
    splats = random_splats(count, degree)
    splats.log_scales -= 1
    return replace(splats, shN=splats.shN[np.arange(count) % 7])


@pytest.mark.parametrize("reader", ["ours", "splat-transform"])
@pytest.mark.parametrize(("count", "degree"), [(1, 0), (1, 3), (70, 1), (257, 2), (1500, 3)])
def test_decodes_to_what_was_written(tmp_path, reader, count, degree):
    splats, path = with_few_harmonics(count, degree), tmp_path / "out.sog"
    if count == 1:
        splats.log_scales[:] = -4
    splats.quats[0], splats.opacity_logits[0], splats.background = [0, 0, 0, -1e-3], np.inf, (1, 2, 3)
    exported = export_splats(path, splats.with_sh_degree(3))
    assert (exported.written, exported.size, exported.notes) == (count, path.stat().st_size, ())
    assert_alike(read_splats(path if reader == "ours" else splat_transform(path, tmp_path / "a.ply")), splats)


@pytest.mark.parametrize(("version", "name"), [(2, "a.sog"), (2, "meta.json"), (3, "a.sog")])
def test_files_of_splat_transform_read_as_it_reads_them(tmp_path, version, name):
    flags = [f"--sog-version={version}"] if splat_transform_series() >= 3 else []
    write_ply(tmp_path / "a.ply", splats := random_splats(300))
    theirs = splat_transform(tmp_path / "a.ply", tmp_path / name, "--gpu=cpu", *flags)
    expected, ours = read_ply(splat_transform(theirs, tmp_path / "b.ply")), read_splats(theirs)
    exact = dict.fromkeys(("means", "log_scales", "sh0", "shN"), 1e-5)
    assert_decodes_to(ours, expected, ".spz", **exact)
    np.testing.assert_allclose(matched(ours, splats).means, splats.means, atol=1e-3)


def test_opacities_above_1_are_named(tmp_path, caplog):
    if splat_transform_series() < 3:
        pytest.skip("needs splat-transform 3")
    splats = random_splats(300, degree=0)
    splats.log_scales[:], splats.opacity_logits[:] = -0.5, 5
    write_ply(tmp_path / "a.ply", splats)
    merged = splat_transform(tmp_path / "a.ply", tmp_path / "b.ply", "--gpu=cpu", "--decimate=30")
    with pytest.raises(InputError, match="--ply-logit-opacity"):
        read_splats(merged)
    theirs = splat_transform(merged, tmp_path / "a.sog", "--gpu=cpu")
    expected = read_ply(splat_transform(theirs, tmp_path / "c.ply", "--ply-logit-opacity"))
    assert_decodes_to(read_splats(theirs), expected, ".spz", means=1e-5)
    assert "opacity above 1" in caplog.text


def test_a_palette_in_groups_gives_each_gaussian_its_own_entry(tmp_path, monkeypatch):
    monkeypatch.setattr("splat_densify.data.splats.sog.palette._WORK", 1e5)
    monkeypatch.setattr("splat_densify.data.splats.sog.palette._LARGEST_SET", 300)
    splats = random_splats(1500)
    splats.log_scales -= 1
    splats.shN[:] = splats.shN[0] * np.array([-1, 0, 1])[np.arange(1500) % 3, None, None]
    export_splats(tmp_path / "out.sog", splats)
    assert_alike(read_splats(tmp_path / "out.sog"), splats)


def test_the_palette_errs_where_no_camera_looked(tmp_path):
    splats, eyes = random_splats(2000), np.random.default_rng(0).normal([0, 0, -20], 2, (9, 3))
    splats.shN *= 0.1
    directions = (splats.means[:, None] - eyes).reshape(-1, 3)
    basis = higher_basis(directions / np.linalg.norm(directions, axis=1, keepdims=True), 3).reshape(
        2000, 9, 15
    )

    def error(sight):
        export_with(partial(encode_sog, sight=sight), tmp_path / "out.sog", splats)
        decoded = matched(read_splats(tmp_path / "out.sog"), splats)
        return np.mean((basis @ (decoded.shN - splats.shN) + SH_C0 * (decoded.sh0 - splats.sh0)) ** 2)

    assert error(Sight(eyes, np.ones((2000, 9), np.float16))) < 0.1 * error(None)


def test_strays_cost_the_others_no_precision(tmp_path):
    splats, path = with_few_harmonics(500, 1), tmp_path / "out.sog"
    splats.means[0], splats.log_scales[1], splats.sh0[2] = [1e30, -1e25, 3e38], [-200, 1e9, 0], 1e6
    notes = " ".join(export_splats(path, splats).notes)
    assert "Moved 1 far" in notes and "scale of" in notes and "colour of 1 " in notes
    decoded, others = read_splats(path), splats.select(slice(3, None))
    assert decoded.drawable().all()
    assert_alike(decoded.select(KDTree(decoded.means).query(others.means)[1]), others)


@pytest.mark.parametrize("coarseness", [1, 8])
@pytest.mark.parametrize("sides", [(1, 1, 1), (1e-3, 1e-3, 1e-3), (30, 1, 0)])
def test_the_declared_box_is_the_scenes_own(tmp_path, sides, coarseness):
    splats, path = random_splats(300, degree=0), tmp_path / "out.sog"
    splats.means *= sides
    splats.log_scales[:] = np.log(0.1 * sides[0])  # so wide that far coarser steps would do
    export_with(partial(encode_sog, coarseness=coarseness), path, splats)
    with zipfile.ZipFile(path) as archive:
        means = json.loads(archive.read("meta.json"))["means"]
    ends = np.array([means["mins"], means["maxs"]])
    box = np.sign(ends) * np.expm1(np.abs(ends))  # as PlayCanvas computes it
    np.testing.assert_allclose(box, np.quantile(splats.means, (0, 1), axis=0), rtol=1e-6)
    np.testing.assert_allclose(matched(read_splats(path), splats).means, splats.means, atol=0.05 * sides[0])


def test_a_file_of_0_3_0_with_its_wide_box_reads_as_it_was_written():
    splats = random_splats(12, degree=0)
    decoded = matched(read_splats(Path(__file__).with_name("wide-0.3.0.sog")), splats)
    np.testing.assert_allclose(decoded.means, splats.means, atol=0.005)


def test_an_export_repeats_exactly(tmp_path):
    for name in "a.sog", "b.sog":
        export_splats(tmp_path / name, random_splats(400))
    assert (tmp_path / "a.sog").read_bytes() == (tmp_path / "b.sog").read_bytes()


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    export_splats(path := tmp_path_factory.mktemp("sog") / "a.sog", random_splats(20, degree=1))
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(parts, folder="", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in parts.items():
            archive.writestr(folder + name, content)
    return data.getvalue()


def with_meta(parts, **changes):
    return parts | {"meta.json": json.dumps(json.loads(parts["meta.json"]) | changes).encode()}


def with_picture(parts, name, size=(8, 8), color=0, lossless=True):
    Image.new("RGB", size, color).save(data := io.BytesIO(), "WEBP", lossless=lossless, method=0)
    return parts | {name: data.getvalue()}


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "a.sog").write_bytes(data)
        return read_splats(tmp_path / "a.sog")

    return read


def test_it_reads_the_same_unpacked_and_zipped_again(tmp_path, parts, read):
    expected = read(zipped(parts))
    finder = {"__MACOSX/._meta.json": b"\0"}
    assert_same(read(zipped(parts | finder, "my scene/", zipfile.ZIP_DEFLATED)), expected)
    respelt = read(zipped(with_meta(parts, count=20.0, comments=["splat-densify\xa0background 1 2 3"])))
    assert_same(respelt, replace(expected, background=(1, 2, 3)))
    for name, data in parts.items():
        (tmp_path / name).write_bytes(data)
    assert_same(read_splats(tmp_path), expected)
    (tmp_path / "meta.json").write_text("\r\n" * 20 + parts["meta.json"].decode(), encoding="utf-8-sig")
    assert_same(read_splats(tmp_path / "meta.json"), expected)
    (tmp_path / "sh0.webp").write_bytes(LFS_POINTER)
    with pytest.raises(InputError, match=r"sh0\.webp .*git lfs pull"):
        read_splats(tmp_path)
    (tmp_path / "sh0.webp").unlink()
    with pytest.raises(InputError, match=r"needs 'sh0\.webp' beside it"):
        read_splats(tmp_path)


REFUSED = {
    "0 files named meta.json": lambda p: {"photo.jpg": b""},
    "no valid JSON": lambda p: p | {"meta.json": b"[" * 10**5},
    "far more than it needs": lambda p: p | {"sh0.webp": bytes(2**24)},
    "lacks its 'quats.webp'": lambda p: {name: data for name, data in p.items() if name != "quats.webp"},
    "version 4": lambda p: with_meta(p, version=4),
    "2D Gaussians": lambda p: with_meta(p, model="2dgs"),
    "claims 4,000,000,000": lambda p: with_meta(p, count=4 * 10**9),
    "does not fit the counts": lambda p: with_meta(p, count=1000),
    "1,500 x 1,500 pixels": lambda p: with_picture(p, "scales.webp", (1500, 1500)),
    "lossy 'sh0.webp'": lambda p: with_picture(p, "sh0.webp", lossless=False),
    "beyond the end of its palette": lambda p: with_picture(p, "shN_labels.webp", color=(0, 9, 0)),
    "no valid scales.codebook": lambda p: with_meta(p, scales={"files": ["scales.webp"], "codebook": [1]}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_named_and_takes_little_memory(parts, read, cause):
    data = zipped(REFUSED[cause](parts), method=zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"a.sog .*{cause}"):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_file_cut_anywhere_is_refused(parts, read):
    data = zipped(parts)
    for length in [*range(0, len(data), 97), len(data) - 1]:
        with pytest.raises(InputError):
            read(data[:length])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just("sh0.webp"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("files"), inner),
    max_leaves=4,
)


def damaged(content, data):
    content = bytearray(content)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(-len(content), len(content)) | st.integers(-600, 40))
        content[at : at + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    return bytes(content)


@pytest.mark.parametrize("layer", ["zip", "file", "entry"])
@settings(max_examples=50, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_damage_gives_gaussians_or_an_input_error(parts, read, layer, data):
    if layer == "zip":
        content = damaged(zipped(parts), data)
    elif layer == "file":
        name = data.draw(st.sampled_from(list(parts)))
        content = zipped(parts | {name: damaged(parts[name], data)})
    else:
        holder = meta = json.loads(parts["meta.json"]) | {"comments": ["splat-densify offset 1 2 3"]}
        while True:
            key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
            if not (isinstance(holder[key], dict | list) and data.draw(st.booleans())):
                break
            holder = holder[key]
        holder[key] = data.draw(VALUES)
        content = zipped(parts | {"meta.json": json.dumps(meta).encode()})
    with suppress(InputError):
        assert len(read(content).drawable()) <= 64
