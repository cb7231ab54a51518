"""gsplat's `simple_trainer.py` with its strategies and with our edits, at equal count, steps and photos.

`DefaultStrategy` has no cap, so it runs first, and its final count is the others' budget.
"""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarking.hosts.documented_edits import edited
from benchmarking.runs import Metrics, Runner
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Model
from splat_densify.data.dataset import Dataset
from splat_densify.errors import InputError
from splat_densify.files import atomic_write
from splat_densify.train.config import StrategyName
from splat_densify.train.frame import frame_of
from splat_densify.train.settings.tuning import NO_SHAPING, WHOLE_PHOTOS, Tuning, tuning_for

START_BUDGET = 10_000  # for DefaultStrategy, a budget only thins the start cloud
METHOD, COMMAND = "the five-line edit", "`splat-densify train`"
_SCRIPT = "simple_trainer.py"
_RATES = ("means", "scales", "quats", "opacities", "sh0", "shN")
# The command without its terms on depth and its calming, and without what it does to the photos.
_PLAIN = {"background": "none", "exposure": "off", "tuning": NO_SHAPING | WHOLE_PHOTOS}

HostFlags = dict[str, object]


@dataclass(frozen=True)
class Trial:
    """One scene and one seed. Finished runs in `out` are reused."""

    checkout: Path
    dataset: Dataset
    out: Path
    steps: int
    seed: int

    def rows(self) -> dict[str, Metrics]:
        absgrad = self._tuning("gsplat-absgrad")
        cloud, flags = round(absgrad.start_share * START_BUDGET), self._default_flags(absgrad)
        first = self.host("none", "default", flags, cloud)
        budget, mcmc = first["gaussians"], self._tuning("gsplat-mcmc")
        cap, ours = {"strategy.cap-max": budget}, {"strategy.budget": budget}
        scaled = {"max-steps": 30_000, "steps-scaler": (self.steps + 0.5) / 30_000, "eval-steps": 30_000}
        idle = ("strategy.absgrad", "strategy.grow-grad2d", "strategy.reset-every")
        in_place = {name: value for name, value in flags.items() if name not in idle}
        whole = {METHOD: self.host("method", "default", ours), COMMAND: self.command(budget)}
        return {
            "`MCMCStrategy`, no tuning": self.host("none", "mcmc", scaled | cap, round(0.6 * budget)),
            "the one-line edit, no tuning": self.host("strategy", "default", scaled | ours),
            "`DefaultStrategy` with absgrad, tuned": first,
            "`MCMCStrategy`, tuned": self.host(
                "none", "mcmc", self._mcmc_flags(mcmc) | cap, round(mcmc.start_share * budget)
            ),
            "the one-line edit, with the flags of `DefaultStrategy`": self.host(
                "strategy", "default", in_place | ours, cloud
            ),
            **whole,
        }

    def host(self, edit: str, preset: str, flags: HostFlags, points: int | None = None) -> Metrics:
        """The host has no flag to thin a cloud, so `points` gives it a dataset with fewer."""
        flags = {"max-steps": self.steps, "eval-steps": self.steps, **flags}
        key = [edited(self.checkout / "examples" / _SCRIPT, edit), preset, flags, points, self.seed]
        folder = self.out / f"{edit}-{preset}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:10]}"
        result = folder / "stats" / f"val_step{self.steps - 1:04d}.json"
        if not result.exists():
            folder.mkdir(parents=True, exist_ok=True)
            flags |= {"data-dir": self._copy(points), "data-factor": 1, "result-dir": folder, "tb-every": 0}
            words = [_SCRIPT, edit, "cpu", str(self.seed), preset, "--disable-viewer"]
            for name, value in flags.items():
                words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
            self._run(words, folder / "log.txt")
        scores = json.loads(result.read_text())
        print(
            f"{self.out.name}/{folder.name}: {scores['psnr']:.2f} dB, {scores['num_GS']:,} Gaussians",
            flush=True,
        )
        return {"psnr": scores["psnr"], "ssim": scores["ssim"], "gaussians": scores["num_GS"]}

    def command(self, budget: int) -> Metrics:
        flags = {"steps": self.steps, "budget": budget, "seed": self.seed, "max_size": self.dataset.max_size}
        with Runner({"command": self._copy(None)}, self.out, "cpu", jobs=1) as runner:
            return runner.run("command", flags | _PLAIN)

    def _run(self, words: list[str], log: Path) -> None:
        paths = [str(Path(__file__).resolve().parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "TQDM_DISABLE": "1"}
        command = [sys.executable, "-m", "benchmarking.hosts.gsplat_host", str(self.checkout), *words]
        with log.open("w") as file:
            print(*words, file=file, flush=True)
            if subprocess.call(command, env=environment, stdout=file, stderr=file):
                raise InputError(f"{_SCRIPT} failed. Its output is in {log}.")

    def _copy(self, points: int | None) -> Path:
        """The dataset undistorted and downscaled, so that both trainers read the very same pixels."""
        dataset = self.dataset
        rows = np.sort(np.random.default_rng(self.seed).permutation(len(dataset.points))[:points])
        folder = self.out / "data" / f"{dataset.max_size}px-{len(rows)}-points-seed-{self.seed}"
        if (folder / "sparse/0/points3D.bin").exists():
            return folder
        (folder / "images").mkdir(parents=True, exist_ok=True)
        lenses, shots = {}, []
        for index, camera in enumerate(dataset.cameras):
            photo, name = dataset.photo(index), f"{index:06d}.png"
            if photo.valid is not None and not photo.valid.all():
                raise InputError(f"{camera.name} has pixels that do not count, which {_SCRIPT} cannot skip.")
            with atomic_write(folder / "images" / name) as file:
                Image.fromarray(photo.rgb).save(file, "PNG", compress_level=1)
            intrinsics = tuple(camera.K.flat[[0, 4, 2, 5]].tolist())
            lenses[index + 1] = Lens("PINHOLE", camera.width, camera.height, intrinsics)
            shots.append(replace(dataset.views[index].shot, name=name, lens_id=index + 1))
        write_model(
            folder / "sparse/0", Model(lenses, tuple(shots), dataset.points[rows], dataset.colors[rows])
        )
        return folder

    def _tuning(self, strategy: StrategyName) -> Tuning:
        return tuning_for(
            strategy, self.steps, max(self.dataset.cameras[0].width, self.dataset.cameras[0].height)
        )

    def _tuned_flags(self, tuning: Tuning) -> HostFlags:
        """Every number of our trainer's baseline for which the host has a flag."""
        radius = frame_of(self.dataset).radius
        times = {
            "start-iter": tuning.refine_start,
            "stop-iter": tuning.refine_stop,
            "every": tuning.refine_every,
        }
        return {
            **{f"{name}-lr": getattr(tuning, f"{name}_rate") for name in _RATES},
            **{f"strategy.refine-{name}": max(round(share * self.steps), 1) for name, share in times.items()},
            "global-scale": round(tuning.extent(radius) / radius, 3),
            "init-opa": tuning.start_opacity,
            "init-scale": tuning.start_scale,
            "sh-degree-interval": max(round(tuning.sh_degree_every * self.steps), 1),
        }

    def _default_flags(self, tuning: Tuning) -> HostFlags:
        """No opacity reset and no pruning of large Gaussians: a short run recovers from neither."""
        return self._tuned_flags(tuning) | {
            "strategy.absgrad": True,
            "strategy.grow-grad2d": tuning.grow_gradient,
            "strategy.reset-every": self.steps,
        }

    def _mcmc_flags(self, tuning: Tuning) -> HostFlags:
        return self._tuned_flags(tuning) | {
            "strategy.noise-lr": tuning.mcmc_noise,
            "strategy.min-opacity": tuning.prune_opacity,
            "opacity-reg": tuning.opacity_penalty,
            "scale-reg": tuning.scale_penalty,
        }
