"""Small models and gradients for the optimiser's tests."""

import io

import torch

SHAPES = {"means": (3,), "quats": (4,), "scales": (3,), "opacities": (), "sh0": (1, 3), "shN": (15, 3)}
RATES = dict.fromkeys(SHAPES, 0.01)
EVERYTHING = {"weight_decay": 0.1, "momentum": 0.8, "centered": True, "warmup": 0.4}


def noise(*shape, seed=0, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, device="cpu").to(device, dtype)


def make_params(count, device="cpu"):
    return torch.nn.ParameterDict(
        {
            name: noise(count, *row, seed=seed, device=device)
            for seed, (name, row) in enumerate(SHAPES.items())
        }
    )


def step_all(params, optimizers, seed):
    for name, param in params.items():
        param.grad = noise(*param.shape, seed=100 + seed, device=param.device)
        optimizers[name].step()


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)
