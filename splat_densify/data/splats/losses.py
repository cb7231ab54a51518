"""What a format could not hold. Each encoder writes the given rows, all drawable, and returns this."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from splat_densify.data.splats.arrays import Splats


@dataclass
class Losses:
    """The rows that were left out, by reason, and what else was lost."""

    dropped: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    _clipped: Counter[str] = field(default_factory=Counter)

    @property
    def notes(self) -> tuple[str, ...]:
        clipped = (
            f"Clipped the {what} of {count:,} Gaussians to the format's range."
            for what, count in self._clipped.items()
            if count
        )
        return *self.remarks, *clipped

    def degree(self, splats: Splats, highest: int) -> int:
        """The SH degree to write. A PLY pads a lower one with zeros, which a compact file need not carry."""
        used = np.flatnonzero(splats.shN.any(axis=(0, 2)))
        degree = int(np.sqrt(used[-1] + 1)) if len(used) else 0
        if degree > highest:
            self.remarks.append(f"SH degree {degree} is cut to {highest}, the format's highest.")
        return min(degree, highest)

    def clip(
        self, values: np.ndarray, low: float, high: float, what: str, counted: np.ndarray | bool = True
    ) -> np.ndarray:
        outside = (values < low) | (values > high)
        self._clipped[what] += int((outside.reshape(len(values), -1).any(axis=1) & counted).sum())
        return values.clip(low, high)
