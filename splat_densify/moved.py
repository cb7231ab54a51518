"""The paths under which modules were released, and where they are now.

An old path imports the very module that the new one does, so programs and pickles that name it keep working.
The finder answers for these names alone. It comes first, or a checkout's left-over folders would win.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "cli.camera_path": "present.camera_path",
    "cli.cameras": "present.cameras",
    "cli.cropping": "present.cropping",
    "cli.film_files": "present.film_files",
    "cli.filming": "present.filming",
    "cli.framing": "present.framing",
    "cli.opening": "present.opening",
    "cli.page": "present.page",
    "cli.report": "present.report",
    "cli.report.advice": "present.report.advice",
    "cli.report.charts": "present.report.charts",
    "cli.report.maps": "present.report.maps",
    "cli.report.markup": "present.report.markup",
    "cli.report.page": "present.report.page",
    "cli.report.palette": "present.report.palette",
    "cli.report.rows": "present.report.rows",
    "cli.report.scores": "present.report.scores",
    "cli.viewer": "present.viewer",
    "cli.viser_scene": "present.viser_scene",
    "data.splats.compressed_ply": "data.splats.ply.compressed",
    "data.splats.ply_parsing": "data.splats.ply.parsing",
    "data.splats.ply_tables": "data.splats.ply.tables",
    "data.splats.sh_codes": "data.splats.ply.sh_codes",
    "data.splats.spz_container": "data.splats.spz.container",
    "densify.blend": "densify.evidence.blend",
    "densify.cover": "densify.evidence.cover",
    "densify.edit": "densify.rows.edit",
    "densify.thinning": "densify.rows.thinning",
    "densify.triton_view_sums": "densify.evidence.triton_view_sums",
    "densify.view_sums": "densify.evidence.view_sums",
    "densify.views": "densify.evidence.views",
    "method.self_driving": "method.driving.driver",
    "optim.anchor": "optim.rmsprop.anchor",
    "optim.fused_anchor": "optim.rmsprop.cpu.anchor",
    "optim.fused_own_axes": "optim.rmsprop.cpu.own_axes",
    "optim.fused_rmsprop": "optim.rmsprop.cpu.plain",
    "optim.own_axes": "optim.rmsprop.own_axes",
    "optim.own_turns": "optim.rmsprop.own_turns",
    "optim.rmsprop_step": "optim.rmsprop.plain",
    "optim.triton_anchor": "optim.rmsprop.cuda.anchor",
    "optim.triton_own_axes": "optim.rmsprop.cuda.own_axes",
    "optim.triton_rmsprop": "optim.rmsprop.cuda.plain",
    "optim.warmup": "optim.rmsprop.warmup",
    "train.agreement": "train.ranks.agreement",
    "train.alignment": "train.start.alignment",
    "train.background": "train.config.background",
    "train.baselines": "train.strategies.baselines",
    "train.checkpoint": "train.run.checkpoint",
    "train.corrections": "train.parts.corrections",
    "train.densifier": "train.strategies.densifier",
    "train.folder": "train.run.folder",
    "train.init": "train.start.init",
    "train.journal": "train.run.journal",
    "train.learned": "train.parts.learned",
    "train.mcmc": "train.strategies.mcmc",
    "train.meeting": "train.ranks.meeting",
    "train.plan": "train.settings.plan",
    "train.previews": "train.run.previews",
    "train.recipe": "train.config.recipe",
    "train.solidity": "train.evaluation.solidity",
    "train.stopping": "train.run.stopping",
    "train.tuning": "train.settings.tuning",
    "train.upgrade": "train.settings.upgrade",
    "train.values": "values",
}
_PREFIX = "splat_densify."


class Forwarder:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or (new := MOVED.get(name.removeprefix(_PREFIX))) is None:
            return None
        return ModuleSpec(name, self, loader_state=_PREFIX + new)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """An import returns whatever stands in `sys.modules` once this has run."""
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
