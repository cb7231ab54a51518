"""What the encoder of a compact format returns. Each takes at least one Gaussian, and all are drawable."""

from dataclasses import dataclass, field

import numpy as np

from splat_densify.data.splats.arrays import Splats


@dataclass
class Encoded:
    """A file's bytes, the rows that it could not hold by reason, and what else it lost."""

    data: bytes = b""
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note_offset(self, splats: Splats) -> None:
        if splats.offset.any():
            offset = tuple(splats.offset.tolist())
            self.notes.append(f"The format has no place for the offset: add {offset} to its positions.")

    def limit_degree(self, splats: Splats, degree: int) -> Splats:
        if splats.sh_degree > degree:
            self.notes.append(f"SH degree {splats.sh_degree} is cut to {degree}, the format's highest.")
        return splats.with_sh_degree(min(splats.sh_degree, degree))

    def clip(self, values: np.ndarray, low: float, high: float, what: str) -> np.ndarray:
        outside = ((values < low) | (values > high)).reshape(len(values), -1).any(axis=1)
        if outside.any():
            self.notes.append(f"Clipped the {what} of {outside.sum():,} Gaussians to the format's range.")
        return values.clip(low, high)
