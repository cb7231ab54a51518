"""The speed of a whole training step on the CPU. Use a quiet machine.

python scripts/benchmark.py speed CALITERRA --opensplat PATH/TO/opensplat
python scripts/benchmark.py speed CALITERRA --parts large --max-size 640 --repeats 2
"""

import shutil
from pathlib import Path
from typing import Literal

from benchmarking.speed.large import large
from benchmarking.speed.peer import peer
from benchmarking.speed.profile import profile
from splat_densify.errors import InputError


def main(
    scene: Path,
    /,
    parts: tuple[Literal["peer", "profile", "large"], ...] = ("peer", "profile"),
    opensplat: Path | None = None,
    max_size: int = 500,
    repeats: int = 5,
    init: Path | None = None,
) -> None:
    """Print a table for each part. `opensplat` is the path of that program, built for the CPU.

    `init` is a finished run on the scene, whose Gaussians the profile takes in place of the start cloud.
    """
    if opensplat is not None and not shutil.which(opensplat):
        raise InputError(f"--opensplat {opensplat} is not a program that can be run.")
    makers = {
        "peer": lambda: peer(scene, max_size, opensplat, repeats),
        "profile": lambda: profile(scene, max_size, init),
        "large": lambda: large(scene, max_size, repeats),
    }
    for part in parts:
        print(makers[part](), end="\n\n", flush=True)
