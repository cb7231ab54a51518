"""Choosing which pairs of photos to match, since trying all costs the square of their number.

Likeness is the cosine between VLAD vectors (Jégou, Douze, Schmid and Pérez, 2010), normalised word by word.
Their vocabulary is learned from the capture itself, so none has to be downloaded.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from splat_densify.data.prepare.stills import Still

Pair = tuple[int, int]  # indices of two stills, the lower first

ALL_PAIRS_UP_TO = 30  # photos

_STEPS = (1, 2, 3, 5, 8)  # between a photo and those after it in name order
_ALIKE = 16
_NEARBY = 8  # by GPS
_SECOND_TRY = 24
_WORDS = 64
_TRAINING_DESCRIPTORS = 40_000


def signatures(count: int, descriptors: Callable[[int], np.ndarray]) -> np.ndarray:
    """A unit vector for each photo, from its descriptors [N, D]. They are asked for one photo at a time."""
    random = np.random.default_rng(0)
    each = 1 + _TRAINING_DESCRIPTORS // count
    sample = np.vstack([random.permutation(descriptors(i))[:each] for i in range(count)]).astype(np.float32)
    if len(sample) < _WORDS:
        return np.zeros((count, 1), np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about words that end up unused, which do no harm
        words, _ = kmeans2(sample, random.permutation(sample)[:_WORDS], minit="matrix")
    vectors = np.zeros((count, *words.shape), np.float32)
    for index, vector in enumerate(vectors):
        if len(own := descriptors(index).astype(np.float32)):
            nearest, _ = vq(own, words)
            np.add.at(vector, nearest, own - words[nearest])
    return _unit(_unit(vectors).reshape(count, -1))


def all_pairs(count: int) -> set[Pair]:
    return set(combinations(range(count), 2))


def likely_pairs(stills: Sequence[Still], vectors: np.ndarray) -> set[Pair]:
    """Each photo with the next ones by name, with those most like it, and with those taken nearest to it."""
    count = len(stills)
    pairs = [(i, i + step) for step in _STEPS for i in range(count - step)]
    pairs += [(i, j) for i in range(count) for j in _most_alike(vectors, i)[: _ALIKE + 1]]
    placed = [i for i, still in enumerate(stills) if still.place]
    if len({stills[i].place for i in placed}) > _NEARBY:
        north, east = np.radians(np.array([stills[i].place for i in placed])).T
        globe = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
        _, nearest = KDTree(globe).query(globe, _NEARBY + 1)
        pairs += [(i, placed[j]) for i, row in zip(placed, nearest, strict=True) for j in row]
    return _ordered(pairs)


def bridging_pairs(vectors: np.ndarray, matched: Iterable[Pair], tried: set[Pair]) -> set[Pair]:
    """A second try for photos outside the largest group: the most alike of other groups, not yet tried."""
    labels = groups(len(vectors), matched)
    pairs = []
    for i in np.flatnonzero(labels != np.bincount(labels).argmax()).tolist():
        others = (j for j in _most_alike(vectors, i) if labels[j] != labels[i])
        pairs += [(i, j) for j in others if (min(i, j), max(i, j)) not in tried][:_SECOND_TRY]
    return _ordered(pairs)


def groups(count: int, matched: Iterable[Pair]) -> np.ndarray:
    """A label for each photo, shared by those that a chain of matches connects."""
    first, second = np.array(list(matched), int).reshape(-1, 2).T
    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _most_alike(vectors: np.ndarray, index: int) -> list[int]:
    return np.argsort(-(vectors @ vectors[index]), kind="stable").tolist()


def _ordered(pairs: Iterable[Pair]) -> set[Pair]:
    return {(min(i, j), max(i, j)) for i, j in pairs if i != j}


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
