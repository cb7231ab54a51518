"""Bundle adjustment of a placed model, on all of its matches."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.prepare.extra import load_pycolmap

ROUGH_STEPS = 30

_ROUNDS = 4
_SETTLED = 0.15  # degrees; the most that a round may turn a camera, for it to be the last
_LEAST_ANGLE, _LEAST_FINAL_ANGLE = 0.3, 1.5  # degrees between a point's rays
_MOST_ERROR = 4.0  # pixels
_USUAL_SIDE = 1280
_ENOUGH_POINTS = 300  # in a photo, to find its pose
_LAST_STEPS = 5


def pixel(camera: Any) -> float:
    """The unit of errors, in pixels: features of large photos are found at a reduced size, or are soft."""
    return max(1.0, max(camera.width, camera.height) / _USUAL_SIDE)


def adjuster(model: Any, held: Collection[int], gauge: str, **options: Any) -> Any:
    """COLMAP's adjuster for all photos, with the lenses `held` fixed."""
    colmap = load_pycolmap()
    config = colmap.BundleAdjustmentConfig()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    for camera_id in held:
        config.set_constant_cam_intrinsics(camera_id)
    config.fix_gauge(colmap.BundleAdjustmentGauge(gauge))
    return colmap.create_default_ceres_bundle_adjuster(
        colmap.BundleAdjustmentOptions(print_summary=False, **options), config, model
    )


def adjust(
    model: Any,
    held: Collection[int],
    threads: int,
    scale: float = 1.0,
    steps: int | None = None,
    **freedoms: bool,
) -> float:
    """Adjust in place under Cauchy's loss of `scale` pixels, roughly if in `steps`. Returns the cost."""
    solver: dict[str, float] = {"num_threads": threads, "function_tolerance": 1e-5}
    if steps:
        solver |= {"function_tolerance": 1e-4, "max_num_iterations": steps}
    ceres = {"loss_function_type": "CAUCHY", "loss_function_scale": scale, "solver_options": solver}
    summary = adjuster(model, held, "TWO_CAMS_FROM_WORLD", ceres=ceres, **freedoms).solve()
    model.update_point_3d_errors()
    return summary.ceres_summary.final_cost if summary.is_solution_usable() else np.inf


def polish(model: Any, database: Any, held: Collection[int], threads: int) -> None:
    """Triangulate anew and adjust, in place, until the cameras settle.

    The mappers leave out points that are far away or seen only twice. In a walk those are two thirds of the
    matches, and the ones that fix the focal length.
    """
    colmap = load_pycolmap()
    mapper = colmap.IncrementalMapper(colmap.DatabaseCache.create(database, colmap.DatabaseCacheOptions()))
    mapper.begin_reconstruction(model)
    options = colmap.IncrementalTriangulatorOptions(
        ignore_two_view_tracks=False,
        min_angle=_LEAST_ANGLE,
        create_max_angle_error=1,
        continue_max_angle_error=1,
        random_seed=0,
    )
    unit = float(np.median([pixel(camera) for camera in model.cameras.values()]))

    def triangulate() -> None:
        for image_id in sorted(model.reg_image_ids()):
            mapper.triangulate_image(options, image_id)
        mapper.complete_and_merge_tracks(options)

    spare: list[int] = []
    for _ in range(_ROUNDS):
        before = turns(model)
        for point_id in list(model.point3D_ids()):
            mapper.observation_manager.delete_point3D(point_id)
        triangulate()
        for point_id in (spare := _spare_points(model)):
            mapper.observation_manager.delete_point3D(point_id)
        if not model.num_points3D():
            break
        adjust(model, held, threads, scale=0.5 * unit, steps=ROUGH_STEPS)
        if largest_turn(before, turns(model)) < _SETTLED:
            break
    if spare:
        triangulate()
        adjust(model, held, threads, scale=0.5 * unit, steps=_LAST_STEPS)
    mapper.observation_manager.filter_all_points3D(_MOST_ERROR * unit, _LEAST_ANGLE)
    mapper.end_reconstruction(False)


def thinned(model: Any) -> Any:
    """A copy with no more points than tests of its lens need."""
    copy = load_pycolmap().Reconstruction(model)
    for point_id in _spare_points(model):
        copy.delete_point3D(point_id)
    return copy


def _spare_points(model: Any) -> list[int]:
    """A random choice of the points that leaves every photo enough."""
    kept, spare = Counter[int](), []
    for point_id in np.random.default_rng(0).permutation(sorted(model.point3D_ids())).tolist():
        photos = [seen.image_id for seen in model.point3D(point_id).track.elements]
        if all(kept[photo] >= _ENOUGH_POINTS for photo in photos):
            spare.append(point_id)
        else:
            kept.update(photos)
    return spare


def keep_sure_points(model: Any) -> None:
    """Drop the points whose depth is vague, or which no third photo confirms."""
    manager = load_pycolmap().ObservationManager(model)
    manager.filter_points3D_with_short_tracks(3)
    manager.filter_points3D_with_small_triangulation_angle(_LEAST_FINAL_ANGLE, set(model.point3D_ids()))
    model.update_point_3d_errors()


def largest_turn(first: Rotation, second: Rotation) -> float:
    """Degrees between the same camera's directions in two models, after turning one model onto the other."""
    moves = first.inv() * second
    return float(np.degrees((moves * moves.mean().inv()).magnitude().max()))


def turns(model: Any) -> Rotation:
    images = map(model.image, sorted(model.reg_image_ids()))
    return Rotation.from_quat([image.cam_from_world().rotation.quat for image in images])
