"""Structure from motion with pycolmap (Schönberger and Frahm, 2016): features, matches and poses."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.prepare import pairs as pairing
from splat_densify.data.prepare.calibration import refined, richer_lenses
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.pairs import Pair
from splat_densify.data.prepare.panoramas import WHOLE
from splat_densify.data.prepare.photos import sensor_focal
from splat_densify.data.prepare.sphere import sphere_features
from splat_densify.data.prepare.stills import Report, Still
from splat_densify.data.wording import some_of

_FEATURES = 4096  # COLMAP keeps whole scales, so a photo ends up with up to twice as many
_WORKING_SIZE = 3200  # pixels at which features are found; photos of under three quarters of it are doubled
_MOST_EXTRACTING_THREADS = 8  # each holds a scale space of about a gigabyte
_PAIRS_AT_ONCE = 200  # COLMAP keeps the features of twice as many photos in memory
_FISHEYE_FOCAL = 0.45  # of the longer side: 127 degrees across, as action cameras have
_LEAST_KEPT = 0.95  # of the placed photos, for a model with a richer lens to replace the first
# COLMAP starts from no pair that moves straight ahead, but a panorama then has parallax to its sides.
_ANY_DIRECTION = {"init_max_forward_motion": 1.0}
_QUICKER_ADJUSTMENT = {
    "ba_global_frames_ratio": 1.4,
    "ba_global_points_ratio": 1.4,
    "ba_global_max_refinements": 2,
    "ba_global_function_tolerance": 1e-6,
    "ba_local_function_tolerance": 1e-4,
}


class Solver:
    """One capture in a COLMAP database. Call `find_features`, `match` and `place` in turn.

    COLMAP sees the stills under numbers, because its list of pairs cannot hold a name with a space.
    """

    def __init__(self, stills: Sequence[Still], images: Path, scratch: Path, report: Report) -> None:
        self.stills = stills
        self._colmap, self._report, self._scratch = load_pycolmap(), report, scratch
        self._database, self._linked = scratch / "database.db", scratch / "numbered"
        self._aliases = [f"{i:07}{Path(still.name).suffix.lower()}" for i, still in enumerate(stills)]
        self._ids: list[int] = []
        self._threads = _threads()
        self._linked.mkdir()
        for still, alias in zip(stills, self._aliases, strict=True):
            try:
                os.link(images / still.name, self._linked / alias)
            except OSError:  # memory cards and some network drives have no links
                shutil.copyfile(images / still.name, self._linked / alias)

    def find_features(self, fisheye: bool) -> list[int]:
        """Returns the number of features in each still."""
        cameras: dict[tuple[Hashable, bool], list[str]] = defaultdict(list)
        for still, alias in zip(self.stills, self._aliases, strict=True):
            cameras[still.camera, still.projection == WHOLE].append(alias)
        threads, done = min(self._threads, _MOST_EXTRACTING_THREADS), 0
        for (_, is_panorama), aliases in cameras.items():
            camera = self._first_guess(aliases[0], fisheye, is_panorama)
            with self._open() as database:
                camera.camera_id = database.write_camera(camera)
            extract = self._extract_panoramas if is_panorama else self._extract_flat
            for start in range(0, len(aliases), 4 * threads):
                self._report("Finding features", done, len(self.stills))
                extract(batch := aliases[start : start + 4 * threads], camera, threads)
                done += len(batch)
        with self._open() as database:
            ids = {image.name: image.image_id for image in database.read_all_images()}
            self._ids = [ids.get(alias, 0) for alias in self._aliases]  # 0: COLMAP could not read it
            return [database.num_keypoints_for_image(image_id) for image_id in self._ids]

    def match(self) -> list[Pair]:
        """Returns the pairs that show the same things."""
        count = len(self.stills)
        if count <= pairing.ALL_PAIRS_UP_TO:
            return self._match("Matching all pairs", pairing.all_pairs(count))
        self._report("Choosing pairs", 0, count)
        with self._open() as database:
            vectors = pairing.signatures(
                count, lambda i: database.read_descriptors(self._ids[i]).data.reshape(-1, 128)
            )
        tried = pairing.likely_pairs(self.stills, vectors)
        matched = self._match("Matching likely pairs", tried)
        return matched + self._match("Matching more pairs", pairing.bridging_pairs(vectors, matched, tried))

    def correspondences(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """The matched features of two stills, each [N, 2]: from the centre, in units of the longer side.

        If either is a panorama, they are unit rays [N, 3].
        """
        ids = [self._ids[index] for index in pair]
        with self._open() as database:
            rows = database.read_two_view_geometry(*ids).inlier_matches.T
            cameras = [database.read_camera(database.read_image(i).camera_id) for i in ids]
            pixels = [database.read_keypoints(i)[row, :2] for i, row in zip(ids, rows, strict=True)]
        as_rays = any(camera.is_spherical() for camera in cameras)
        first, second = (
            c.cam_ray_from_img(own)
            if as_rays
            else (own - (c.width / 2, c.height / 2)) / max(c.width, c.height)
            for own, c in zip(pixels, cameras, strict=True)
        )
        return first, second

    def place(self) -> list[Any]:
        """Reconstructions under the stills' own names, the one with the most photos first."""
        return self._map("Placing cameras", set())

    def with_richer_lenses(self, models: list[Any], notes: list[str]) -> list[Any]:
        """`models`, or new ones if a lens needs more freedom: a bent model has lost matches, or photos."""
        self._report("Testing the lens", 0, 1)
        lenses = {lens.camera.camera_id: lens for lens in richer_lenses(models[0], self._threads)}
        if not lenses:
            return models
        with self._open() as database:
            for lens in lenses.values():
                lens.camera.has_prior_focal_length = True
                database.update_camera(lens.camera)
        again = self._map("Placing cameras again", set(lenses))
        if not again or again[0].num_reg_images() < _LEAST_KEPT * models[0].num_reg_images():
            return models
        for camera_id, lens in lenses.items():
            if own := sorted(
                image.name for image in again[0].images.values() if image.camera_id == camera_id
            ):
                again[0] = refined(again[0], lens, self._threads)
                notes.append(replace(lens, camera=again[0].camera(camera_id)).note(some_of(own)))
        return again

    def _map(self, stage: str, known_lenses: set[int]) -> list[Any]:
        placed = 0

        def count(more: int) -> None:
            nonlocal placed
            placed += more
            self._report(stage, min(placed, len(self.stills)), len(self.stills))

        count(0)
        options = {"num_threads": self._threads, "random_seed": 0, "constant_cameras": known_lenses}
        if any(still.projection == WHOLE for still in self.stills):
            options["mapper"] = _ANY_DIRECTION
        models = self._colmap.incremental_mapping(
            self._database,
            self._linked,
            self._scratch / "models",
            options | _QUICKER_ADJUSTMENT,
            initial_image_pair_callback=lambda: count(0 if placed else 2),
            next_image_callback=lambda: count(1),
        )
        names = {alias: still.name for alias, still in zip(self._aliases, self.stills, strict=True)}
        for model in models.values():
            for image in model.images.values():
                image.name = names[image.name]
        return sorted(models.values(), key=lambda model: -model.num_reg_images())

    def _open(self) -> Any:
        return self._colmap.Database.open(self._database)

    def _extract_flat(self, aliases: list[str], camera: Any, threads: int) -> None:
        doubled = max(camera.width, camera.height) < 0.75 * _WORKING_SIZE
        options = {
            "num_threads": threads,
            "max_image_size": _WORKING_SIZE // 2 if doubled else _WORKING_SIZE,
            "sift": {"max_num_features": _FEATURES, "first_octave": -1 if doubled else 0},
        }
        reader = {"existing_camera_id": camera.camera_id}
        self._colmap.extract_features(
            self._database, self._linked, aliases, reader_options=reader, extraction_options=options
        )

    def _extract_panoramas(self, aliases: list[str], camera: Any, threads: int) -> None:
        reader = {"existing_camera_id": camera.camera_id}
        self._colmap.import_images(self._database, self._linked, image_names=aliases, options=reader)
        found = sphere_features([self._linked / alias for alias in aliases], self._scratch, threads)
        with self._open() as database:
            for alias, (positions, descriptors) in zip(aliases, found, strict=True):
                if image := database.read_image_with_name(alias):
                    database.write_keypoints(image.image_id, positions)
                    database.write_descriptors(image.image_id, descriptors)

    def _first_guess(self, alias: str, fisheye: bool, is_panorama: bool) -> Any:
        """A camera with the focal length of the EXIF tags, or a usual one."""
        if is_panorama:
            return self._colmap.infer_camera_from_image(
                self._linked / alias, {"camera_model": "EQUIRECTANGULAR"}
            )
        lens = {"camera_model": "RADIAL_FISHEYE", "default_focal_length_factor": _FISHEYE_FOCAL}
        camera = self._colmap.infer_camera_from_image(self._linked / alias, lens if fisheye else {})
        if focal := sensor_focal(self._linked / alias):
            camera.focal_length = focal
        camera.has_prior_focal_length |= fisheye  # without one, pairs are checked as if lines stayed straight
        return camera

    def _match(self, stage: str, wanted: set[Pair]) -> list[Pair]:
        pairs = sorted(pair for pair in wanted if all(self._ids[index] for index in pair))
        if not pairs:
            return []
        listing = self._scratch / "pairs.txt"
        listing.write_text("".join(f"{self._aliases[i]} {self._aliases[j]}\n" for i, j in pairs))
        with self._open() as database:
            before = database.num_matched_image_pairs()
            # One call, watched from outside: in batches, indexing the photos anew would take as long again.
            with _meanwhile(
                lambda: self._report(stage, database.num_matched_image_pairs() - before, len(pairs))
            ):
                self._colmap.match_image_pairs(
                    self._database,
                    matching_options={"num_threads": self._threads},
                    pairing_options={"match_list_path": listing, "block_size": _PAIRS_AT_ONCE},
                    verification_options={"ransac": {"random_seed": 0}},
                )
            inliers = dict(zip(*database.read_two_view_geometry_num_inliers(), strict=True))
        key = self._colmap.image_pair_to_pair_id
        return [(i, j) for i, j in pairs if inliers.get(key(self._ids[i], self._ids[j]))]


@contextmanager
def _meanwhile(look: Callable[[], None]) -> Iterator[None]:
    """Call `look` now, and every second until the block ends."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            with suppress(RuntimeError):  # the database is busy
                look()

    look()
    watcher = threading.Thread(target=watch)
    try:
        watcher.start()
        yield
    finally:
        ended.set()
        if watcher.is_alive():  # not if Ctrl-C came before it had started
            watcher.join()


def _threads() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which also limits training."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(limit), 1) if limit.isdecimal() else cores
