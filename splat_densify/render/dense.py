"""The reference for the GPU's rasterizer: every Gaussian against every pixel, in float64. For tiny inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, trial_values
from splat_densify.render.back_end import Options, Rendering, Scene
from splat_densify.render.channels import to_blend
from splat_densify.render.cpu.constants import FRUSTUM_MARGIN, MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from splat_densify.render.geometry.opaque import rotated
from splat_densify.render.in_view import trial_model, trial_shot


def rasterize(scene: Scene, options: Options) -> Rendering:
    """Of one camera and colours without harmonics. It returns no `info`."""
    means, quats, scales, opacities, colors, (viewmat,), (K,) = (t.double() for t in scene[:7])  # type: ignore[union-attr]
    points = means @ viewmat[:3, :3].T + viewmat[:3, 3]
    depths, size = points[:, 2], K.new_tensor([scene.width, scene.height])
    centres = (points @ K.T)[:, :2] / depths[:, None]
    held = centres.clamp(-FRUSTUM_MARGIN / 2 * size, (1 + FRUSTUM_MARGIN / 2) * size)
    jacobians = (K[:2] @ viewmat[:3, :3] - held[..., None] * viewmat[2, :3]) / depths[:, None, None]
    unit = torch.nn.functional.normalize(quats)[:, None]
    axes = rotated(jacobians, unit[..., :1], -unit[..., 1:].expand(-1, 2, -1)) * scales[:, None]
    (xx, xy), (_, yy) = (axes @ axes.mT).permute(1, 2, 0)
    sharp, xx, yy = xx * yy - xy * xy, xx + options.eps2d, yy + options.eps2d
    det = xx * yy - xy * xy
    if options.rasterize_mode == "antialiased":
        opacities = opacities * (sharp / det).sqrt()

    columns, rows = (torch.arange(n, device=K.device) + 0.5 for n in (scene.width, scene.height))
    dx, dy = columns[:, None] - centres[:, 0], rows[:, None, None] - centres[:, 1]
    alphas = (opacities * ((xy * dx * dy - (yy * dx * dx + xx * dy * dy) / 2) / det).exp()).clamp(
        max=MAX_ALPHA
    )
    order = depths.argsort()
    alphas = alphas.where((alphas >= MIN_ALPHA) & (depths >= options.near_plane), 0)[..., order]
    behind = (1 - alphas).cumprod(-1)
    weights = (alphas * behind / (1 - alphas)).where(behind > MIN_TRANSMITTANCE, 0)
    channels = to_blend(lambda: colors.view(len(means), -1), depths, options.render_mode)
    return (weights @ channels[order]).float()[None], weights.sum(-1, keepdim=True).float()[None], {}


def trial_rendering(rasterize: Function, device: torch.device) -> Sequence[Tensor]:
    means, log_scales, quats, logits, sh0, _ = trial_model(device).params.values()
    shot = trial_shot(device)
    scene = Scene(means, quats, log_scales.exp(), logits.sigmoid(), sh0[:, 0], *shot[:4])
    options = Options(shot.near, render_mode="RGB+D", absgrad=True, rasterize_mode="antialiased")
    pictures = rasterize(scene, options)[:2]
    learned = means, log_scales, quats, logits, sh0, shot.viewmat
    return *pictures, *torch.autograd.grad(
        pictures, learned, [trial_values(device, *t.shape) for t in pictures]
    )
