"""What gsplat's example trainers import beside gsplat, made from this project's own dependencies.

Several of the real packages need CUDA, a git checkout or downloaded weights, and 1.5.3's `pycolmap` clashes
with COLMAP's. The stand-ins cover pinhole photos without a viewer, logs or LPIPS. Of them, only SSIM takes
part in training: it pads with zeros, as our trainer's does, where `fused_ssim` leaves out a 5-pixel border.
"""

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splat_densify.render import photometric_loss, psnr, rasterization

_UNUSED = ("cv2", "piexif", "viser", "gsplat_viewer", "gsplat_viewer_2dgs", "torch.utils.tensorboard")


def module(name: str, **members: Any) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


def install() -> None:
    import pycolmap

    sys.modules.update({name: MagicMock() for name in _UNUSED})
    sys.modules["nerfview"] = MagicMock(apply_float_colormap=lambda x: x.nan_to_num().expand(-1, -1, -1, 3))
    module("sklearn.neighbors", NearestNeighbors=_Neighbours)
    module(
        "torchmetrics.image",
        PeakSignalNoiseRatio=_metric(lambda a, b: psnr(a[0].permute(1, 2, 0), b[0].permute(1, 2, 0))),
        StructuralSimilarityIndexMeasure=_metric(ssim),
    )
    unmeasured = _metric(lambda a, b: a.new_full((), torch.nan))
    module("torchmetrics.image.lpip", LearnedPerceptualImagePatchSimilarity=unmeasured)
    vars(pycolmap)["SceneManager"] = lambda folder: _scene_manager(pycolmap.Reconstruction(folder))


def ssim(renders: Tensor, photos: Tensor, padding: str = "same") -> Tensor:
    """Of [B, 3, H, W]."""
    pairs = zip(renders.permute(0, 2, 3, 1), photos.permute(0, 2, 3, 1), strict=True)
    return 1 - torch.stack([photometric_loss(a, b, ssim_weight=1.0) for a, b in pairs]).mean()


def flat_gaussians(*, scales: Tensor, distloss: bool = False, **options: Any) -> tuple[Any, ...]:
    """In the place of `rasterization_2dgs` on the CPU: its results and `info`, but no surfels or normals."""
    flat = scales * scales.new_tensor([1, 1, 1e-3])
    options["absgrad"] = False
    images, alphas, info = rasterization(scales=flat, **options)
    info["gradient_2dgs"] = info["means2d"]
    del info["conics"]
    normals, depths = torch.rand_like(images[..., :3]), images[..., -1:]
    return images, alphas, normals, normals.squeeze(0).clone(), depths, depths, info


def _metric(measure: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    return lambda **_: SimpleNamespace(to=lambda device: measure)


class _Neighbours:
    def __init__(self, n_neighbors: int, metric: str) -> None:
        self.count = n_neighbors

    def fit(self, points: np.ndarray) -> "_Neighbours":
        self.tree = KDTree(points)
        return self

    def kneighbors(self, points: np.ndarray) -> Any:
        return self.tree.query(points, self.count)


def _scene_manager(model: Any) -> SimpleNamespace:
    """A model of COLMAP's pycolmap, as gsplat 1.5.3 reads it from the other one."""
    points = list(model.points3D.values())
    lenses = {
        key: SimpleNamespace(
            camera_type=lens.model.name,
            **dict(zip(("fx", "fy", "cx", "cy"), lens.calibration_matrix().flat[[0, 4, 2, 5]], strict=True)),
            width=lens.width,
            height=lens.height,
        )
        for key, lens in model.cameras.items()
    }
    shots = {
        key: SimpleNamespace(
            name=shot.name,
            camera_id=shot.camera_id,
            R=shot.cam_from_world().rotation.matrix,
            tvec=shot.cam_from_world().translation.copy(),
        )
        for key, shot in model.images.items()
    }
    return SimpleNamespace(
        **dict.fromkeys(("load_cameras", "load_images", "load_points3D"), lambda: None),
        cameras=lenses,
        images=shots,
        points3D=np.array([point.xyz for point in points]),
        point3D_colors=np.array([point.color for point in points]),
        point3D_errors=np.zeros(len(points)),
        name_to_image_id={},
        point3D_id_to_images={},
    )
