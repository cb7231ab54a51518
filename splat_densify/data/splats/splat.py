"""The .splat format of Kevin Kwok's WebGL viewer."""

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.encoded import Encoded
from splat_densify.data.splats.packing import MAX_LOG_SCALE, base_colors, opacity_column, to_bytes, unit_quats


def encode_splat(splats: Splats) -> Encoded:
    """32 bytes a Gaussian and no header. The most visible come first, since viewers draw while they load."""
    encoded = Encoded()
    encoded.note_offset(splats)
    if splats.antialiased:
        encoded.notes.append(
            "The format cannot mark a model as anti-aliased, so viewers will draw small Gaussians too "
            "strongly. .spz and .compressed.ply keep the mark."
        )
    splats = encoded.limit_degree(splats, 0)
    log_scales = encoded.clip(splats.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE, "scale")
    colors, opacities = encoded.clip(base_colors(splats), 0, 1, "colour"), opacity_column(splats)
    fields = (
        splats.means.astype("<f4").view(np.uint8),
        np.exp(log_scales).astype("<f4").view(np.uint8),
        to_bytes(255 * np.hstack([colors, opacities])),
        to_bytes(128 + 128 * unit_quats(splats.quats)),
    )
    order = np.argsort(-log_scales.sum(axis=1) - np.log(opacities[:, 0]), kind="stable")
    encoded.data = np.hstack(fields)[order].tobytes()
    return encoded
