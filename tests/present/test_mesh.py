"""`mesh`, on a ball of flat Gaussians under a sky, whose surface is known."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from plyfile import PlyData
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.export import export_splats
from splat_densify.data.splats.location import earth_centred
from splat_densify.data.splats.reading import read_splats
from tests.present.rigs import balls, camera, shifted

trimesh = pytest.importorskip("trimesh")
building = pytest.importorskip("splat_densify.present.meshing.building")

TILT = Rotation.from_rotvec([0.3, 0.5, -0.2]).as_matrix()
MIDDLE = np.array([5.0, -2, 1])
WARM, COLD = np.array([0.8, 0.4, 0.2]), np.array([0.1, 0.3, 0.9])
BALL, SKY = 1500, 1000  # Gaussians


def spiral(count):
    z, angle = 1 - (2 * np.arange(count) + 1) / count, 2.399963 * np.arange(count)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])


def scene(sky=12):
    """The ball has a radius of 1, and is warm where x is high."""
    normals = np.vstack([spiral(BALL), spiral(SKY)])
    radii = np.where(np.arange(len(normals)) < BALL, 1, sky)[:, None]
    x, y, z = normals.T
    splats = replace(
        balls(MIDDLE + radii * normals, np.where((x[:, None] > 0) & (radii == 1), WARM, COLD)),
        quats=np.column_stack([1 + z, -y, x, 0 * z]),
        log_scales=np.log(np.where(radii == 1, 0.06, sky / 12) * [1, 1, 0.01]),
    )
    turns = [(heading + pitch, pitch) for pitch in (-50, 0, 50) for heading in range(0, 360, 72)]
    eyes = [Rotation.from_euler("xz", [-p, h], degrees=True).apply([0, -3.5, 0]) for h, p in turns]
    return splats, shifted([camera(TILT, eye, *turn) for eye, turn in zip(eyes, turns, strict=True)], MIDDLE)


def saved(folder, offset=(0, 0, 0)):
    splats, cameras = scene()
    export_splats(folder / "splats.ply", replace(splats, offset=offset))
    write_cameras(folder, cameras, np.zeros(3))
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("ball"))


def meshed(sky=12, **options):
    mesh = building.build_mesh(*scene(sky), torch.device("cpu"), **options)
    return trimesh.Trimesh(mesh.vertices - MIDDLE, mesh.faces, process=False), mesh.colors


def assert_is_the_ball(mesh, tolerance):
    assert mesh.is_watertight and mesh.euler_number == 2
    assert np.abs(np.linalg.norm(mesh.vertices, axis=1) - 1).max() < tolerance
    assert mesh.volume == pytest.approx(4 / 3 * np.pi, rel=2 * tolerance)  # negative if it is inside out


def test_the_ball_is_closed_across_blocks_and_has_its_colours_and_no_sky(monkeypatch):
    monkeypatch.setattr(building, "_BLOCKS_AT_ONCE", 50)
    mesh, colors = meshed()
    assert_is_the_ball(mesh, 0.04)
    for side, color in (1, WARM), (-1, COLD):
        errors = np.abs(colors[side * mesh.vertices[:, 0] > 0.5] - 255 * color)
        assert errors.max() < 6  # The sky is cold, and must not tint the warm side's outline.


def test_a_plain_backdrop_that_fills_the_photos_is_left_out_even_if_it_is_near():
    assert_is_the_ball(meshed(sky=6)[0], 0.04)


def test_few_faces_keep_the_shape_and_the_colours():
    mesh, colors = meshed(faces=300)
    assert 270 <= len(mesh.faces) <= 300
    assert_is_the_ball(mesh, 0.06)
    assert np.abs(colors[mesh.vertices[:, 0] > 0.5] - 255 * WARM).max() < 3


def test_a_surface_too_large_for_the_memory_gets_coarser_cells(monkeypatch):
    monkeypatch.setattr(building, "_MOST_BLOCKS", 50)
    mesh, _ = meshed()
    assert len(mesh.faces) < 8000
    assert_is_the_ball(mesh, 0.1)


@pytest.mark.parametrize(
    ("flags", "offset"),
    [
        (["--level", "--scale=3", "--crop=-2,-2,-2,2,0.2,2"], (0, 0, 0)),
        (["--scale=3", "--crop=3,-4,-1,5.2,0,3"], earth_centred(48, 11, 500)),
    ],
)
def test_mesh_and_splats_coincide_in_gltf(cli, tmp_path, flags, offset):
    run = saved(tmp_path, offset)
    assert cli("export", run, run / "splats.glb", *flags)[0] == 0
    status, said, _ = cli("mesh", run, run / "mesh.glb", *flags)
    assert status == 0 and "view 15/15" in said and "Add" not in said
    vertices = trimesh.load_mesh(run / "mesh.glb").vertices
    means = read_splats(run / "splats.glb").means * [-1, -1, 1]
    assert 0.5 < len(means) / BALL < 0.7
    assert KDTree(means).query(vertices)[0].max() < 0.35 and KDTree(vertices).query(means)[0].max() < 0.3


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.fbx", [], ".glb, .obj, .ply, .stl"),
        ("a.glb", ["--faces=0"], "100 or more"),
        ("a.glb", ["--crop=90,90,90,91,91,91"], "No Gaussian lies in the box"),
        ("a.glb", ["--crop=10,-20,-20,20,20,20"], "no surface in the box"),  # only sky
    ],
)
def test_bad_flags_leave_no_file(cli, run, tmp_path, name, flags, cause):
    status, _, error = cli("mesh", run, tmp_path / "new" / name, *flags)
    assert status == 1 and cause in error and not list(tmp_path.iterdir())


def test_bad_scenes_are_named(cli, run, tmp_path, monkeypatch):
    haze, out = tmp_path / "splats.ply", tmp_path / "a.obj"
    export_splats(haze, replace(scene()[0], opacity_logits=np.full(BALL + SKY, -5)))
    assert "has none. Give its --dataset" in cli("mesh", haze, out)[2]
    shutil.copy(run / "cameras.json", tmp_path)
    assert "no opaque surface" in cli("mesh", haze, out)[2]
    assert "is the input" in cli("mesh", tmp_path, haze, "--overwrite")[2]
    monkeypatch.setitem(sys.modules, "splat_densify.present.meshing.files", None)
    assert 'pip install ".[mesh]"' in cli("mesh", run, out)[2]
    assert not out.exists()


@pytest.mark.slow
def test_other_readers_find_the_same_mesh_in_each_format(cli, run, tmp_path):
    for ending in "ply", "obj", "stl":
        assert cli("mesh", run, tmp_path / f"a.{ending}", "--faces=500")[0] == 0
    ply = PlyData.read(tmp_path / "a.ply")
    table = np.column_stack([ply["vertex"][name] for name in ("x", "y", "z", "red", "green", "blue")])
    faces = np.stack(ply["face"]["vertex_indices"])
    assert np.abs(table[table[:, 0].argmax(), 3:] - 255 * WARM).max() < 3
    lines = [line.split() for line in (tmp_path / "a.obj").read_text().splitlines()]
    in_obj = np.array([line[1:] for line in lines if line[:1] == ["v"]], float)
    np.testing.assert_allclose(in_obj * np.repeat([1, 255], 3), table, atol=1e-4)
    facets = np.fromfile(
        tmp_path / "a.stl", [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("", "<u2")], offset=84
    )
    np.testing.assert_array_equal(facets["corners"], table[faces, :3])


@pytest.mark.slow
def test_a_glb_is_valid_and_holds_linear_light(cli, run, tmp_path):
    path = tmp_path / "a.glb"
    assert cli("mesh", run, path)[0] == 0
    data = path.read_bytes()
    end = 20 + int.from_bytes(data[12:16], "little")
    document = json.loads(data[20:end])
    colors = document["accessors"][document["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    assert colors["max"] == pytest.approx([0.604, 0.133, 0.787], abs=0.02)  # of sRGB's 0.8, 0.4 and 0.9
    library = Path(shutil.which("splat-transform") or "none/at/all").parents[1] / "gltf-validator"
    if not library.is_dir():
        pytest.skip("install npm's gltf-validator beside splat-transform")
    script = (
        "require(process.argv[1]).validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[2])))"
        ".then(report => console.log(report.issues.numErrors + report.issues.numWarnings))"
    )
    assert subprocess.check_output(["node", "-e", script, library, path]).strip() == b"0"
