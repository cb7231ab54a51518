import json
import shutil
import struct
import subprocess
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splat_densify.data.splats import Splats
from splat_densify.data.splats.export import export_splats
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.errors import InputError
from tests.splats.splat_samples import random_splats, splat_transform, splat_transform_series

KHR = "KHR_gaussian_splatting"
HALF_TURN = np.diag([-1, -1, 1])
EYE = np.array([7.0, -2, 5])
VALIDATE = """
const [library, file] = process.argv.slice(1);
const bytes = require("fs").readFileSync(file);
require(library).validateBytes(bytes).then((report) => console.log(JSON.stringify(report.issues)));
"""


def unpacked(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<I", data, 12)
    return json.loads(data[20 : 20 + length]), data[28 + length :]


def packed(path, document, binary):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
    return path


def primitive(document):
    return document["meshes"][0]["primitives"][0]


def attribute(path, name, dtype="<f4"):
    document, binary = unpacked(path)
    accessor = document["accessors"][primitive(document)["attributes"][name]]
    view = document["bufferViews"][accessor["bufferView"]]
    data = binary[view["byteOffset"] :][: view["byteLength"]]
    return np.frombuffer(data, dtype).reshape(accessor["count"], -1)


def covariances(splats):
    axes = Rotation.from_quat(np.roll(splats.quats, -1, 1)).as_matrix() * np.exp(splats.log_scales[:, None])
    return axes @ axes.transpose(0, 2, 1)


def colors(splats, rays):
    basis = higher_basis(rays / np.linalg.norm(rays, axis=1, keepdims=True), splats.sh_degree)
    return 0.5 + 0.28209479 * splats.sh0[:, 0] + np.einsum("nk,nkc->nc", basis, splats.shN)


def assert_shows(found, splats, turn=None, stretch=1, shift=0, atol=1e-5):
    """`found` are `splats`, stretched, turned and shifted."""
    turn, rays = np.eye(3) if turn is None else turn, splats.means - EYE
    matrix = turn * stretch
    np.testing.assert_allclose(found.means, splats.means @ matrix.T + shift, atol=atol)
    np.testing.assert_allclose(covariances(found), matrix @ covariances(splats) @ matrix.T, atol=atol)
    np.testing.assert_allclose(expit(found.opacity_logits), expit(splats.opacity_logits), atol=atol)
    np.testing.assert_allclose(colors(found, rays @ turn.T), colors(splats, rays), atol=atol)


@pytest.fixture
def sample(tmp_path):
    export_splats(tmp_path / "a.glb", splats := random_splats(50))
    return splats, tmp_path / "a.glb"


def test_the_attributes_are_as_khronos_specifies(sample):
    splats, path = sample
    names = [f"{KHR}:SH_DEGREE_{band}_COEF_{n}" for band in range(4) for n in range(2 * band + 1)]
    harmonics, opacities = (
        np.stack([attribute(path, name) for name in names], 1),
        attribute(path, f"{KHR}:OPACITY"),
    )
    x, y, z, w = attribute(path, f"{KHR}:ROTATION").T
    stored = Splats(
        attribute(path, "POSITION"),
        np.column_stack([w, x, y, z]),
        np.log(attribute(path, f"{KHR}:SCALE")),
        np.log(opacities / (1 - opacities))[:, 0],
        harmonics[:, :1],
        harmonics[:, 1:],
    )
    assert_shows(stored, splats, HALF_TURN)
    np.testing.assert_allclose(np.linalg.norm(stored.quats, axis=1), 1, atol=1e-6)
    assert primitive(unpacked(path)[0])["extensions"][KHR]["colorSpace"] == "srgb_rec709_display"


def test_the_fallback_colour_is_linear(tmp_path):
    grey = replace(random_splats(1, 0), sh0=np.zeros((1, 1, 3)), opacity_logits=np.zeros(1))
    export_splats(tmp_path / "a.glb", grey)
    fallback = attribute(tmp_path / "a.glb", "COLOR_0", "<u2") / 65535
    np.testing.assert_allclose(fallback, [[0.214, 0.214, 0.214, 0.5]], atol=1e-3)


@pytest.mark.parametrize(
    "view", [{"first_view": (0, 1, 2, 3, 4, 5, 1)}, {"viewpoint": (*range(6), 1, 0, 1, 0)}]
)
@pytest.mark.parametrize("degree", [0, 3])
def test_it_reads_back_with_all_that_a_ply_records(tmp_path, degree, view):
    marks = {"antialiased": True, "background": (1, 2, 3), "photo_size": (4, 3), "split": "every 8", **view}
    splats = replace(random_splats(20_000 if degree else 5, degree, offset=(4e6, 5e5, 7)), **marks)
    export_splats(tmp_path / "a.glb", splats, keep_location=True)
    assert_shows(found := read_splats(tmp_path / "a.glb"), splats)
    for field in fields(Splats)[6:]:
        np.testing.assert_array_equal(getattr(found, field.name), getattr(splats, field.name))


@pytest.mark.parametrize("stretch", [[2, 2, 2], [0.5, 1, 3]])
def test_nodes_place_the_gaussians(sample, stretch):
    (splats, path), turn = sample, Rotation.from_rotvec([0.3, -1.1, 0.6])
    document, binary = unpacked(path)
    document["nodes"] = [
        {"children": [1, 2], "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 2, 3, 1]},
        {"mesh": 0},
        {"mesh": 0, "rotation": turn.as_quat().tolist(), "scale": stretch, "translation": [0, 0, 1]},
        {"mesh": 0, "name": "in no scene"},
    ]
    found = read_splats(packed(path, document, binary))
    assert_shows(found.select(slice(50)), splats, shift=[-1, -2, 3])
    assert_shows(
        found.select(slice(50, None)), splats, HALF_TURN @ turn.as_matrix() @ HALF_TURN, stretch, [-1, -2, 4]
    )


def test_a_far_node_keeps_its_detail_and_its_place_stays_private(sample, tmp_path):
    splats, path = sample
    document, binary = unpacked(path)
    document["nodes"][0]["translation"] = [-400_000.25, -5_000_000, 30]
    assert_shows(found := read_splats(packed(path, document, binary)), splats)
    assert found.offset.tolist() == [400_000.25, 5_000_000, 30]
    export_splats(tmp_path / "b.glb", found)
    assert b"400000" not in (tmp_path / "b.glb").read_bytes() and read_splats(tmp_path / "b.glb").withheld


def test_quantised_interleaved_and_indexed_attributes(sample):
    splats, path = sample
    document, binary = unpacked(path)
    table = np.zeros(50, [("quat", "<i2", 4), ("opacity", "<u2"), ("index", "<u2")])
    table["quat"] = np.round(32767 * attribute(path, f"{KHR}:ROTATION"))
    table["opacity"], table["index"] = np.round(65535 * expit(splats.opacity_logits)), np.arange(50)[::-1]
    view = {"buffer": 0, "byteOffset": len(binary), "byteLength": table.nbytes, "byteStride": 12}
    shared = {
        "bufferView": len(document["bufferViews"]),
        "count": 50,
        "componentType": 5123,
        "type": "SCALAR",
    }
    document["bufferViews"].append(view)
    accessors, attributes = document["accessors"], primitive(document)["attributes"]
    accessors[attributes[f"{KHR}:ROTATION"]] = shared | {
        "componentType": 5122,
        "type": "VEC4",
        "normalized": True,
    }
    accessors[attributes[f"{KHR}:OPACITY"]] = shared | {"byteOffset": 8, "normalized": True}
    accessors.append(shared | {"byteOffset": 10})
    primitive(document)["indices"] = len(accessors) - 1
    found = read_splats(packed(path, document, binary + table.tobytes()))
    assert_shows(found, splats.select(slice(None, None, -1)), atol=1e-4)


def test_linear_light_becomes_srgb(tmp_path, caplog):
    splats = replace(random_splats(1, 1), sh0=np.full((1, 1, 3), (0.214 - 0.5) / 0.28209479))
    splats.shN *= 0.02
    export_splats(path := tmp_path / "a.glb", splats)
    document, binary = unpacked(path)
    primitive(document)["extensions"][KHR]["colorSpace"] = "lin_rec709_display"
    expected = 1.055 * colors(splats, EYE[None]) ** (1 / 2.4) - 0.055
    np.testing.assert_allclose(
        colors(read_splats(packed(path, document, binary)), EYE[None]), expected, atol=3e-4
    )
    assert "linear light" in caplog.text


FAULTS = {
    "holds no Gaussians": lambda d: primitive(d).pop("extensions"),
    "lacks the attribute KHR_gaussian_splatting:SH_DEGREE_2_COEF_1": lambda d: primitive(d)["attributes"].pop(
        f"{KHR}:SH_DEGREE_2_COEF_1"
    ),
    "negative scales": lambda d: primitive(d)["attributes"].update({f"{KHR}:SCALE": 0}),
    "wrong shape": lambda d: primitive(d)["attributes"].update(POSITION=1),
    "the kernel 'beta'": lambda d: primitive(d)["extensions"][KHR].update(kernel="beta"),
    "compressed.*spz_2": lambda d: (
        d["accessors"][0].pop("bufferView"),
        d.update(extensionsRequired=["spz_2"]),
    ),
    "another file": lambda d: d["buffers"][0].update(uri="elsewhere.bin"),
    "node 0 twice": lambda d: d["nodes"][0].update(children=[0]),
    "flattens": lambda d: d["nodes"][0].update(scale=[1, 0, 1]),
    "not valid glTF": lambda d: d["accessors"][0].update(count=10**12),
    "not valid glTF.*IndexError": lambda d: d["nodes"][0].update(mesh=3),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_file_that_cannot_be_read_says_why(sample, cause):
    document, binary = unpacked(sample[1])
    FAULTS[cause](document)
    with pytest.raises(InputError, match=cause):
        read_splats(packed(sample[1], document, binary))


@pytest.mark.parametrize("length", [4, 19, 100, -1])
def test_a_file_that_is_cut_short_is_refused(sample, length):
    sample[1].write_bytes(sample[1].read_bytes()[:length])
    with pytest.raises(InputError, match="cut short"):
        read_splats(sample[1])


@pytest.mark.slow
def test_splat_transform_agrees_in_both_directions(sample, tmp_path):
    if splat_transform_series() < 3:
        pytest.skip("needs splat-transform 3")
    splats, path = sample
    write_ply(tmp_path / "a.ply", splats)
    assert_shows(read_splats(splat_transform(path, tmp_path / "theirs.ply")), splats)
    assert_shows(read_splats(splat_transform(tmp_path / "a.ply", tmp_path / "theirs.glb")), splats)


@pytest.mark.slow
def test_the_validator_of_khronos_finds_no_fault(sample):
    """It is older than the extension, so it is shown the extension's attributes as an application's own."""
    splat_transform_series()
    if not (library := Path(shutil.which("splat-transform")).parents[1] / "gltf-validator").is_dir():
        pytest.skip("install npm's gltf-validator beside splat-transform")
    path = sample[1]
    path.write_bytes(path.read_bytes().replace(f"{KHR}:".encode(), b"_" * (len(KHR) + 1)))
    printed = subprocess.run(["node", "-e", VALIDATE, library, path], check=True, capture_output=True).stdout
    assert [message["code"] for message in json.loads(printed)["messages"]] == ["UNSUPPORTED_EXTENSION"]
