"""A compressed PLY's byte for an SH coefficient, which has no code for zero.

Zero lies midway between two codes, so each zero of a sparse model is off by half a step. The choice of side
is free, though. Trained coefficients vary most along the harmonics of the directions that the cameras looked
from, so their second moments say which errors would show. Each zero takes the side that best cancels the
errors before it under that weighting (Babai's nearest-plane rounding, 1986).
"""

import numpy as np

from splat_densify.data.splats.packing import to_bytes

_STEPS_PER_UNIT, _MIDDLE = 32, 127.5
_UNIFORM_SHARE = 0.1  # of the weighting, for the directions that no camera looked from


class ShCoder:
    def __init__(self, sample: np.ndarray) -> None:
        """`sample` [M, K, 3] stands for the model's coefficients."""
        values = sample.clip(-4, 4).astype(np.float64)
        moments = np.einsum("nkc,njc->kj", values, values)
        weights = len(moments) * moments / (np.trace(moments) or 1) + _UNIFORM_SHARE * np.eye(len(moments))
        factor = np.linalg.cholesky(np.linalg.inv(weights))
        self._carry = (factor / factor.diagonal()).astype(np.float32)  # of error k to each later coefficient

    def codes(self, shN: np.ndarray) -> np.ndarray:
        """uint8 [N, K, 3], each within half a step of its coefficient."""
        exact = np.ascontiguousarray(_STEPS_PER_UNIT * shN.transpose(1, 0, 2))
        steps, errors = np.floor(exact) + 0.5, np.empty_like(exact)
        # Every other Gaussian starts on the other side, so that overlapping ones cancel what is left.
        side = np.where(np.arange(len(shN)) % 2, 0.5, -0.5)[:, None]
        for k in range(len(exact)):
            wanted = exact[k] - np.tensordot(self._carry[k, :k], errors[:k], 1)
            steps[k] = np.where(exact[k] == 0, np.where(wanted == 0, side, np.sign(wanted) / 2), steps[k])
            errors[k] = wanted - steps[k]
        return to_bytes(_MIDDLE + steps).transpose(1, 0, 2)


def from_codes(codes: np.ndarray) -> np.ndarray:
    return (codes - np.float32(_MIDDLE)) / _STEPS_PER_UNIT
