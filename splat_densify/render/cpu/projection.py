"""Projecting 3D Gaussians to screen ellipses, and the gradient of that, sixteen at a time."""

from typing import NamedTuple

import numpy as np

from splat_densify.kernels.jit import kernel, tasks
from splat_densify.kernels.memory import load_rows, load_some, store_rows, store_some
from splat_densify.kernels.simd import LANES, bits, from_int_bits, select
from splat_densify.render.cpu.ellipse import (
    Frustum,
    camera_of,
    conic_of,
    ellipse_gradient,
    ellipse_of,
    normalise,
    on_screen,
    rotation_of,
)
from splat_densify.render.cpu.groups import groups, task_count
from splat_densify.render.cpu.vectors import add


class Geometry(NamedTuple):
    """[N, ...]: of the Gaussians, or their gradients."""

    means: np.ndarray
    quats: np.ndarray
    scales: np.ndarray


class Cameras(NamedTuple):
    viewmats: np.ndarray
    Ks: np.ndarray
    frustum: Frustum


class Ellipses(NamedTuple):
    """[C, N, ...]: of the splats, or their gradients. Empty arrays are skipped."""

    means2d: np.ndarray
    depths: np.ndarray
    forms: np.ndarray
    compensations: np.ndarray


@kernel
def project(
    counter: np.ndarray, geometry: Geometry, opacities: np.ndarray, cameras: Cameras, radii: np.ndarray,
    conics: np.ndarray, ellipses: Ellipses,
) -> None:  # fmt: skip
    """Fill the last three, with zeros for culled and non-finite Gaussians."""
    (means, quats, scales), (viewmats, Ks, frustum), n = geometry, cameras, len(opacities)
    for task in tasks(counter, task_count(n)):
        for c in range(len(viewmats)):
            camera = camera_of(viewmats[c], Ks[c], frustum)
            for i in groups(task, n):
                count, row = min(LANES, n - i), c * n + i
                rotation = rotation_of(normalise(load_rows(quats, i, count, 4))[0])
                mean, scale = load_rows(means, i, count, 3), load_rows(scales, i, count, 3)
                e = ellipse_of(camera, mean, rotation, scale, frustum.blur)
                opacity = load_some(opacities, i, count)
                if frustum.antialiased:
                    opacity *= e.compensation
                splat = on_screen(camera, e, opacity, frustum)
                store_rows(radii, row, count, splat.radii)
                store_rows(conics, row, count, conic_of(splat.form))
                store_rows(ellipses.means2d, row, count, splat.centre)
                store_some(ellipses.depths, row, count, splat.depth)
                store_rows(ellipses.forms, row, count, splat.form)
                if frustum.antialiased:
                    store_some(ellipses.compensations, row, count, select(splat.seen, e.compensation, 0.0))


@kernel
def project_backward(
    counter: np.ndarray, geometry: Geometry, cameras: Cameras, radii: np.ndarray, d_ellipses: Ellipses,
    d_geometry: Geometry, d_viewmats: np.ndarray,
) -> None:  # fmt: skip
    """Fill `d_geometry`, and add to `d_viewmats` [tasks, C, 4, 4] unless it is empty."""
    (means, quats, scales), (viewmats, Ks, frustum), n = geometry, cameras, len(geometry.means)
    (d_means2d, d_depths, d_forms, d_compensations), (d_means, d_quats, d_scales) = d_ellipses, d_geometry
    for task in tasks(counter, task_count(n)):
        for c in range(len(viewmats)):
            camera = camera_of(viewmats[c], Ks[c], frustum)
            for i in groups(task, n):
                count, row = min(LANES, n - i), c * n + i
                seen = from_int_bits(load_rows(radii, row, count, 2)[0]) > 0.0
                if c > 0 and bits(seen) == 0:
                    continue
                d_outputs = (
                    load_rows(d_means2d, row, count, 2),
                    load_some(d_depths, row, min(count, d_depths.size)),
                    load_rows(d_forms, row, count, 3),
                    load_some(d_compensations, row, min(count, d_compensations.size)),
                )
                mean, scale = load_rows(means, i, count, 3), load_rows(scales, i, count, 3)
                gaussian = mean, load_rows(quats, i, count, 4), scale
                d_mean, d_quat, d_scale = ellipse_gradient(
                    camera, gaussian, frustum.blur, seen, d_outputs, d_viewmats[task, c]
                )
                earlier = count if c > 0 else 0  # the first camera starts the sums
                store_rows(d_means, i, count, add(load_rows(d_means, i, earlier, 3), d_mean))
                store_rows(d_scales, i, count, add(load_rows(d_scales, i, earlier, 3), d_scale))
                before = load_rows(d_quats, i, earlier, 4)
                store_rows(d_quats, i, count, (before[0] + d_quat[0], *add(before[1:], d_quat[1:])))
