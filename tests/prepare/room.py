"""Photos and videos of the inside of a box with mottled walls, from known cameras."""

from functools import cache

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from tests.data.captures import save

SIZE = (256, 192)
_HALF = np.array([2.0, 1.2, 3.0])


@cache
def _walls(seed):
    noise = np.random.default_rng(seed).normal(size=(6, 384, 384))
    mottled = sum(sigma * gaussian_filter(noise, (0, sigma, sigma)) for sigma in (1.5, 4))
    return np.clip(128 + 50 * mottled / mottled.std(), 0, 255)


def view(eye, yaw=0.0, size=SIZE, focal=0.8, fisheye=False, seed=0):
    """`focal` is in units of the longer side, and `yaw` in degrees."""
    x, y = np.meshgrid(*((np.arange(side) + 0.5 - side / 2) / (focal * max(size)) for side in size))
    radius = np.hypot(x, y) + 1e-9
    rays = np.stack([x, y, radius / np.tan(radius) if fisheye else np.ones_like(x)], -1)
    return _seen(eye, yaw, rays, seed)


def panorama(eye, yaw=0.0, size=(512, 256)):
    x, y = np.meshgrid(*(((np.arange(n) + 0.5) / n - 0.5) * np.pi for n in size))
    return _seen(eye, yaw, np.stack([np.cos(y) * np.sin(2 * x), np.sin(y), np.cos(y) * np.cos(2 * x)], -1), 0)


def depth(eye, yaw, size, focal=0.8):
    x, y = np.meshgrid(*((np.arange(side) + 0.5 - side / 2) / (focal * max(size)) for side in size))
    return _cast(eye, yaw, np.stack([x, y, np.ones_like(x)], -1))[1].min(-1)


def _cast(eye, yaw, rays):
    """The rays in the room's axes, and how far each runs to the wall ahead along each axis."""
    rays = rays @ Rotation.from_euler("y", yaw, degrees=True).as_matrix().T + 1e-12
    return rays, (np.sign(rays) * _HALF - eye) / rays


def _seen(eye, yaw, rays, seed):
    rays, reach = _cast(eye, yaw, rays)
    axis = reach.argmin(-1)[..., None]
    hit = eye + reach.min(-1, keepdims=True) * rays
    wall = 2 * axis + (np.take_along_axis(rays, axis, -1) > 0)
    texel = 192 + 60 * np.take_along_axis(hit, (axis + np.array([1, 2])) % 3, -1)
    grey = map_coordinates(_walls(seed), np.moveaxis(np.concatenate([wall, texel], -1), -1, 0), order=1)
    return Image.fromarray((grey[..., None] * [1, 0.8, 0.6]).astype(np.uint8))


def walk(count):
    """Eyes and yaws of a sideways walk that keeps the far wall in view."""
    return [(np.array([t, 0.3 * np.sin(4 * t), -0.5 * t * t]), -14 * t) for t in np.linspace(-1, 1, count)]


def write_photos(folder, cameras, **options):
    for i, (eye, yaw) in enumerate(cameras):
        save(folder / f"{i:02}.jpg", view(eye, yaw, **options), quality=92)
    return folder


def write_video(path, images, rotation=0, codec="mpeg4", mirror=False, options=None, **settings):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=30)
        stream.width, stream.height = images[0].size
        stream.bit_rate = 20_000_000
        stream.set_display_rotation(rotation, hflip=mirror)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


def position_error(dataset, eyes):
    """The largest distance between true and found cameras after the best similarity, in the room's units."""
    shots = sorted(dataset.model.shots, key=lambda shot: shot.name)
    centers = [np.linalg.inv(shot.world_to_camera)[:3, 3] for shot in shots]
    true, found = (a - a.mean(0) for a in (np.array(eyes), np.array(centers)))
    rotation, _ = Rotation.align_vectors(true, found)
    return np.linalg.norm(
        rotation.apply(found) * np.linalg.norm(true) / np.linalg.norm(found) - true, axis=1
    ).max()
