"""Run the project on the oldest Python and the oldest release of each package that pyproject.toml allows.

.venv/bin/python scripts/check_lower_bounds.py [--keep FOLDER]

Python and torch come from conda-forge, through micromamba, because PyPI's torch for Linux brings gigabytes of
CUDA. Everything else comes from PyPI.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import tyro
from packaging.requirements import Requirement

from splat_densify.data.demo import write_demo_dataset

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = (
    "doctor",
    "train dataset --out default --steps 60",
    "train dataset --out adam --optimizer adam --exposure on --refine-poses --steps 30",
    "eval adam/splats.ply dataset",
    "export adam/splats.ply adam.spz",
)
EXAMPLES = "tests/test_docs.py::test_python_examples_run"
EXTRAS = ("capture", "viewer", "mesh")
COMMANDS_WITH_EXTRAS = (
    "render adam.spz --out orbit.mp4 --frames 2",
    "export adam.spz adam.html",
    "mesh default default.glb --faces 500",
)


def main(keep: Path | None = None) -> None:
    """Run the commands and the manual's examples at the lower bounds.

    Args:
        keep: Make the environment in this folder and leave it there, to run other tests in it.
    """
    if shutil.which("micromamba") is None:
        sys.exit("error: nothing was checked, because micromamba is not on the PATH.")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pins = oldest([f"python{project['requires-python']}", *project["dependencies"]])
    extras = oldest(line for extra in EXTRAS for line in project["optional-dependencies"][extra])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = environment(
            keep.resolve() if keep else folder / "env", pins.pop("python"), pins.pop("torch")
        )
        install = (python, "-m", "pip", "install", "--quiet", "--no-compile")
        run(ROOT, *install, *pins.values(), "pytest", "hypothesis")
        write_demo_dataset(folder / "dataset", size=48, views=9)
        for command in COMMANDS:
            run(folder, python, "-m", "splat_densify", *command.split())
        run(ROOT, python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", EXAMPLES)
        # The extras come second, because they need newer releases of some packages. NumPy must suit torch.
        run(ROOT, *install, *extras.values(), pins["numpy"])
        for command in COMMANDS_WITH_EXTRAS:
            run(folder, python, "-m", "splat_densify", *command.split())
    print("The lower bounds work.")


def oldest(lines: Iterable[str]) -> dict[str, str]:
    """Each requirement by its name, pinned to its lower bound if it has one."""
    pins = {}
    for requirement in map(Requirement, lines):
        pin = "".join(f"=={bound.version}" for bound in requirement.specifier if bound.operator == ">=")
        marker = f"; {requirement.marker}" if requirement.marker else ""
        pins[requirement.name] = requirement.name + pin + marker
    return pins


def environment(folder: Path, python: str, torch: str) -> Path:
    """Returns the new environment's Python."""
    create = "micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", folder, "-c", "conda-forge"
    run(ROOT, *create, python.replace("==", "="), f"py{torch}=cpu_generic*", "pip")
    return folder / "bin" / "python"


def run(folder: Path, *command: str | Path) -> None:
    line = " ".join(map(str, command))
    print(f"$ {line}", flush=True)
    if subprocess.call(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}):
        sys.exit(f"error: failed: {line}")


if __name__ == "__main__":
    tyro.cli(main)
