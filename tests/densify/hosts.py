"""A small model, real renderings of it, and renderings whose gradients a test dictates."""

import gsplat
import torch

from splat_densify.render import rasterization

ONE_RADIUS = gsplat.__version__.startswith("1.4")
WIDTH, HEIGHT = 64, 48
# One round, which leaves nothing to chance.
EVERY_STEP = {
    "refine_start_iter": 0,
    "refine_every": 1,
    "refine_stop_iter": 2,
    "reset_every": 0,
    "sampling": 0,
}


def make_model(count, device="cpu", seed=0, opacity_shape=(), optimizer=torch.optim.Adam):
    """Opaque, mid-sized Gaussians with warm optimisers. The frozen `ids` trace each row to its origin."""
    generator = torch.Generator().manual_seed(seed)

    def noise(*shape):
        return torch.randn(count, *shape, generator=generator, device="cpu").to(device)

    tensors = {
        "means": noise(3),
        "quats": noise(4),
        "scales": noise(3) * 0.2 - 3.5,
        "opacities": noise(*opacity_shape) * 0.2,
        "sh0": noise(1, 3),
    }
    params = torch.nn.ParameterDict({name: torch.nn.Parameter(value) for name, value in tensors.items()})
    optimizers = {name: optimizer([param], lr=1e-6) for name, param in params.items()}
    for name, param in params.items():
        param.grad = torch.ones_like(param)
        optimizers[name].step()
        param.grad = None
    ids = torch.arange(count, dtype=torch.float32, device=device)
    params["ids"] = torch.nn.Parameter(ids, requires_grad=False)
    return params, optimizers


def for_gsplat(model):
    """gsplat 1.4's operations need an optimiser even for a frozen parameter."""
    params, optimizers = model
    return params, {**optimizers, "ids": torch.optim.SGD([params["ids"]], lr=0)}


def cameras(count, device, first=0):
    """`viewmats` and `Ks` on a circle around the model. Each camera sees most of it, but not all."""
    angles = 0.9 * torch.arange(first, first + count, device="cpu")
    viewmats = torch.eye(4, device="cpu").repeat(count, 1, 1)
    viewmats[:, 0, 0] = viewmats[:, 2, 2] = angles.cos()
    viewmats[:, 0, 2], viewmats[:, 2, 0], viewmats[:, 2, 3] = angles.sin(), -angles.sin(), 4.0
    intrinsics = torch.tensor([[60.0, 0, WIDTH / 2], [0, 60, HEIGHT / 2], [0, 0, 1]], device="cpu")
    return viewmats.to(device), intrinsics.repeat(count, 1, 1).to(device)


def activated(params):
    """The first five arguments of a rasterization."""
    colors = params["sh0" if "sh0" in params else "features_dc"][:, 0].sigmoid()
    opacities = params["opacities"].flatten().sigmoid()
    return params["means"], params["quats"], params["scales"].exp(), opacities, colors


def draw(params, count=1, first=0, **options):
    """The info and the loss of a real rendering: by gsplat's kernels on CUDA, and by ours on the CPU."""
    views = cameras(count, params["means"].device, first)
    renderer = gsplat.rasterization if params["means"].is_cuda else rasterization
    image, _, info = renderer(*activated(params), *views, WIDTH, HEIGHT, **options)
    return info, (image - 0.7).square().mean()


def render(
    params, gradient, sensitivity=None, radii=None, packed=False, absgrad=True, key="means2d", head=None
):
    """An info, and a loss whose backward pass gives the stated statistics: [N], or [C, N] for C cameras."""
    logits = params["opacities"].flatten()
    like = {"device": logits.device, "dtype": torch.float32}
    gradient = torch.as_tensor(gradient, **like)
    shape = (len(gradient) if gradient.dim() == 2 else 1, len(logits))
    cameras = shape[0]
    radii = torch.as_tensor(1 if radii is None else radii, device=logits.device).int().expand(shape)
    sensitivity = torch.as_tensor(1.0 if sensitivity is None else sensitivity, **like) * (radii > 0)
    gradient = gradient * (radii > 0)

    pull = torch.stack([0.6 * gradient / WIDTH, -0.8 * gradient / HEIGHT], -1) * 2 / cameras
    means2d = params["means"][:, :2].expand(*shape, 2) * 1
    opacities = torch.sigmoid(logits if head is None else head(logits)).expand(shape)
    radii, camera_ids, ids = torch.stack([radii, radii], -1), None, None
    if packed:
        where = (radii[..., 0] > 0).nonzero(as_tuple=True)
        means2d, opacities, radii, pull, sensitivity = (
            values[where] for values in (means2d, opacities, radii, pull, sensitivity)
        )
        camera_ids, ids = where
    if ONE_RADIUS:
        radii = radii[..., 0]
    if absgrad:
        means2d.absgrad = pull.abs()
    info = {key: means2d, "opacities": opacities, "radii": radii, "gaussian_ids": ids}
    info.update(width=WIDTH, height=HEIGHT, n_cameras=cameras, camera_ids=camera_ids)
    return info, (means2d * pull).sum() - (opacities / opacities.detach() * sensitivity).sum() / cameras


def train_step(strategy, model, state, step, gradient, *args, pixel_map=None, hook=None, **kwargs):
    params, optimizers = model
    info, loss = render(params, gradient, *args, **kwargs)
    strategy.step_pre_backward(params, optimizers, state, step, info)
    loss.backward()
    params.zero_grad()
    if pixel_map is not None:
        strategy.observe_map(state, info, pixel_map)
    strategy.step_post_backward(params, optimizers, state, step, info, **(hook or {}))


def one_round(strategy, model, gradient, *args, state=None, **kwargs):
    """Run step 1. Returns how many rows descend from each Gaussian (0: removed, 2: grown), and the state."""
    count = len(model[0]["means"])
    state = strategy.initialize_state() if state is None else state
    train_step(strategy, model, state, 1, gradient, *args, **kwargs)
    return descendants(model, count), state


def descendants(model, count):
    return torch.bincount(model[0]["ids"].long(), minlength=count).tolist()


def noise(model, seed, scale=1.0):
    means = model[0]["means"]
    values = torch.rand(len(means), generator=torch.Generator().manual_seed(seed), device="cpu")
    return (values * scale + scale * 1e-3).to(means.device)


def snapshot(model):
    return {name: param.detach().clone() for name, param in model[0].items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


class Scene:
    """Keeps a tensor of its own aligned with the Gaussians, as a gsplat 1.6 scene does."""

    def __init__(self, count, device="cpu"):
        self.ids = torch.arange(count, device=device)

    def on_remove(self, mask):
        self.ids = self.ids[~mask]

    def on_duplicate(self, sel):
        self.ids = torch.cat([self.ids, self.ids[sel]])

    def on_split(self, sel, rest):
        self.ids = self.ids[torch.cat([rest, sel, sel])]
