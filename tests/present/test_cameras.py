import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from splat_densify.data.dataset import load_dataset
from splat_densify.data.run_cameras import write_cameras
from splat_densify.errors import InputError
from splat_densify.present.cameras import find_cameras, training_cameras
from splat_densify.present.framing import with_first_view
from tests.present.rigs import TILT, balls, orbit, shifted, survey

SPLATS = balls([[0, 0, 0]])


def assert_same_poses(found, expected):
    np.testing.assert_allclose(
        *([c.world_to_camera for c in cameras] for cameras in (found, expected)), atol=1e-7
    )


@pytest.mark.parametrize("lost", ["dataset", "cameras.json"])
def test_a_moved_run_keeps_its_cameras(tiny_run, tiny_dataset, tmp_path, lost):
    run, dataset = shutil.copytree(tiny_run, tmp_path / "moved"), load_dataset(tiny_dataset)
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"dataset": str(tmp_path / "gone/dataset")}))
    if lost == "cameras.json":  # as in the runs of version 0.1
        (run / lost).unlink()
        shutil.copytree(tiny_dataset, run / "dataset")
    assert_same_poses(find_cameras(run, SPLATS), [dataset.cameras[index] for index in dataset.train])


@pytest.mark.parametrize("file", ["splats.spz", "point_cloud/iteration_7000/point_cloud.ply"])
def test_cameras_follow_the_offset_of_their_file(tmp_path, file):
    offset = np.array([4e6, 5e6, 100])
    write_cameras(tmp_path, shifted(orbit(TILT), offset), offset)
    assert_same_poses(find_cameras(tmp_path / file, SPLATS), orbit(TILT))
    found = find_cameras(tmp_path / file, balls([[0, 0, 0]], offset=offset))
    np.testing.assert_allclose(found[3].center - offset, orbit(TILT)[3].center, atol=1e-6)


@pytest.mark.parametrize("rig", [orbit, survey])
def test_an_export_takes_the_cameras_beside_it_only_if_they_are_its_own(tmp_path, rig):
    exported = with_first_view(SPLATS, own := rig(TILT))
    write_cameras(tmp_path, own, np.zeros(3))
    assert_same_poses(find_cameras(tmp_path / "scene.spz", exported), own)
    zoomed = [replace(camera, K=camera.K * [[1.2], [1.2], [1]]) for camera in own]
    for others in rig(np.eye(3)), shifted(own, [1e5, 0, 0]), zoomed:
        write_cameras(tmp_path, others, np.zeros(3))
        assert find_cameras(tmp_path / "scene.spz", exported) == []


def test_a_levelled_file_takes_no_cameras(tiny_run, tiny_dataset):
    levelled = balls([[0, 0, 0]], first_view=(0, -1, -4, 0, 0, 0, 1))
    assert (
        find_cameras(tiny_run / "level.spz", levelled) == find_cameras(tiny_run / "level.splat", SPLATS) == []
    )
    with pytest.raises(InputError, match="levelled"):
        find_cameras(tiny_run / "level.spz", levelled, tiny_dataset)


@pytest.mark.parametrize(
    "change", [{"fx": 0}, {"rotation": [[0] * 3] * 3}, {"position": [1, None, 2]}, {"width": "x"}]
)
def test_a_damaged_list_is_ignored_with_a_warning(tmp_path, caplog, change):
    write_cameras(tmp_path, orbit(TILT), np.zeros(3))
    (tmp_path / "cameras.json").write_text(
        json.dumps([json.loads((tmp_path / "cameras.json").read_text())[0] | change])
    )
    assert find_cameras(tmp_path / "splats.ply", SPLATS) == []
    assert "cannot be read as a list of cameras" in caplog.text


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"dataset": "gone", "model": null, "test_every": 8}'])
def test_a_config_that_leads_nowhere_costs_only_the_cameras(text, tmp_path, caplog):
    (tmp_path / "config.json").write_text(text)
    assert training_cameras(tmp_path / "config.json") == []
    assert "leads to no dataset" in caplog.text
