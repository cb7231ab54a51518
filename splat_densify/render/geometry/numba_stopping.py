"""`stopping_splats` on the CPU, tile by tile and front to back."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.jit import kernel, tasks
from splat_densify.kernels.threads import parallel
from splat_densify.render.cpu.arrays import as_array
from splat_densify.render.cpu.constants import MIN_ALPHA


def stopping_splats(info: dict[str, Any], light: float) -> Tensor:
    size, ids = (info["height"], info["width"]), as_array(info["flatten_ids"])
    starts = np.append(as_array(info["isect_offsets"]), len(ids))
    columns = {"means2d": 2, "radii": 2, "conics": 3, "opacities": 1}
    splats = [as_array(info[name]).reshape(-1, count) for name, count in columns.items()]
    found, left = np.full(size, -1), np.ones(size, np.float32)
    parallel(_walk, len(starts) - 1, info["tile_size"], starts, ids, *splats, light, left, found)
    return torch.from_numpy(found)


@kernel
def _walk(
    counter: Any, side: int, starts: Any, ids: Any, means2d: Any, radii: Any, conics: Any, opacities: Any,
    light: float, left: Any, found: Any,
) -> None:  # fmt: skip
    """`left` is each pixel's transmittance so far."""
    height, width = found.shape
    across = -(-width // side)
    for tile in tasks(counter, len(starts) - 1):
        x0, y0 = tile % across * side, tile // across * side
        x1, y1 = min(x0 + side, width), min(y0 + side, height)
        waiting = (x1 - x0) * (y1 - y0)
        for entry in range(starts[tile], starts[tile + 1]):
            splat = ids[entry]
            (x, y), (rx, ry), (a, b, c) = means2d[splat], radii[splat], conics[splat]
            opacity = opacities[splat, 0]
            if not opacity >= MIN_ALPHA:
                continue
            reach = math.log(opacity / MIN_ALPHA)
            for row in range(int(max(y - ry, y0)), int(min(y + ry + 1, y1))):
                for column in range(int(max(x - rx, x0)), int(min(x + rx + 1, x1))):
                    if left[row, column] <= light:
                        continue
                    dx, dy = column + 0.5 - x, row + 0.5 - y
                    fall = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
                    if 0 <= fall <= reach:
                        left[row, column] *= 1 - opacity * math.exp(-fall)
                        if left[row, column] <= light:
                            found[row, column] = splat
                            waiting -= 1
            if not waiting:
                break
