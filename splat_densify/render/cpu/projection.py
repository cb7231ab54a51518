"""Projecting 3D Gaussians to screen ellipses, and the gradient of that, sixteen at a time."""

import numpy as np

from splat_densify.kernels.jit import kernel, tasks
from splat_densify.kernels.memory import load_rows, load_some, store_rows, store_some
from splat_densify.kernels.simd import LANES, bits, from_int_bits, select
from splat_densify.render.cpu.ellipse import (
    camera_of,
    ellipse_gradient,
    ellipse_of,
    normalise,
    on_screen,
    rotation_of,
)
from splat_densify.render.cpu.groups import groups, task_count
from splat_densify.render.cpu.vectors import add


@kernel
def project(
    counter: np.ndarray,
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    viewmats: np.ndarray,
    Ks: np.ndarray,
    width: int,
    height: int,
    blur: float,
    antialiased: bool,
    near: float,
    far: float,
    radius_clip: float,
    radii: np.ndarray,
    means2d: np.ndarray,
    depths: np.ndarray,
    conics: np.ndarray,
    compensations: np.ndarray,
) -> None:
    """Fill the last five arrays, [C, N, ...], with zeros for culled and non-finite Gaussians."""
    n = len(means)
    for task in tasks(counter, task_count(n)):
        for c in range(len(viewmats)):
            camera = camera_of(viewmats[c], Ks[c], width, height)
            for i in groups(task, n):
                count, row = min(LANES, n - i), c * n + i
                rotation = rotation_of(normalise(load_rows(quats, i, count, 4))[0])
                mean, scale = load_rows(means, i, count, 3), load_rows(scales, i, count, 3)
                e = ellipse_of(camera, mean, rotation, scale, blur)
                opacity = load_some(opacities, i, count)
                if antialiased:
                    opacity *= e.compensation
                seen, box, centre, depth, conic = on_screen(camera, e, opacity, near, far, radius_clip)
                store_rows(radii, row, count, box)
                store_rows(means2d, row, count, centre)
                store_some(depths, row, count, depth)
                store_rows(conics, row, count, conic)
                if antialiased:
                    store_some(compensations, row, count, select(seen, e.compensation, 0.0))


@kernel
def project_backward(
    counter: np.ndarray,
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    viewmats: np.ndarray,
    Ks: np.ndarray,
    width: int,
    height: int,
    blur: float,
    radii: np.ndarray,
    d_means2d: np.ndarray,
    d_depths: np.ndarray,
    d_conics: np.ndarray,
    d_compensations: np.ndarray,
    d_means: np.ndarray,
    d_quats: np.ndarray,
    d_scales: np.ndarray,
    d_viewmats: np.ndarray,
) -> None:
    """Fill the Gaussians' gradients and add to `d_viewmats` [tasks, C, 4, 4]. Empty arrays are skipped."""
    n = len(means)
    for task in tasks(counter, task_count(n)):
        for c in range(len(viewmats)):
            camera = camera_of(viewmats[c], Ks[c], width, height)
            for i in groups(task, n):
                count, row = min(LANES, n - i), c * n + i
                seen = from_int_bits(load_rows(radii, row, count, 2)[0]) > 0.0
                if c > 0 and bits(seen) == 0:
                    continue
                d_outputs = (
                    load_rows(d_means2d, row, count, 2),
                    load_some(d_depths, row, min(count, d_depths.size)),
                    load_rows(d_conics, row, count, 3),
                    load_some(d_compensations, row, min(count, d_compensations.size)),
                )
                mean, scale = load_rows(means, i, count, 3), load_rows(scales, i, count, 3)
                d_mean, d_quat, d_scale = ellipse_gradient(
                    camera,
                    mean,
                    load_rows(quats, i, count, 4),
                    scale,
                    blur,
                    seen,
                    d_outputs,
                    d_viewmats[task, c],
                )
                earlier = count if c > 0 else 0  # the first camera starts the sums
                store_rows(d_means, i, count, add(load_rows(d_means, i, earlier, 3), d_mean))
                store_rows(d_scales, i, count, add(load_rows(d_scales, i, earlier, 3), d_scale))
                before = load_rows(d_quats, i, earlier, 4)
                store_rows(d_quats, i, count, (before[0] + d_quat[0], *add(before[1:], d_quat[1:])))
