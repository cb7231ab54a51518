"""Training with the code of an earlier release, which is taken from this checkout's history."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from splat_densify.errors import InputError

_ROOT = Path(__file__).resolve().parents[3]


def release_code(commit: str, out: Path) -> Path:
    """The folder to put on `PYTHONPATH`. It is unpacked into `out` once."""
    if not (out / commit).exists():
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as work:
            archive = Path(work, "release.tar")
            git = ["git", "-C", str(_ROOT), "archive", "-o", str(archive.resolve()), commit]
            if subprocess.run(git, check=False).returncode:
                raise InputError(f"The release {commit} is not in this checkout. Clone it with its history.")
            with tarfile.open(archive) as files:
                files.extractall(Path(work, commit), filter="data")
            Path(work, commit).rename(out / commit)
    return out / commit


def train_with(
    code: Path, dataset: Path, runs: dict[Path, dict[str, Any]], device: str, threads: int
) -> None:
    """`runs` holds the flags for each folder."""
    job = {"dataset": dataset, "device": device, "threads": threads}
    subprocess.run(
        [sys.executable, Path(__file__).with_name("training.py")],
        input=json.dumps(job | {"runs": {str(folder): flags for folder, flags in runs.items()}}, default=str),
        text=True,
        env=os.environ | {"PYTHONPATH": str(code.resolve())},
        check=True,
    )
