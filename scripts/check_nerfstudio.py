"""Run `splatfacto-score` in the real nerfstudio from PyPI, on gsplat's emulated kernels.

.venv/bin/python scripts/check_nerfstudio.py [PYTEST_ARGS...]

nerfstudio gets a temporary environment of its own, which borrows this one's torch and test tools. Of its
dependencies, only those that these commands use are installed; tests/hosts/nerfstudio_command.py says what
stands in for the rest.
"""

import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ALONE = ("nerfstudio==1.1.5", "gsplat==1.4.0", "viser==0.2.7")  # the last two are its pins
WITH_DEPENDENCIES = (
    *("appdirs", "fpsample", "msgpack-numpy", "opencv-python-headless==4.10.0.84", "pathos", "psutil"),
    *("pyquaternion", "pytorch-msssim", "scikit-image", "scikit-learn", "splines==0.3.0", "tensorboard"),
    *("tensorly", "torchmetrics", "av"),
)


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        python = environment(Path(name) / "env")
        install = (python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts")
        run(*install, *WITH_DEPENDENCIES)
        run(*install, "--no-deps", *ALONE, sources(Path(name) / "project"))
        run(python, "-c", "import nerfstudio")  # or the tests would skip
        run(python, "-m", "pytest", "--quiet", "-m", "slow", "tests/hosts/test_nerfstudio.py", *arguments)


def environment(folder: Path) -> Path:
    """Its own packages come first, and then those of the running Python. Returns its Python."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"


def sources(folder: Path) -> Path:
    """A copy to install from, because pip builds in place. The installation registers the entry point."""
    shutil.copytree(ROOT / "splat_densify", folder / "splat_densify", ignore=shutil.ignore_patterns("__py*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def run(*command: str | Path) -> None:
    line = " ".join(map(str, command))
    print(f"$ {line}", flush=True)
    if subprocess.call(command, cwd=ROOT):
        sys.exit(f"error: failed: {line}")


if __name__ == "__main__":
    main(sys.argv[1:])
