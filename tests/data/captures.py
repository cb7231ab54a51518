"""Tiny COLMAP datasets to vary."""

import numpy as np
from PIL import Image
from plyfile import PlyData, PlyElement

from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Model, Shot

PINHOLE = Lens("PINHOLE", 64, 48, (60.0, 62.0, 30.5, 25.0))
NAMES = ("a.png", "b.png", "c.png")
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def small_model(names=NAMES, lens=PINHOLE, points=100):
    random = np.random.default_rng(0)
    shots = tuple(Shot(name, 1, (0.96, 0.0, 0.0, 0.28), (i / 2, 0.25, 4.0)) for i, name in enumerate(names))
    cloud = random.uniform(-1, 1, (points, 3)), random.integers(0, 256, (points, 3), np.uint8)
    return Model({1: lens}, shots, *cloud)


def noise(seed=0, size=(64, 48)):
    return np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_capture(root, model=None, sparse="sparse/0", images="images"):
    """The photo of shot i is `noise(i)`."""
    model = model or small_model()
    write_model(root / sparse, model)
    for i, shot in enumerate(model.shots):
        lens = model.lenses[shot.lens_id]
        save(root / images / shot.name, noise(i, (lens.width, lens.height)), format="PNG")
    return root


def as_text(model):
    """The three text files, by name."""

    def row(*fields):
        return " ".join(map(str, fields)) + "\n"

    cameras = [row(i, c.model, c.width, c.height, *c.params) for i, c in model.lenses.items()]
    images = [
        row(i, *s.quaternion, *s.translation, s.lens_id, s.name) + row(1.5, 2.5, -1, 3.5, 4.5, 1)
        for i, s in enumerate(model.shots, 1)
    ]
    pairs = zip(model.points.tolist(), model.colors.tolist(), strict=True)
    points = [row(i, *xyz, *rgb, 0.5, 1, 1) for i, (xyz, rgb) in enumerate(pairs, 1)]
    return {
        "cameras.txt": f"# Number of cameras: {len(cameras)}\n" + "".join(cameras),
        "images.txt": f"# Number of images: {len(images)}\n" + "".join(images),
        "points3D.txt": f"# Number of points: {len(points)}\n" + "".join(points),
    }


def write_text_model(folder, model, change=lambda text: text):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in as_text(model).items():
        changed = change(text)
        (folder / name).write_bytes(changed if isinstance(changed, bytes) else changed.encode())
    return folder


def assert_same_model(a, b):
    assert (a.lenses, a.shots) == (b.lenses, b.shots)
    np.testing.assert_array_equal(a.points, b.points)
    np.testing.assert_array_equal(a.colors, b.colors)


def write_cloud(path, points, colors, names="red green blue", text=False):
    vertices = np.rec.fromarrays([*points.T, *colors.T], names=["x", "y", "z", *names.split()])
    PlyData([PlyElement.describe(vertices, "vertex")], text=text).write(path)


def as_transforms(model, folder="images"):
    """The contents of a transforms.json, for lenses that OpenCV's terms describe."""
    frames = []
    for shot in model.shots:
        lens = model.lenses[shot.lens_id]
        terms = "k1 k2 k3 k4" if "FISHEYE" in lens.model else "k1 k2 p1 p2 k3 k4 k5 k6"
        frames.append(
            {
                "file_path": f"{folder}/{shot.name}",
                "transform_matrix": (np.linalg.inv(shot.world_to_camera) * [1, -1, -1, 1]).tolist(),
                "camera_model": lens.model,
                "w": lens.width,
                "h": lens.height,
                **dict(zip(("fl_x", "fl_y", "cx", "cy"), (*lens.focal, *lens.principal_point), strict=True)),
                **dict(zip(terms.split(), lens.coefficients, strict=False)),
            }
        )
    return {"frames": frames}
