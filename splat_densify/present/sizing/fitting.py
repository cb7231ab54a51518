"""The search for the best file under a limit. It trades Gaussians against the bytes for each."""

import io
import logging
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch

from splat_densify.data.dataset import Camera
from splat_densify.data.splats.arrays import FAINTEST_LOGIT, Splats
from splat_densify.data.splats.export import ENCODERS, Encoder
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.reading import read_splats
from splat_densify.data.splats.sight import prominence
from splat_densify.data.splats.sog import encode_sog
from splat_densify.errors import InputError
from splat_densify.files import naming_errors
from splat_densify.present.sizing.studio import Studio
from splat_densify.present.sizing.tuning import thinned, tuned
from splat_densify.present.text import file_size

_log = logging.getLogger(__name__)

_COARSENESSES = 8, 4, 2, 1
_TRIAL_STEPS, _LAST_STEPS = 100, 500
_HANDICAP = 0.3  # dB by which a higher degree must win a trial: a lower one gains more from long tuning
_MARGIN = 0.997  # so that the search does not creep up on the limit


class _Setting(NamedTuple):
    degree: int
    coarseness: int = 1


@dataclass(frozen=True)
class _Attempt:
    splats: Splats
    setting: _Setting
    data: bytes
    losses: Losses


@dataclass(frozen=True)
class Limit:
    """An `Encoder` that writes at most `size` bytes with `encode`, the encoder of `ending`."""

    size: int
    ending: str
    encode: Encoder
    cameras: Sequence[Camera]
    device: torch.device

    def __call__(self, file: BinaryIO, splats: Splats, rows: np.ndarray) -> Losses:
        whole = splats.select(rows)
        whole = whole.with_sh_degree(Losses().degree(whole, 3))
        search = _Search(self, whole)
        if len((best := search.attempt(whole, search.settings[-1])).data) > self.size:
            best = search.tuned_best() if self.cameras else search.blind_best()
            best.losses.dropped["left out to fit --max-mb"] = len(whole) - len(best.splats)
            best.losses.remarks.append(search.cost(best))
        best.losses.degree(splats, 3)
        file.write(best.data)
        return best.losses


class _Search:
    def __init__(self, limit: Limit, whole: Splats) -> None:
        self._limit, self._whole, degree = limit, whole, whole.sh_degree
        self._studio = Studio(whole, limit.cameras, limit.device) if limit.cameras else None
        # From the fewest bytes a Gaussian to the most. A SOG's harmonics take too few to be worth cutting.
        if limit.ending == ".sog":
            self.settings = [_Setting(degree, coarseness) for coarseness in _COARSENESSES]
        elif limit.ending in (".spz", ".compressed.ply", ".glb"):
            self.settings = [_Setting(lower) for lower in range(degree + 1)]
        else:
            self.settings = [_Setting(degree if limit.ending == ".ply" else 0)]
        self._least = len(self.attempt(whole.select(slice(1)), self.settings[0]).data)
        if self._least > limit.size:
            raise self._too_small(self._least)

    def attempt(self, splats: Splats, setting: _Setting) -> _Attempt:
        visible = splats.drawable() & (splats.opacity_logits >= FAINTEST_LOGIT)
        splats = splats.select(visible) if visible.any() and not visible.all() else splats
        encode, file = self._limit.encode, io.BytesIO()
        if self._limit.ending == ".sog":
            sight = self._studio.sight(splats) if self._studio and setting.degree else None
            encode = partial(encode_sog, sight=sight, coarseness=setting.coarseness)
        # A format with one setting cuts the harmonics itself, and says so.
        cut = splats.with_sh_degree(setting.degree) if len(self.settings) > 1 else splats
        losses = encode(file, cut, np.arange(len(splats)))
        return _Attempt(splats, setting, file.getvalue(), losses)

    def blind_best(self) -> _Attempt:
        """Gaussians that go leave holes which nothing mends, so all else is given up first."""
        for setting in self.settings[-2:0:-1]:
            if len((attempt := self.attempt(self._whole, setting)).data) <= self._limit.size:
                return attempt
        return self._fitted(self._whole, self.settings[0])

    def tuned_best(self) -> _Attempt:
        """Each setting goes on from the Gaussians that the one before kept, until the pictures get worse."""
        _log.warning(f"Choosing and tuning what fits into {file_size(self._limit.size)}...")
        kept, best, record = self._whole, None, -math.inf
        for setting in self.settings:
            attempt = self._fitted(kept, setting)
            kept = attempt.splats
            by_degree = self.settings[0].degree != self.settings[-1].degree
            if by_degree:
                attempt = self._retuned(attempt, _TRIAL_STEPS)
            if (likeness := self._likeness(attempt)) < record + by_degree * _HANDICAP:
                break
            best, record = attempt, likeness
        assert best is not None
        last = self._retuned(best, _LAST_STEPS)
        return last if self._likeness(last) > record else best

    def cost(self, attempt: _Attempt) -> str:
        degree, coarseness = attempt.setting
        text = f"Kept {len(attempt.splats) / len(self._whole):.0%} of the Gaussians, at SH degree {degree}"
        text += f", in steps {coarseness} times the usual." if coarseness > 1 else "."
        if self._studio is None:
            return f"{text} With cameras to judge and tune by, it would look far better: give --dataset."
        likeness = self._likeness(attempt)
        return f"{text} Its pictures have a PSNR of {likeness:.1f} dB against the whole scene's."

    def _fitted(self, splats: Splats, setting: _Setting) -> _Attempt:
        while (size := len((attempt := self.attempt(splats, setting)).data)) > self._limit.size:
            if len(splats := attempt.splats) == 1:
                raise self._too_small(size)
            share = _MARGIN * (self._limit.size - self._least) / (size - self._least)
            count = max(int(share * len(splats)), 1)
            if self._studio:
                splats = thinned(splats, self._studio, count)
            else:
                splats = splats.select(np.argsort(-prominence(splats))[:count])
        return attempt

    def _retuned(self, attempt: _Attempt, steps: int) -> _Attempt:
        assert self._studio
        splats = tuned(attempt.splats.with_sh_degree(attempt.setting.degree), self._studio, steps)
        return self._fitted(splats, attempt.setting)

    def _likeness(self, attempt: _Attempt) -> float:
        assert self._studio
        if self._limit.ending not in ENCODERS:  # A page cannot be read back.
            return self._studio.likeness(attempt.splats.with_sh_degree(0))
        with tempfile.TemporaryDirectory() as folder:
            with naming_errors(path := Path(folder, f"attempt{self._limit.ending}")):
                path.write_bytes(attempt.data)
            return self._studio.likeness(replace(read_splats(path), offset=self._whole.offset))

    def _too_small(self, least: int) -> InputError:
        return InputError(
            f"--max-mb allows {file_size(self._limit.size)}, but {self._limit.ending} takes "
            f"{file_size(least)} for one Gaussian. Raise it."
        )
