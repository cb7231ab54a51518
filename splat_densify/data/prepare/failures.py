"""Why a capture gave no poses, and what to shoot differently."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from splat_densify.data.prepare.pairs import Pair, groups
from splat_densify.data.prepare.stills import Still
from splat_densify.data.survey import evenly
from splat_densify.data.wording import counted, one_per_line, some_of
from splat_densify.errors import InputError

FEWEST_PHOTOS = 3
FEWEST_FEATURES = 100  # COLMAP starts a model from no fewer matches

_LEAST_SHARE = 1 / 3  # of the photos, for a model to count as the capture's
_WELL_MATCHED = 40  # matches between neighbours
_PAIRS_JUDGED = 100
_FOCALS = np.geomspace(0.3, 20, 12)  # in units of the longer side
_LONGEST_REAL_FOCAL = 5.0
_NO_PARALLAX, _LITTLE_PARALLAX = 0.002, 0.005  # of the longer side

Correspondences = Callable[[Pair], tuple[np.ndarray, np.ndarray]]

_WALK = (
    "Walk round the subject, or sideways past it, and take a photo at every step. A panorama from one spot "
    "holds no depth."
)
_OVERLAP = (
    "Take photos closer together, so that each shares two thirds of its view with the next, and turn by at "
    "most 15 degrees between them. From a video, take more with --frames."
)


def needed(count: int) -> int:
    """How many of `count` photos a model must hold."""
    return max(FEWEST_PHOTOS, math.ceil(_LEAST_SHARE * count))


def check_count(stills: Sequence[Still]) -> None:
    if len(stills) < FEWEST_PHOTOS:
        raise InputError(
            f"Too few photos: {len(stills)} can be used, and poses need at least {FEWEST_PHOTOS}. "
            "Take 20 or more while you walk round the subject, or film the walk."
        )


def check_features(stills: Sequence[Still], features: Sequence[int]) -> None:
    blank = [still.name for still, count in zip(stills, features, strict=True) if count < FEWEST_FEATURES]
    if len(stills) - len(blank) < needed(len(stills)):
        raise InputError(
            f"Too little detail in {len(blank):,} of {counted(len(stills), 'photo')} ({some_of(blank)}): "
            "they are blurred, dark, plain or masked. Shoot in more light, hold still, and keep something "
            "textured in view, such as a newspaper under the subject."
        )


def check_overlap(stills: Sequence[Still], matched: Sequence[Pair]) -> None:
    labels = groups(len(stills), matched)
    sizes = np.bincount(labels)
    if sizes.max() < needed(len(stills)):
        every_name = np.array([still.name for still in stills])
        members = [every_name[labels == label].tolist() for label in np.argsort(-sizes)[:5]]
        joined = [f"{counted(len(names), 'photo')}: {some_of(names)}" for names in members if len(names) > 1]
        found = (
            f"The largest groups that do are:{one_per_line(joined)}\n" if joined else "No two of them do. "
        )
        raise InputError(f"The photos do not overlap enough. {found}{_OVERLAP}")


def check_movement(parallax: float, notes: list[str]) -> None:
    """The mapper does not fail on a camera that only turns: it invents depth, and a lens to match."""
    if parallax < _NO_PARALLAX:
        raise InputError(f"The camera only turned, or did not move at all. {_WALK}")
    if parallax < _LITTLE_PARALLAX:
        notes.append(f"The camera turned but hardly moved, so the poses and depths may be wrong. {_WALK}")


def untrusted(shared: float, tries: int, fault: str | None) -> InputError:
    """`shared` is the median number of matches between a photo and its second best partner."""
    found = f"in the best of {tries} tries, {fault}" if fault else f"none of {tries} tries placed any photos"
    typical = f"a typical photo shares {shared:.0f} matches with each neighbour"
    cause = (
        f"The photos overlap too little: {typical}. {_OVERLAP}"
        if shared < _WELL_MATCHED
        else f"Overlap is not the cause: {typical}. But no still scene fits the matches, or several do. Move "
        "sideways and not only ahead, keep the subject still or mask what moves against it, and avoid "
        "mirrors, glass and repeated patterns."
    )
    return InputError(
        f"Found no poses that can be trusted: {found}.\n{cause}\nUse the camera's own files if these were "
        "shrunk or lost their tags, or give the lens with --fov. For an action camera, pass --fisheye."
    )


def parallax(matched: Sequence[Pair], correspondences: Correspondences) -> float:
    """How far features move, in the pairs where they move most, beyond what turning the camera explains."""
    judged = evenly(range(len(matched)), _PAIRS_JUDGED)
    return float(np.quantile([turning_error(*correspondences(matched[i])) for i in judged], 0.9))


def turning_error(first: np.ndarray, second: np.ndarray) -> float:
    """The median distance between matched features [N, 2] after the best turn, at the best focal length.

    Unit rays [N, 3] are judged as if they lay in a view of 90 degrees.
    """
    if first.shape[1] == 3:
        return 0.5 * _after_turning(first, second)

    def error(focal: float) -> float:
        a, b = (np.column_stack([points, np.full(len(points), focal)]) for points in (first, second))
        return focal * _after_turning(
            *(rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (a, b))
        )

    nearest = int(np.argmin([error(focal) for focal in _FOCALS]))
    bounds = _FOCALS[max(nearest - 1, 0)], _FOCALS[min(nearest + 1, len(_FOCALS) - 1)]
    best = minimize_scalar(error, bounds=bounds, method="bounded", options={"xatol": 1e-3})
    # A drone that slides over flat ground sees what a turning camera with an endless lens would.
    return float(best.fun) if best.x < _LONGEST_REAL_FOCAL else error(1.0)


def _after_turning(a: np.ndarray, b: np.ndarray) -> float:
    """The median distance between unit rays after Kabsch's rotation, fitted again without the worst ones."""
    kept = np.ones(len(a), bool)
    for _ in range(3):
        u, _, vt = np.linalg.svd(a[kept].T @ b[kept])
        distances = np.linalg.norm(a @ u @ vt - b, axis=1)
        kept = distances <= np.quantile(distances, 0.8)
    return float(np.median(distances))
