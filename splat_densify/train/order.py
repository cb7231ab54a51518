"""The order in which training visits the photos.

A shuffle leaves runs of like cameras, which pull the Gaussians towards one side of the scene, and gaps, in
which a round judges a part that it has hardly seen. Kernel herding (Chen, Welling and Smola, 2010) avoids
both: each next camera is the one that is least like those just before it.
"""

from collections.abc import Mapping

import numpy as np

_HERD = 256  # the most cameras that are ordered together, since that takes their number squared
_MEMORY = 0.98  # the share of its weight that an earlier camera keeps at each step
_CHANCE = 0.03  # so that passes differ
_TURN = 1.5  # the weight of a camera's direction, against its place in standard deviations
_STEPS = 1024  # likeness is rounded to these, so that machines which round differently agree


class ViewOrder:
    """`order[step]` is a camera's index. Each pass shows each camera once.

    A pass depends only on the seed and its number, so there is no state to save. `poses` are world-to-camera
    matrices by index. Without `spread`, a pass is a plain shuffle.
    """

    def __init__(self, poses: Mapping[int, np.ndarray], seed: int, spread: bool) -> None:
        self._cameras, self._seed = np.array(list(poses)), seed
        self._features = _features(np.array(list(poses.values()))) if spread else None
        self._passes: dict[int, list[int]] = {}

    def __getitem__(self, step: int) -> int:
        number, position = divmod(step, len(self._cameras))
        if number not in self._passes:  # reading ahead may go back and forth between two passes
            self._passes = {n: known for n, known in self._passes.items() if abs(n - number) == 1}
            self._passes[number] = self._cameras[self._pass(number)].tolist()
        return self._passes[number][position]

    def _pass(self, number: int) -> np.ndarray:
        dice = np.random.RandomState([self._seed, number])  # a stream that NumPy keeps fixed
        order = dice.permutation(len(self._cameras))
        if self._features is None:
            return order
        herds = np.array_split(order, -(-len(order) // _HERD))
        return np.concatenate([herd[_herded(_likeness(self._features[herd]), dice)] for herd in herds])


def _features(poses: np.ndarray) -> np.ndarray:
    """[C, 6]: where each camera stands and where it looks."""
    places = -np.einsum("cji,cj->ci", poses[:, :3, :3], poses[:, :3, 3])
    places = (places - places.mean(0)) / (places.std(0).max() or 1)
    return np.hstack([places, _TURN * poses[:, 2, :3]])


def _likeness(features: np.ndarray) -> np.ndarray:
    """[C, C]: a wide and a narrow Gaussian kernel, centred, so that no camera is like all the others."""
    lengths = (features**2).sum(1)
    squares = (lengths[:, None] + lengths - 2 * np.einsum("ik,jk->ij", features, features)).clip(0)
    squares /= max(np.median(squares), 1e-9)
    kernel = np.exp(-2 * squares) + np.exp(-10 * squares)
    return ((kernel - kernel.mean(0) - kernel.mean(1)[:, None] + kernel.mean()) * _STEPS).round() / _STEPS


def _herded(likeness: np.ndarray, dice: np.random.RandomState) -> list[int]:
    costs = likeness.diagonal() / 2 + _CHANCE * dice.standard_normal(likeness.shape)
    recent, order = np.zeros(len(likeness)), []
    for cost in costs:
        order.append(chosen := int((recent + cost).argmin()))
        recent = (recent + likeness[chosen]) * _MEMORY
        recent[chosen] = np.inf
    return order
