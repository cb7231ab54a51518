"""Structure from motion with pycolmap (Schönberger and Frahm, 2016): features, matches and poses."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.prepare import features
from splat_densify.data.prepare import pairs as pairing
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.pairs import Pair
from splat_densify.data.prepare.panoramas import WHOLE
from splat_densify.data.prepare.stills import Report, Still, mask_path

_MOST_EXTRACTING_THREADS = 8  # each holds a scale space of about a gigabyte
_PAIRS_AT_ONCE = 200  # COLMAP keeps the features of twice as many photos in memory
_FEWEST_SHARING = 3  # photos; with fewer, an unknown focal length is left to the mapper to try out
_STRICTER_CHECK = {"max_error": 2.0, "max_num_trials": 2000}
# COLMAP starts from no pair that moves straight ahead, as in a walk down a street, and wants 30 inliers.
_DARING = {"init_max_forward_motion": 1.0, "abs_pose_min_num_inliers": 15}
# Its model is triangulated and adjusted again anyway.
_ROUGH_GLOBAL = {
    "track_required_tracks_per_view": 100,
    "ba_num_iterations": 2,
    "skip_retriangulation": True,
    "bundle_adjustment": {"ceres": {"solver_options": {"max_num_iterations": 50}}},
}
_QUICKER_ADJUSTMENT = {
    "ba_global_frames_ratio": 1.4,
    "ba_global_points_ratio": 1.4,
    "ba_global_max_refinements": 2,
    "ba_global_function_tolerance": 1e-6,
    "ba_local_function_tolerance": 1e-4,
}


class Solver:
    """One capture in a COLMAP database. Call `find_features`, `match` and `place` in turn.

    COLMAP sees the stills under numbers, because its list of pairs cannot hold a name with a space. Features
    and matches that the database in `scratch` holds already are not computed again.
    """

    def __init__(self, stills: Sequence[Still], images: Path, scratch: Path, report: Report) -> None:
        self.stills, self.report, self.threads = stills, report, _threads()
        self.database = scratch / "database.db"
        self.ids: list[int] = []  # of each still in the database; 0 if COLMAP could not read it
        self.counts: list[int] = []  # of each still's features
        self.matched: list[Pair] = []  # the stills that show the same things
        self.untagged: set[int] = set()  # the cameras whose focal length no tag gives
        self._colmap, self._images, self._scratch = load_pycolmap(), images, scratch
        self._linked = scratch / "numbered"
        self._aliases = [f"{i:07}{Path(still.name).suffix.lower()}" for i, still in enumerate(stills)]
        self._cameras: list[tuple[Any, list[int]]] = []  # each with its stills
        self._tried: set[Pair] = set()
        self._linked.mkdir()
        for still, alias in zip(stills, self._aliases, strict=True):
            try:
                os.link(images / still.name, self._linked / alias)
            except OSError:  # memory cards and some network drives have no links
                shutil.copyfile(images / still.name, self._linked / alias)

    def open(self) -> Any:
        return self._colmap.Database.open(self.database)

    def find_features(self, fisheye: bool, fov: float | None) -> None:
        sharing: dict[tuple[Hashable, bool], list[int]] = defaultdict(list)
        for index, still in enumerate(self.stills):
            sharing[still.camera, still.projection == WHOLE].append(index)
        for camera_id, ((_, is_panorama), own) in enumerate(sharing.items(), 1):
            camera = features.first_guess(self._linked / self._aliases[own[0]], is_panorama, fisheye, fov)
            camera.camera_id = camera_id
            if not (is_panorama or camera.has_prior_focal_length):
                self.untagged.add(camera_id)
                # Even a guess gives the pairs the relative poses that the global mapper needs.
                camera.has_prior_focal_length = bool(fisheye or fov or len(own) >= _FEWEST_SHARING)
            with self.open() as database:
                if not database.exists_camera(camera_id):
                    database.write_camera(camera, use_camera_id=True)
            self._cameras.append((camera, own))
        self._extract()

    def match(self) -> None:
        count = len(self.stills)
        if count <= pairing.ALL_PAIRS_UP_TO:
            self._match("Matching all pairs", pairing.all_pairs(count))
            return
        self.report("Choosing pairs", 0, count)
        with self.open() as database:
            vectors = pairing.signatures(
                count, lambda i: database.read_descriptors(self.ids[i]).data.reshape(-1, 128)
            )
        self._match("Matching likely pairs", pairing.likely_pairs(self.stills, vectors))
        self._match("Matching more pairs", pairing.bridging_pairs(vectors, self.matched, self._tried))

    def set_lenses(self, lenses: Mapping[int, Any]) -> None:
        """Give images, by their ids, these cameras, and check all matches again in their light."""
        self.report("Checking the matches", 0, 1)
        with self.open() as database:
            for image_id, lens in lenses.items():
                camera = self._colmap.Camera(lens.todict() | {"has_prior_focal_length": True})
                if database.exists_camera(camera.camera_id):
                    database.update_camera(camera)
                else:
                    database.write_camera(camera, use_camera_id=True)
                name = database.read_image(image_id).name
                database.update_image(
                    self._colmap.Image(name=name, camera_id=camera.camera_id, image_id=image_id)
                )
            self._rebuild_rigs(database)
            database.clear_two_view_geometries()
        self._colmap.geometric_verification(
            self.database,
            verifier_options={"num_threads": self.threads},
            two_view_geometry_options={"ransac": {"random_seed": 0, **_STRICTER_CHECK}},
        )

    def correspondences(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """The matched features of two stills, each [N, 2]: from the centre, in units of the longer side.

        If either is a panorama, they are unit rays [N, 3].
        """
        ids = [self.ids[index] for index in pair]
        with self.open() as database:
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

    def place(self, stage: str, at_once: bool, seed: int, known_lenses: set[int]) -> list[Any]:
        """Reconstructions, the one with the most photos first.

        `at_once` takes the global mapper (Pan, Baráth, Pollefeys and Schönberger, 2024), and else the photos
        are added one by one.
        """
        placed = 0

        def count(more: int) -> None:
            nonlocal placed
            placed += more
            self.report(stage, min(placed, len(self.stills)), len(self.stills))

        count(0)
        places = self.database, self._linked, self._scratch / "models"
        options = {"num_threads": self.threads, "random_seed": seed}
        if at_once:
            models = self._colmap.global_mapping(*places, options | {"mapper": _ROUGH_GLOBAL})
        else:
            own = {"constant_cameras": known_lenses, "extract_colors": False, "mapper": _DARING}
            own["structure_less_registration_fallback"] = False  # slow, and its photos would be cut off
            models = self._colmap.incremental_mapping(
                *places,
                options | own | _QUICKER_ADJUSTMENT,
                initial_image_pair_callback=lambda: count(0 if placed else 2),
                next_image_callback=lambda: count(1),
            )
        return sorted(models.values(), key=lambda model: -model.num_reg_images())

    def finish(self, model: Any) -> None:
        """Colour the points, and give the images the stills' own names."""
        model.extract_colors_for_all_images(self._linked, num_threads=self.threads)
        for image in model.images.values():
            image.name = self.name(image)

    def name(self, image: Any) -> str:
        return self.stills[int(Path(image.name).stem)].name

    def _rebuild_rigs(self, database: Any) -> None:
        """A rig for each camera and a frame for each image, which tie the two together for COLMAP."""
        database.clear_frames()
        database.clear_rigs()
        for camera in database.read_all_cameras():
            rig = self._colmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for image in database.read_all_images():
            frame = self._colmap.Frame(frame_id=image.image_id, rig_id=image.camera_id)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)

    def _extract(self) -> None:
        threads, done = min(self.threads, _MOST_EXTRACTING_THREADS), 0
        for camera, own in self._cameras:
            for start in range(0, len(own), 4 * threads):
                self.report("Finding features", done, len(self.stills))
                batch = own[start : start + 4 * threads]
                masks = {self._aliases[i]: mask_path(self._images, self.stills[i].name) for i in batch}
                features.extract(self.database, self._linked, masks, camera, threads)
                done += len(batch)
        with self.open() as database:
            ids = {image.name: image.image_id for image in database.read_all_images()}
            self.ids = [ids.get(alias, 0) for alias in self._aliases]
            self.counts = [database.num_keypoints_for_image(image_id) for image_id in self.ids]

    def _match(self, stage: str, wanted: set[Pair]) -> None:
        pairs = sorted(pair for pair in wanted if all(self.ids[index] for index in pair))
        if not pairs:
            return
        self._tried.update(pairs)
        listing = self._scratch / "pairs.txt"
        listing.write_text("".join(f"{self._aliases[i]} {self._aliases[j]}\n" for i, j in pairs))
        with self.open() as database:
            before = database.num_matched_image_pairs()
            # One call, watched from outside: in batches, indexing the photos anew would take as long again.
            with _meanwhile(
                lambda: self.report(stage, database.num_matched_image_pairs() - before, len(pairs))
            ):
                self._colmap.match_image_pairs(
                    self.database,
                    matching_options={"num_threads": self.threads},
                    pairing_options={"match_list_path": listing, "block_size": _PAIRS_AT_ONCE},
                    verification_options={"ransac": {"random_seed": 0}},
                )
            inliers = dict(zip(*database.read_two_view_geometry_num_inliers(), strict=True))
        key = self._colmap.image_pair_to_pair_id
        self.matched = [(i, j) for i, j in sorted(self._tried) if inliers.get(key(self.ids[i], self.ids[j]))]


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
