"""Training with the code of another commit, which is taken from this checkout's history."""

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


def commit_hash(name: str) -> str:
    """A name such as HEAD moves on, and must not stand for runs that are reused."""
    git = [
        "git",
        "-C",
        str(_ROOT),
        "rev-parse",
        "--short",
        "--verify",
        "--end-of-options",
        f"{name}^{{commit}}",
    ]
    found = subprocess.run(git, capture_output=True, text=True, check=False)
    if found.returncode:
        raise InputError(f"The commit {name} is not in this checkout. Clone it with its history.")
    return found.stdout.strip()


def code_of(commit: str, out: Path) -> Path:
    """The folder to put on `PYTHONPATH`. It is unpacked into `out` once."""
    if not (out / commit).exists():
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as work:
            archive = Path(work, "code.tar")
            git = ["git", "-C", str(_ROOT), "archive", "-o", str(archive.resolve()), commit]
            subprocess.run(git, check=True)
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
