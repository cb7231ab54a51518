"""Whether a model's poses can be trusted. The number of photos that it places does not tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.optics import absurdity
from splat_densify.data.prepare.adjusting import adjuster, keep_sure_points, pixel
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.failures import needed

NEARLY_ALL = 0.95  # of the photos

_SAMPLE = 100  # matches of each pair
_TOLERANCE = 2.0  # pixels from the epipolar line, for a match to fit
_LEAST_FIT = 0.5  # the share of a pair's matches, for the pair to tie its photos together
_DOUBTFUL_MISFIT, _MOST_MISFIT = 0.3, 0.4  # of all matches; repeated windows give a right model 0.25
_MOST_ERROR = 1.5  # pixels
_FEWEST_ANCHORS = 15  # points of other photos that a photo must see to share their scale
_TIGHT_PLAY, _MOST_PLAY = 0.15, 0.5  # degrees
_MOST_FOR_PLAY = 1000  # photos; their covariance is a dense matrix


class Sample(NamedTuple):
    """Some of the matches of two photos."""

    first: np.ndarray  # pixels [N, 2]
    second: np.ndarray
    total: int


Samples = Mapping[tuple[int, int], Sample]  # by the two image ids


@dataclass(frozen=True)
class Verdict:
    model: Any  # only the part that holds together firmly
    loose: frozenset[int]  # the images that were placed, but outside of that part
    fault: str | None  # why it cannot be trusted, as a clause
    # Two doubts, which are no faults but call for another try:
    has_play: bool
    is_contradicted: bool


def sample_matches(database: Any) -> Samples:
    colmap, samples = load_pycolmap(), {}
    pixels = {
        i.image_id: database.read_keypoints(i.image_id)[:, :2].copy() for i in database.read_all_images()
    }
    for pair_id, count in zip(*database.read_two_view_geometry_num_inliers(), strict=True):
        a, b = colmap.pair_id_to_image_pair(pair_id)
        if count:
            rows = database.read_two_view_geometry(a, b).inlier_matches[:: 1 + count // _SAMPLE]
            samples[a, b] = Sample(pixels[a][rows[:, 0]], pixels[b][rows[:, 1]], count)
    return samples


def judge(model: Any, samples: Samples, photos: int) -> Verdict:
    """Cut a polished model of a capture of `photos` down to its firm part, and test that."""
    placed = set(model.reg_image_ids())
    fits = {pair: float((errors < 1).mean()) for pair, errors in _errors(model, samples).items()}
    fault, is_tight = _lens_fault(model), False
    if not fault:
        ties = [pair for pair, fit in fits.items() if fit >= _LEAST_FIT]
        _keep(model, _rigid_part(model, ties))
        plays = _plays(model, ties)
        _keep(model, _rigid_part(model, [pair for pair, play in plays.items() if play < _MOST_PLAY]))
        tight = _rigid_part(model, [pair for pair, play in plays.items() if play < _TIGHT_PLAY])
        is_tight = len(tight) >= NEARLY_ALL * model.num_reg_images()
        keep_sure_points(model)
    firm = set(model.reg_image_ids())
    inner = [pair for pair in fits if firm.issuperset(pair)] or list(fits)
    matches = sum(samples[pair].total for pair in inner)
    misfit = 1 - sum(fits[pair] * samples[pair].total for pair in inner) / max(matches, 1)
    if not fault and len(firm) < needed(photos):
        fault = f"only {len(firm):,} of the {photos:,} photos are tied together firmly"
    if not fault and misfit > _MOST_MISFIT:
        fault = f"{misfit:.0%} of the matches contradict it"
    if not fault and (error := model.compute_mean_reprojection_error()) > _MOST_ERROR * max(
        map(pixel, model.cameras.values())
    ):
        fault = f"its points miss their features by {error:.1f} pixels"
    return Verdict(model, frozenset(placed - firm), fault, not is_tight, misfit > _DOUBTFUL_MISFIT)


def support(model: Any, samples: Samples) -> float:
    """The number of matches that the poses explain, used or not. Each counts by how closely it fits."""
    return sum(
        samples[pair].total * float(np.maximum(1 - errors**2, 0).mean())
        for pair, errors in _errors(model, samples).items()
    )


def lenses_of(model: Any) -> list[Lens]:
    """That of each placed photo."""
    cameras = (model.image(image_id).camera for image_id in model.reg_image_ids())
    return [Lens(c.model_name, c.width, c.height, tuple(c.params.tolist())) for c in cameras]


def _lens_fault(model: Any) -> str | None:
    """An absurd lens of most photos. One of a few takes only those out, since their matches do not fit."""
    faults = [absurdity(lens) for lens in lenses_of(model)]
    found = [fault for fault in faults if fault]
    return f"its lens {found[0]}" if len(found) > len(faults) / 2 else None


def _errors(model: Any, samples: Samples) -> dict[tuple[int, int], np.ndarray]:
    """Sampson's distance of the matches between placed photos, for any lens, in units of the tolerance."""
    placed, errors = set(model.reg_image_ids()), {}
    for pair in filter(placed.issuperset, samples):
        a, b = map(model.image, pair)
        pose = b.cam_from_world() * a.cam_from_world().inverse()
        essential = np.cross(np.eye(3), pose.translation) @ pose.rotation.matrix()
        (x, dx), (y, dy) = _rays(a.camera, samples[pair].first), _rays(b.camera, samples[pair].second)
        slopes = np.concatenate([(dx * (y @ essential)).sum(-1), (dy * (x @ essential.T)).sum(-1)])
        with np.errstate(invalid="ignore", divide="ignore"):
            distances = np.abs((y @ essential * x).sum(-1)) / np.linalg.norm(slopes, axis=0)
        errors[pair] = np.nan_to_num(distances / _TOLERANCE, nan=1.0).clip(max=1)
    return errors


def _rays(camera: Any, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit rays [N, 3], and their change with a step right and down [2, N, 3]."""
    steps = pixel(camera) * np.array([[0, 0], [1, 0], [0, 1]])
    rays = camera.cam_ray_from_img((pixels + steps[:, None]).reshape(-1, 2)).reshape(3, -1, 3)
    return rays[0], rays[1:] - rays[0]


def _rigid_part(model: Any, ties: list[tuple[int, int]]) -> set[int]:
    """The most photos that grow from one pair, each tied to an earlier one and seeing their points."""
    plausible = [
        i for i, lens in zip(model.reg_image_ids(), lenses_of(model), strict=True) if not absurdity(lens)
    ]
    ties = list(filter(set(plausible).issuperset, ties))
    if not ties:
        return set()
    size = max(model.reg_image_ids()) + 1
    tracks = (point.track.elements for point in model.points3D.values())
    sightings = [(seen.image_id, column) for column, track in enumerate(tracks) for seen in track]
    sees, tied = (
        coo_array((np.ones(len(entries)), np.reshape(entries, (-1, 2)).T), (size, columns)).tocsr()
        for entries, columns in ((sightings, model.num_points3D()), (ties + [t[::-1] for t in ties], size))
    )
    parts: list[set[int]] = []
    for pair in ties:
        if any(part.issuperset(pair) for part in parts):
            continue
        held = np.isin(np.arange(size), pair)
        while (more := (sees @ (held @ sees >= 2) >= _FEWEST_ANCHORS) & (tied @ held > 0) & ~held).any():
            held |= more
        parts.append(set(np.flatnonzero(held).tolist()))
    return max(parts, key=len)


def _plays(model: Any, ties: list[tuple[int, int]]) -> dict[tuple[int, int], float]:
    """The standard deviation in degrees of the turn between two photos, if features are off by a pixel.

    A few matches on one wall also fit a turn that is far off, and only this tells.
    """
    colmap, placed = load_pycolmap(), set(model.reg_image_ids())
    if not 2 < len(placed) <= _MOST_FOR_PLAY:
        return dict.fromkeys(ties, 0.0)
    options = colmap.BACovarianceOptions(params="POSES")
    problem = adjuster(model, model.cameras.keys(), "THREE_POINTS")
    if (covariance := colmap.estimate_ba_covariance(options, model, problem)) is None:
        return {}

    def play(pair: tuple[int, int]) -> float:
        a, b = map(model.image, pair)
        spread = covariance.get_cam2_cov_from_cam1(
            a.image_id, a.cam_from_world(), b.image_id, b.cam_from_world()
        )
        return (
            np.inf if spread is None else np.degrees(abs(np.trace(spread[:3, :3])) ** 0.5) * pixel(a.camera)
        )

    return {pair: play(pair) for pair in ties if placed.issuperset(pair)}


def _keep(model: Any, images: set[int]) -> None:
    for image_id in set(model.reg_image_ids()) - images:
        model.deregister_frame(model.image(image_id).frame_id)
    model.tear_down()
