"""Two ray-traced captures on which large steps make a short run collapse."""

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates

from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Model, Shot

WIDTH, HEIGHT = 64, 48
NOISE = np.random.default_rng(0).random((3, 16, 16, 16))


def marble(points, size):
    """[N, 3] from 0 to 1, with features of that size."""
    return np.stack(
        [map_coordinates(channel, points.T / size, order=1, mode="grid-wrap") for channel in NOISE], 1
    )


def write(folder, eyes, aims, trace, focal):
    """`trace(eye, rays)` gives each ray's point and colour, and whether it hit anything."""
    (folder / "images").mkdir(parents=True)
    u, v = np.meshgrid(np.arange(WIDTH) + 0.5 - WIDTH / 2, np.arange(HEIGHT) + 0.5 - HEIGHT / 2)
    rays = np.stack([u.ravel(), v.ravel(), np.full(u.size, focal)], 1)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    dice, shots, cloud = np.random.default_rng(1), [], []
    for index, (eye, aim) in enumerate(zip(eyes, aims, strict=True)):
        forward = (aim - eye) / np.linalg.norm(aim - eye)
        right = np.cross([0, 1, 0], forward) / np.linalg.norm(np.cross([0, 1, 0], forward))
        turn = np.array([right, np.cross(forward, right), forward])
        points, colors, hit = trace(eye, rays @ turn)
        colors = (255 * colors).astype(np.uint8)
        shots.append(Shot.at(f"{index:02}.png", 1, np.column_stack([turn, -turn @ eye])))
        Image.fromarray(colors.reshape(HEIGHT, WIDTH, 3)).save(folder / "images" / shots[-1].name)
        chosen = dice.choice(np.flatnonzero(hit), 40, replace=False)
        cloud.append((points[chosen], colors[chosen]))
    lens = Lens("SIMPLE_PINHOLE", WIDTH, HEIGHT, (focal, WIDTH / 2, HEIGHT / 2))
    write_model(
        folder / "sparse/0", Model({1: lens}, tuple(shots), *map(np.vstack, zip(*cloud, strict=True)))
    )
    return folder


def walk_through(folder):
    """A long corridor, whose walls are much nearer than its ends."""

    def trace(eye, rays):
        depths = ((np.sign(rays) * [1.0, 0.8, 16.0] - eye) / rays).min(1)
        points = eye + depths[:, None] * rays
        return points, marble(points, 0.6), depths > 0

    along = np.linspace(-12, 12, 33)
    eyes = np.stack([0.3 * np.sin(along), 0.1 * np.cos(2 * along), along], 1)
    return write(folder, eyes, eyes + np.array([0.15, 0.05, 1]), trace, 50.0)


def dark_object(folder):
    """A small, dim ball in front of black."""

    def trace(eye, rays):
        along = -rays @ eye
        square = 0.4**2 + along**2 - eye @ eye
        points = eye + (along - np.sqrt(np.abs(square)))[:, None] * rays
        return points, 0.35 * marble(points, 0.1) * (square > 0)[:, None], square > 0

    angles = np.linspace(0, 2 * np.pi, 25, endpoint=False)
    eyes = np.stack([4 * np.sin(angles), np.sin(3 * angles) - 1, 4 * np.cos(angles)], 1)
    return write(folder, eyes, 0 * eyes + 0.01, trace, 170.0)
