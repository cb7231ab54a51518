"""Small scenes that two renderers must agree on, and the recording of one renderer's answers."""

import numpy as np
import torch

from splat_densify.render import blend_weights, rasterization

WIDTH, HEIGHT, GAUSSIANS = 44, 35, 60
CASES = {
    "colours": {"packed": False},
    "packed": {"packed": True},
    "harmonics": {"packed": False, "sh_degree": 3},
    "antialiased": {"packed": False, "rasterize_mode": "antialiased"},
    "depth": {"packed": False, "render_mode": "RGB+D"},
    "background": {"packed": False},
}
LEARNED = ("means", "quats", "scales", "opacities", "colors")
# Relative L2 errors. gsplat is built with fast maths, and a pixel at the alpha cut may fall on either side.
IMAGE_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 1e-2


def scene(case):
    """The inputs of a case. RandomState's stream is frozen, so recordings need not hold them."""
    random = np.random.RandomState(0)
    viewmats = np.tile(np.eye(4), (2, 1, 1))
    viewmats[1, :3] = [[0.8, 0, 0.6, -1.8], [0, 1, 0, 0.1], [-0.6, 0, 0.8, 0.7]]
    harmonics = "sh_degree" in CASES[case]
    inputs = {
        "means": random.uniform((-2, -1.5, 2), (2, 1.5, 4), (GAUSSIANS, 3)),
        "quats": random.normal(size=(GAUSSIANS, 4)),
        "scales": np.exp(random.uniform(-3.5, -1, (GAUSSIANS, 3))),
        "opacities": random.uniform(0.05, 0.95, GAUSSIANS),  # Releases of gsplat cap alpha differently.
        "colors": random.normal(0, 0.4, (GAUSSIANS, 16, 3)) if harmonics else random.rand(GAUSSIANS, 3),
        "viewmats": viewmats,
        "Ks": np.tile([[40.0, 0, 21], [0, 42, 18], [0, 0, 1]], (2, 1, 1)),
    }
    return inputs | {"backgrounds": random.rand(2, 3)} if case == "background" else inputs


def answers(case, device):
    """Images, and the gradients of a fixed random loss."""

    def tensor(values):
        return torch.tensor(values, dtype=torch.float32, device=device)

    inputs = {name: tensor(values).requires_grad_(name in LEARNED) for name, values in scene(case).items()}
    image, alpha, info = rasterization(**inputs, width=WIDTH, height=HEIGHT, absgrad=True, **CASES[case])
    random = np.random.RandomState(1)
    sum((output * tensor(random.normal(size=output.shape))).sum() for output in (image, alpha)).backward()
    absgrad = info["means2d"].absgrad
    if CASES[case]["packed"]:
        rows = info["camera_ids"].long(), info["gaussian_ids"].long()
        absgrad = absgrad.new_zeros(2, GAUSSIANS, 2).index_put(rows, absgrad)
    results = {
        "image": image,
        "alpha": alpha,
        "absgrad": absgrad,
        "blend_weights": blend_weights(info, tensor(random.rand(2, HEIGHT, WIDTH, 1)), GAUSSIANS),
        **{f"{name}.grad": inputs[name].grad for name in LEARNED},
    }
    return {name: values.detach().cpu().numpy() for name, values in results.items()}


def errors(ours, theirs):
    return {
        name: float(np.linalg.norm(ours[name] - theirs[name]) / np.linalg.norm(theirs[name])) for name in ours
    }


def disagreements(ours, theirs):
    """The errors that are too large, or not numbers."""
    return {
        name: error
        for name, error in errors(ours, theirs).items()
        if not error <= (IMAGE_TOLERANCE if name in ("image", "alpha") else GRADIENT_TOLERANCE)
    }


def record(folder, case, results):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / f"{case}.npz", **results)


def recorded(folder, case):
    with np.load(folder / f"{case}.npz") as file:
        return dict(file)
