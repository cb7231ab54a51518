"""Gaussians as viser takes them: upright, at a fixed size, and with one colour each."""

import html
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.packing import base_colors
from splat_densify.present.framing import Framing
from splat_densify.train.frame import evenly_spaced, in_view

# viser holds covariances as float16. With the first view this far from its target, they fit in any scene.
DISTANCE = 10.0
NEAR = 0.01  # the share of that distance within which nothing is drawn
_LARGEST_SCALE = 250.0
# viser sorts into 65,536 steps of depth, from the nearest Gaussian to the farthest. Those beyond this radius
# are drawn smaller and nearer, which looks the same and leaves the steps to the subject.
_HORIZON = 20 * DISTANCE
_SAMPLED_CAMERAS = 24


def for_viser(splats: Splats, framing: Framing, cameras: Sequence[Camera] = ()) -> tuple[np.ndarray, ...]:
    """Centres, covariances, colours and opacities of the drawable rows, in the viewer's frame."""
    rows, cameras = np.flatnonzero(splats.drawable()), evenly_spaced(cameras, _SAMPLED_CAMERAS)
    tables = [np.empty((len(rows), *shape), np.float32) for shape in ((3,), (3, 3), (3,), (1,))]
    start = 0
    for block in splats.blocks(rows) if len(rows) else ():
        values = *_shapes(block, framing), _seen_colors(block, cameras), expit(block.opacity_logits[:, None])
        for table, part in zip(tables, values, strict=True):
            table[start : start + len(block)] = part
        start += len(block)
    return tuple(tables)


def to_viewer(points: np.ndarray, framing: Framing) -> np.ndarray:
    return (points - framing.target) @ framing.upright().T * (DISTANCE / framing.distance)


def from_viewer(points: np.ndarray, framing: Framing) -> np.ndarray:
    return points * (framing.distance / DISTANCE) @ framing.upright() + framing.target


def paragraph(text: str, fault: bool = False) -> str:
    """HTML for viser's panel."""
    style = f"margin: 0 12px 12px; font-size: 13px; overflow-wrap: anywhere{'; color: #ff8787' * fault}"
    return f'<p style="{style}">{html.escape(text)}</p>'


def _shapes(splats: Splats, framing: Framing) -> tuple[np.ndarray, np.ndarray]:
    upright, zoom = framing.upright(), DISTANCE / framing.distance
    centers = to_viewer(splats.means, framing)
    radii = np.maximum(np.linalg.norm(centers, axis=1, keepdims=True) / _HORIZON, 1)
    shrink = (2 - 1 / radii) / radii  # keeps their order, and ends at twice the horizon
    scales = np.exp(np.minimum(splats.log_scales + np.log(zoom * shrink), np.log(_LARGEST_SCALE)))
    axes = upright @ Rotation.from_quat(splats.quats[:, [1, 2, 3, 0]]).as_matrix() * scales[:, None, :]
    return centers * shrink, axes @ axes.transpose(0, 2, 1)


def _seen_colors(splats: Splats, cameras: Sequence[Camera]) -> np.ndarray:
    """Each colour's mean over the cameras that see it. The base colour counts the unseen sides too."""
    splats = splats.with_sh_degree(min(splats.sh_degree, 3))
    basis, total = np.zeros(splats.shN.shape[:2], np.float32), np.full((len(splats), 1), 1e-9, np.float32)
    for camera in cameras if splats.sh_degree else ():
        rays = splats.means - (camera.center - splats.offset)
        rays = (rays / np.linalg.norm(rays, axis=1, keepdims=True).clip(1e-30)).astype(np.float32)
        seen = in_view(camera, rays @ camera.world_to_camera[:3, :3].T.astype(np.float32))
        weights = np.where(seen, 1, 0.01).astype(np.float32)[:, None]
        basis += weights * higher_basis(rays, splats.sh_degree)
        total += weights
    return np.clip(base_colors(splats) + np.einsum("nk,nkc->nc", basis / total, splats.shN), 0, 1)
