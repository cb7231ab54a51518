"""Cameras as people hold them in a world whose up is z, seen from a frame that is turned by `tilt`."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.dataset import Camera
from splat_densify.data.run_cameras import posed
from splat_densify.data.splats import Splats

RED, GREEN, BLUE = np.eye(3)
TILT = Rotation.from_rotvec([0.9, -0.4, 2.0]).as_matrix()


def camera(tilt, position, heading, pitch):
    """Heading 0 looks along y; a pitch of 90 degrees looks straight down."""
    level = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    to_world = tilt @ Rotation.from_euler("xz", [-pitch, heading], degrees=True).as_matrix() @ level
    K = np.array([[100, 0, 50], [0, 100, 50], [0, 0, 1]])
    return Camera("photo", posed(to_world.T, tilt @ position), K, width=100, height=100)


def orbit(tilt, degrees=360):
    """Five units from the origin, and looking down at it."""
    headings = np.linspace(0, degrees, 12, endpoint=False)
    positions = Rotation.from_euler("z", headings[:, None], degrees=True).apply(
        [0, -5 * np.cos(np.pi / 6), 2.5]
    )
    return [
        camera(tilt, position, heading, 30) for position, heading in zip(positions, headings, strict=True)
    ]


def survey(tilt):
    """Back and forth, looking straight down."""
    return [camera(tilt, [x, y, 5], 180 * (x % 2), 90) for x in range(4) for y in range(4)]


def facing(tilt):
    return [camera(tilt, [x, -5, 0], 0, 0) for x in range(4)]


def shifted(cameras, offset):
    return [replace(c, world_to_camera=posed(c.world_to_camera[:3, :3], c.center + offset)) for c in cameras]


def balls(positions, colors=RED, radius=0.25, **marks):
    count = len(positions)
    return Splats(
        means=np.array(positions),
        quats=np.tile([1, 0, 0, 0], (count, 1)),
        log_scales=np.full((count, 3), np.log(radius)),
        opacity_logits=np.full(count, 6),
        sh0=(np.broadcast_to(colors, (count, 3))[:, None] - 0.5) / 0.2821,
        shN=np.zeros((count, 0, 3)),
        **marks,
    )
