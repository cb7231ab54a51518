import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.posed import write_posed_model
from tests.data.captures import write_capture

POSE = np.eye(4)
POSE[:3] = np.column_stack([Rotation.from_rotvec([3, 0.5, -0.2]).as_matrix(), [1, 2, 3]])


def test_only_the_given_poses_change(tmp_path):
    (write_capture(tmp_path / "scene") / "images/a.png").unlink()
    before = load_dataset(tmp_path / "scene", DatasetOptions(skip_missing=True, test_every=2))
    write_posed_model(tmp_path / "posed", before, {0: POSE})
    options = DatasetOptions(skip_missing=True, test_every=2, model=tmp_path / "posed")
    after = load_dataset(tmp_path / "scene", options)
    np.testing.assert_allclose(after.cameras[0].world_to_camera, POSE, atol=1e-12)
    assert after.views[1] == before.views[1] and after.views[0].lens == before.views[0].lens
    assert (after.train, after.test) == (before.train, before.test) == ((0,), (1,))
    np.testing.assert_array_equal(after.points, before.points)
