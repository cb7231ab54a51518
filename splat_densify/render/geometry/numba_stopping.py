"""`find_stops` on the CPU, tile by tile and front to back."""

import math
from typing import Any

import numpy as np
import torch

from splat_densify.kernels.jit import kernel, tasks
from splat_densify.kernels.threads import parallel
from splat_densify.render.geometry.stopping import BEGUN, HALF, MIN_ALPHA, OVER, Stops


def find_stops(info: dict[str, Any]) -> Stops:
    size, ids = (info["height"], info["width"]), info["flatten_ids"].numpy()
    starts = np.append(info["isect_offsets"].numpy(), len(ids))
    columns = {"means2d": 2, "radii": 2, "conics": 3, "opacities": 1, "depths": 1}
    splats = [info[name].detach().contiguous().numpy().reshape(-1, n) for name, n in columns.items()]
    stops = np.full(size, -1), *np.zeros((3, *size), np.float32)
    lists = info["tile_size"], starts, ids
    parallel(_walk, len(starts) - 1, *lists, *splats, np.ones(size, np.float32), stops)
    return Stops(*map(torch.from_numpy, stops))


@kernel
def _walk(
    counter: Any, side: int, starts: Any, ids: Any, means2d: Any, radii: Any, conics: Any, opacities: Any,
    depths: Any, left: Any, stops: Any,
) -> None:  # fmt: skip
    """`left` is each pixel's transmittance so far, or 0 once its middle light is gone."""
    (height, width), (found, own, taken, sums) = left.shape, stops
    across = -(-width // side)
    for tile in tasks(counter, len(starts) - 1):
        x0, y0 = tile % across * side, tile // across * side
        x1, y1 = min(x0 + side, width), min(y0 + side, height)
        waiting = (x1 - x0) * (y1 - y0)
        for entry in range(starts[tile], starts[tile + 1]):
            splat = ids[entry]
            (x, y), (rx, ry), (a, b, c) = means2d[splat], radii[splat], conics[splat]
            opacity, depth = opacities[splat, 0], depths[splat, 0]
            if not opacity >= MIN_ALPHA:
                continue
            reach = math.log(opacity / MIN_ALPHA)
            for row in range(int(max(y - ry, y0)), int(min(y + ry + 1, y1))):
                for column in range(int(max(x - rx, x0)), int(min(x + rx + 1, x1))):
                    before = left[row, column]
                    if before == 0:
                        continue
                    dx, dy = column + 0.5 - x, row + 0.5 - y
                    fall = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
                    if not 0 <= fall <= reach:
                        continue
                    behind = np.float32(before * (1 - opacity * math.exp(-fall)))
                    middle = max(min(before, BEGUN) - max(float(behind), OVER), 0.0)
                    taken[row, column] += middle
                    sums[row, column] += middle * depth
                    if before > HALF >= behind:
                        found[row, column], own[row, column] = splat, middle
                    left[row, column] = behind if behind > OVER else 0
                    waiting -= behind <= OVER
            if not waiting:
                break
