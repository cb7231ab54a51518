"""The palette of higher harmonics, found by k-means on the error that would be seen.

A Gaussian with coefficients x that takes the entry c is off by b(d) . (x - c) along a direction d, where b is
the basis. The mean of that error over the directions that it is seen from goes into its base colour.
What is left is (x - c)' M (x - c), where M is the covariance of b over those directions, weighted by pixels.
That is linear in c and c c', so one matrix product compares all Gaussians with all entries.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from splat_densify.color import SH_C0
from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.sight import Sight, prominence

LARGEST_PALETTE = 2**16  # in version 2

_EVERYWHERE = 0.03  # the weight of all directions alike, so that views off the cameras' path stay sound
_LEAST_WEIGHT = 0.02  # as a share of the mean: no camera may have seen a Gaussian that a viewer will
_ROUNDS = 4
_WORK = 2e8  # the most comparisons of a Gaussian with an entry in one round
_LARGEST_SET, _SAMPLE, _BLOCK = 2**17, 2**15, 2**10


@dataclass
class Palette:
    entries: np.ndarray  # [P, K, 3]
    labels: np.ndarray  # [N]
    shifts: np.ndarray  # [N, 3], to add to sh0


class _Costs:
    """What each entry would cost some Gaussians."""

    def __init__(self, values: np.ndarray, metrics: np.ndarray) -> None:
        self.values, self._higher = values, values.shape[1]
        self._i, self._j = np.triu_indices(self._higher)
        pulls = metrics @ values
        self.sizes = np.einsum("nkc,nkc->n", values, pulls)  # what an entry of zeros would cost
        self.terms = np.hstack([pulls.reshape(len(values), -1), metrics[:, self._i, self._j]])

    def cheapest(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each Gaussian's label, and its cost."""
        products = entries @ entries.transpose(0, 2, 1) * (2 - np.eye(self._higher))
        factors = np.hstack([-2 * entries.reshape(len(entries), -1), products[:, self._i, self._j]]).T
        factors = np.ascontiguousarray(factors, np.float32)
        labels, costs = np.empty(len(self.values), int), self.sizes.copy()
        for start in range(0, len(labels), _BLOCK):
            part = slice(start, start + _BLOCK)
            table = self.terms[part] @ factors
            labels[part] = table.argmin(axis=1)
            costs[part] += table[np.arange(len(table)), labels[part]]
        return labels, costs.clip(0)

    def best_entries(self, labels: np.ndarray) -> np.ndarray:
        """One for each label that is in use."""
        labels, split = np.unique(labels, return_inverse=True)[1], 3 * self._higher
        sums = csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))) @ self.terms
        metrics = np.empty((len(sums), self._higher, self._higher))
        metrics[:, self._i, self._j] = metrics[:, self._j, self._i] = sums[:, split:]
        return np.linalg.solve(metrics, sums[:, :split].reshape(len(sums), -1, 3))

    def clustered(self, count: int) -> np.ndarray:
        """Lloyd's algorithm, from Gaussians that are drawn by how much they have to lose."""
        draws = np.random.default_rng(0).exponential(size=len(self.sizes)) / (self.sizes + 1e-20)
        entries = self.values[np.argsort(draws)[:count]]
        if 1 < count < len(self.values):  # or those with nothing to lose would have no entry near them
            entries[-1] = 0
        for _ in range(_ROUNDS):
            entries = self.best_entries(self.cheapest(entries)[0])
        return entries


class _Viewing:
    """The metric M and the mean of the basis, for any of `rows`."""

    def __init__(self, splats: Splats, rows: np.ndarray, degree: int, sight: Sight | None) -> None:
        self._splats, self._rows, self._degree, self._sight = splats, rows, degree, sight
        self._higher = (degree + 1) ** 2 - 1
        if sight is None:
            weights = prominence(splats.with_sh_degree(0).select(rows))
        else:
            weights = sight.pixels.sum(axis=1, dtype=np.float32)[rows]
        self._unit = np.float32(weights.mean() or 1)
        self._weights = (weights / self._unit + _LEAST_WEIGHT).astype(np.float32)

    def __call__(self, members: np.ndarray) -> tuple[_Costs, np.ndarray]:
        rows, weights = self._rows[members], self._weights[members]
        metrics = (
            weights[:, None, None] * np.eye(self._higher, dtype=np.float32) * (_EVERYWHERE / (4 * np.pi))
        )
        means = np.zeros((len(rows), self._higher), np.float32)
        if self._sight is not None:
            for start in range(0, len(rows), _BLOCK):
                part = slice(start, start + _BLOCK)
                offsets = self._splats.means[rows[part], None] - self._sight.eyes.astype(np.float32)
                offsets /= np.abs(offsets).max(axis=2, keepdims=True) + np.float32(1e-30)
                offsets /= np.sqrt(np.einsum("nvd,nvd->nv", offsets, offsets).clip(1))[..., None]
                basis = higher_basis(offsets.reshape(-1, 3), self._degree).T
                basis = basis.reshape(self._higher, len(offsets), -1).transpose(1, 0, 2)
                seen = basis * (self._sight.pixels[rows[part], None].astype(np.float32) / self._unit)
                sums = seen.sum(axis=2)
                means[part] = sums / ((1 + _EVERYWHERE) * weights[part, None])
                metrics[part] += seen @ basis.transpose(0, 2, 1) - sums[:, :, None] * means[part, None]
        return _Costs(self._values(rows), metrics), means

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._splats.shN[rows, : self._higher].clip(-8, 8)


def find_palette(
    splats: Splats,
    rows: np.ndarray,
    degree: int,
    size: int,
    rounded: Callable[[np.ndarray], np.ndarray],
    sight: Sight | None = None,
) -> Palette:
    """At most `size` entries for the Gaussians `rows`. `rounded` gives entries as the file will hold them."""
    viewing = _Viewing(splats, rows, degree, sight)
    labels, shifts = np.empty(len(rows), int), np.empty((len(rows), 3), np.float32)
    parts, first = [], 0
    for members, count in _groups(viewing, len(rows), size):
        costs, means = viewing(members)
        entries = rounded(costs.clustered(count)).astype(np.float32)
        used, chosen = np.unique(costs.cheapest(entries)[0], return_inverse=True)
        entries = entries[used]
        labels[members] = first + chosen
        shifts[members] = np.einsum("nk,nkc->nc", means, costs.values - entries[chosen]) / SH_C0
        parts.append(entries)
        first += len(entries)
    return Palette(np.concatenate(parts), labels, shifts)


def _groups(viewing: _Viewing, count: int, size: int) -> list[tuple[np.ndarray, int]]:
    """Sets of like Gaussians, each with its share of the entries. They bound the time and the memory."""
    wanted = min(int(np.ceil(count * size / _WORK)), size)
    if wanted == 1:
        return [(np.arange(count), size)]
    centres = viewing(np.arange(0, count, count // _SAMPLE + 1))[0].clustered(wanted)
    blocks = np.array_split(np.arange(count), count // _SAMPLE + 1)
    found = [viewing(block)[0].cheapest(centres) for block in blocks]
    labels, costs = map(np.concatenate, zip(*found, strict=True))
    sets = (np.flatnonzero(labels == label) for label in np.unique(labels))
    groups = [part for members in sets for part in np.array_split(members, len(members) // _LARGEST_SET + 1)]
    needs = np.array([np.sqrt(costs[members], dtype=float).sum() + 1e-20 for members in groups])
    shares = 1 + ((size - len(groups)) * needs / needs.sum()).astype(int)
    return list(zip(groups, shares.tolist(), strict=True))
