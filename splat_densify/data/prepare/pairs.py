"""Choosing which pairs of photos to match, since trying all costs the square of their number.

Likeness is the cosine between VLAD vectors (Jégou, Douze, Schmid and Pérez, 2010), normalised word by word.
Their vocabulary is learned from the capture itself, so none has to be downloaded.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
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
_CANDIDATES = 500  # photos with which each is compared for likeness
_CLUSTERING_PASSES = 3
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
    pairs += _most_alike(vectors, np.arange(count), _ALIKE + 1)  # the most alike is the photo itself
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
    earlier = _links(len(vectors), tried)
    earlier = (earlier + earlier.T).tocsr()

    def is_barred(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (labels[first, None] == labels[second]) | (earlier[first][:, second].toarray() > 0)

    apart = np.flatnonzero(labels != np.bincount(labels).argmax())
    return _ordered(_most_alike(vectors, apart, _SECOND_TRY, is_barred))


def groups(count: int, matched: Iterable[Pair]) -> np.ndarray:
    """A label for each photo, shared by those that a chain of matches connects."""
    return connected_components(_links(count, matched), directed=False)[1]


def _links(count: int, pairs: Iterable[Pair]) -> coo_array:
    first, second = np.array(list(pairs), int).reshape(-1, 2).T
    return coo_array((np.ones(len(first)), (first, second)), shape=(count, count))


def _most_alike(
    vectors: np.ndarray,
    photos: np.ndarray,
    wanted: int,
    is_barred: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> list[Pair]:
    """Each of `photos` with the `wanted` that are most like it, leaving out pairs that are barred."""
    best, partners = np.full((len(photos), wanted), -np.inf), np.zeros((len(photos), wanted), int)
    for members, rows in _shelves(vectors, photos) if len(photos) else ():
        cosines = vectors[photos[rows]] @ vectors[members].T
        if is_barred:
            cosines[is_barred(photos[rows], members)] = -np.inf
        scores = np.hstack([best[rows], cosines])
        candidates = np.hstack([partners[rows], np.broadcast_to(members, cosines.shape)])
        top = np.argsort(-scores, axis=1, kind="stable")[:, :wanted]
        best[rows], partners[rows] = (np.take_along_axis(a, top, 1) for a in (scores, candidates))
    found = np.isfinite(best)
    return list(zip(photos[found.nonzero()[0]].tolist(), partners[found].tolist(), strict=True))


def _shelves(vectors: np.ndarray, photos: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clusters of like photos, each with the positions in `photos` of those that are to be compared with it.

    A photo is compared with its nearest clusters until it has met _CANDIDATES others. This is an inverted
    file (Sivic and Zisserman, 2003), with as many clusters as there are photos in each.
    """
    count = len(vectors)
    if count <= _CANDIDATES:
        yield np.arange(count), np.arange(len(photos))
        return
    centres = vectors[:: math.isqrt(count)]
    for _ in range(_CLUSTERING_PASSES):
        labels = (vectors @ centres.T).argmax(axis=1)
        membership = coo_array((np.ones(count, np.float32), (labels, np.arange(count))))
        centres = _unit(membership.tocsr() @ vectors)
    order = np.argsort(-(vectors @ centres.T)[photos], axis=1)
    sizes = np.bincount(labels)[order]
    is_visited = np.zeros(order.shape, bool)
    np.put_along_axis(is_visited, order, sizes.cumsum(axis=1) - sizes < _CANDIDATES, 1)
    for label, visitors in enumerate(is_visited.T):
        yield np.flatnonzero(labels == label), np.flatnonzero(visitors)


def _ordered(pairs: Iterable[Pair]) -> set[Pair]:
    return {(min(i, j), max(i, j)) for i, j in pairs if i != j}


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
