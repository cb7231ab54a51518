"""Trying mappers, lenses and seeds until a model is sound, and choosing among them by the evidence."""

from copy import copy
from dataclasses import replace
from statistics import median
from typing import Any

from splat_densify.data.capture.optics import absurdity, fields_of_view
from splat_densify.data.prepare import failures
from splat_densify.data.prepare.adjusting import largest_turn, polish, thinned, turns
from splat_densify.data.prepare.calibration import refined, richer_lenses
from splat_densify.data.prepare.judging import NEARLY_ALL, Verdict, judge, lenses_of, sample_matches, support
from splat_densify.data.prepare.panoramas import WHOLE
from splat_densify.data.prepare.sfm import Solver
from splat_densify.data.prepare.zoom import zoomed_lenses
from splat_densify.data.wording import counted, some_of

_WORSE_ERROR = 1.25  # times a passed model's; a try that fits so much worse has forced photos in
_SAME_TURN = 0.5  # degrees, for two tries to confirm each other
_LEAST_KEPT = 0.95  # of the support, for a model with a richer lens to replace the best


class Search:
    """`run` returns the best model, or raises an InputError with the reason why none can be trusted."""

    def __init__(self, solver: Solver, notes: list[str]) -> None:
        self.tries = 0
        self.apart: set[int] = set()  # the images that some try placed in a smaller, separate model
        self._solver, self._notes = solver, notes
        self._best: Verdict | None = None
        self._is_flat = all(still.projection != WHOLE for still in solver.stills)
        self._has_zoomed = False

    def run(self) -> Verdict:
        self._try_first()
        for at_once in True, False, True:
            if self._is_sound():
                break
            if at_once:
                self._adopt_lenses()
            self._try(at_once and self._is_flat)
        if self._best and self._best.model.num_points3D():
            self._try_richer_lenses(self._best)
        if self._best is None or self._best.fault:
            raise failures.untrusted(self._neighbours(), self.tries, self._best.fault if self._best else None)
        if self._best.has_play or self._best.is_contradicted:
            self._notes.append(
                "The matches hold some cameras only loosely, so their poses may be off by a degree or more. "
                "More photos, or larger ones, hold them better."
            )
        if self._has_zoomed and len(self._best.model.cameras) > 1:
            self._notes.append(
                f"The zoom changes, so the dataset has {counted(len(self._best.model.cameras), 'camera')}, "
                f"with fields of view of {fields_of_view(lenses_of(self._best.model))}."
            )
        return self._best

    def _is_sound(self) -> bool:
        linked = {index for pair in self._solver.matched for index in pair}
        best = self._best
        if best is None or best.fault or best.has_play or best.is_contradicted:
            return False
        return best.model.num_reg_images() >= NEARLY_ALL * len(linked)

    def _try(self, at_once: bool) -> None:
        if model := self._placed(at_once, set()):
            self._offer(self._judged(model))

    def _try_first(self) -> None:
        """With the zoom tested on the whole model, since the judge might cut it where the zoom changes."""
        solver = self._solver
        if not (model := self._placed(self._is_flat, set())):
            return
        cameras = self._cameras()
        lenses = zoomed_lenses(model, cameras, solver.untagged, solver.threads)
        shared = {image_id: copy(model.camera(cameras[image_id])) for image_id in lenses}
        self._offer(self._judged(model))
        if lenses:
            solver.set_lenses(lenses)
            self._try(self._is_flat)
            self._has_zoomed = bool(self._best and self._best.model is not model)
            if not self._has_zoomed:
                solver.set_lenses(shared)

    def _placed(self, at_once: bool, known_lenses: set[int]) -> Any:
        solver, self.tries = self._solver, self.tries + 1
        stage = "Placing cameras" if self.tries == 1 else f"Placing cameras, try {self.tries}"
        if not (models := solver.place(stage, at_once, self.tries - 1, known_lenses)):
            return None
        self.apart.update(image_id for model in models[1:] for image_id in model.reg_image_ids())
        solver.report("Checking the poses", 0, 1)
        with solver.open() as database:
            polish(models[0], database, known_lenses, solver.threads)
        return models[0]

    def _judged(self, model: Any) -> Verdict:
        with self._solver.open() as database:
            return judge(model, sample_matches(database), len(self._solver.stills))

    def _offer(self, verdict: Verdict, handicap: float = 1.0) -> None:
        """Keep the better one. Both are weighed on the same matches, which may be newer than the best."""
        if self._best and not self._best.fault and _error(verdict) > _WORSE_ERROR * _error(self._best):
            return
        with self._solver.open() as database:
            samples = sample_matches(database)
        if self._best and _agree(self._best, verdict):
            self._best, verdict = (replace(each, has_play=False) for each in (self._best, verdict))

        def rank(each: Verdict, weight: float) -> tuple[bool, bool, float]:
            return not each.fault, not each.is_contradicted, weight * support(each.model, samples)

        if self._best is None or rank(verdict, 1) > rank(self._best, handicap):
            self._best = verdict

    def _neighbours(self) -> float:
        with self._solver.open() as database:
            samples = sample_matches(database)
        shared = {image_id: [0, 0] for image_id in self._solver.ids}
        for pair, sample in samples.items():
            for image_id in pair:
                shared[image_id].append(sample.total)
        return median(sorted(counts)[-2] for counts in shared.values())

    def _cameras(self) -> dict[int, int]:
        """The camera id of each image id, in the stills' order."""
        with self._solver.open() as database:
            return {i: database.read_image(i).camera_id for i in self._solver.ids if i}

    def _set_lenses(self, lenses: dict[int, Any]) -> None:
        self._solver.set_lenses({i: lenses[own] for i, own in self._cameras().items() if own in lenses})

    def _adopt_lenses(self) -> None:
        """Even a model with wrong poses mostly has a better focal length than the first guess."""
        lenses = {}
        if self._best:
            model = self._best.model
            for image, lens in zip(map(model.image, model.reg_image_ids()), lenses_of(model), strict=True):
                if not absurdity(lens):
                    lenses[image.camera_id] = image.camera
        self._set_lenses(lenses)

    def _try_richer_lenses(self, best: Verdict) -> None:
        """A lens that needs more freedom has bent the model, which has lost matches, or photos."""
        solver = self._solver
        solver.report("Testing the lens", 0, 1)
        if not (lenses := richer_lenses(thinned(best.model), solver.threads)):
            return
        self._set_lenses({lens.camera.camera_id: lens.camera for lens in lenses})
        if not (model := self._placed(False, {lens.camera.camera_id for lens in lenses})):
            return
        notes = []
        for lens in lenses:
            images = map(model.image, model.reg_image_ids())
            if own := sorted(solver.name(i) for i in images if i.camera_id == lens.camera.camera_id):
                model = refined(model, lens, solver.threads)
                notes.append(replace(lens, camera=model.camera(lens.camera.camera_id)).note(some_of(own)))
        self._offer(self._judged(model), _LEAST_KEPT)
        if self._best and self._best.model is model:
            self._notes += notes


def _error(verdict: Verdict) -> float:
    return verdict.model.compute_mean_reprojection_error()


def _agree(first: Verdict, second: Verdict) -> bool:
    if first.fault or second.fault or set(first.model.reg_image_ids()) != set(second.model.reg_image_ids()):
        return False
    return largest_turn(turns(first.model), turns(second.model)) < _SAME_TURN
