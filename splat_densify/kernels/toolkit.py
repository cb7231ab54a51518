"""Finding a CUDA toolkit that works, which may be the one that the extra `cuda` installs from PyPI."""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import torch

_USUAL_HOME = Path("/usr/local/cuda")
_ONE_LINE = "__global__ void trial(float *x) { *x = 1; }\n"


@dataclass(frozen=True)
class Toolkit:
    folder: Path
    """It holds bin/nvcc."""
    from_pip: bool = False

    @property
    def nvcc(self) -> str | None:
        return shutil.which("nvcc", path=self.folder / "bin")

    @cached_property
    def release(self) -> str:
        """As in "13.0"."""
        found = re.search(r"release (\d+\.\d+)", self._run("--version")[1])
        return found[1] if found else "of unknown version"

    @cached_property
    def problem(self) -> str | None:
        """Why it cannot build gsplat, as a clause. It takes a second, because it compiles one line.

        A version says too little: pip can pair nvcc with a newer nvvm, whose code it cannot assemble.
        """
        if torch.version.cuda and self.release.split(".")[0] != torch.version.cuda.split(".")[0]:
            return f"nvcc {self.release} does not match PyTorch's CUDA"
        host = ["-ccbin", os.environ["CC"]] if os.environ.get("CC") else []  # as torch passes it
        with tempfile.TemporaryDirectory() as work:
            source = Path(work, "trial.cu")
            source.write_text(_ONE_LINE)
            worked, output = self._run(*host, "-c", str(source), "-o", str(source.with_suffix(".o")))
        if worked:
            return None
        lines = [" ".join(line.split()) for line in output.strip().splitlines()] or ["no message"]
        cause = next((line for line in lines if re.search("error|fatal", line, re.IGNORECASE)), lines[0])
        return f"nvcc {self.release} cannot compile one line ({cause[-160:]})"

    def home(self) -> Path:
        """The folder to give as CUDA_HOME.

        For pip's toolkit it is one of links, as torch links with `-lcudart` and a wheel has libcudart.so.13.
        """
        if not self.from_pip:
            return self.folder
        home = build_root() / f"cuda_home_{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}"
        (home / "lib64").mkdir(parents=True, exist_ok=True)
        runtime = f"lib/libcudart.so.{self.folder.name.removeprefix('cu')}"
        for link, target in {"bin": "bin", "include": "include", "lib64/libcudart.so": runtime}.items():
            with suppress(FileExistsError):
                (home / link).symlink_to(self.folder / target)
        return home

    def _run(self, *arguments: str) -> tuple[bool, str]:
        command = [str(self.nvcc), *arguments]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
        except (OSError, subprocess.TimeoutExpired) as error:
            return False, str(error)
        return done.returncode == 0, done.stdout + done.stderr


def build_root() -> Path:
    """The folder under which torch builds extensions."""
    from torch.utils.cpp_extension import get_default_build_root

    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())


def find_toolkit() -> Toolkit | None:
    """The toolkit that a build uses: the one that CUDA_HOME names, or else the first that works.

    The order is pip's, the one on PATH, and /usr/local/cuda. If none works, it is the first.
    """
    if named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        places = [Toolkit(Path(named))]
    else:
        on_path = [Toolkit(Path(nvcc).parents[1])] if (nvcc := shutil.which("nvcc")) else []
        places = [*_from_pip(), *on_path, Toolkit(_USUAL_HOME)]
    found = [toolkit for toolkit in dict.fromkeys(places) if toolkit.nvcc]
    if len(found) < 2:  # with no choice to make, a run need not wait for the trial
        return next(iter(found), None)
    return next((toolkit for toolkit in found if toolkit.problem is None), found[0])


def _from_pip() -> Iterator[Toolkit]:
    if torch.version.cuda is None:
        return
    with suppress(PackageNotFoundError):
        place = distribution("nvidia-cuda-nvcc").locate_file(f"nvidia/cu{torch.version.cuda.split('.')[0]}")
        if Path(str(place), "include/cccl").is_dir():  # other packages bring nvcc without CUB's headers
            yield Toolkit(Path(str(place)), from_pip=True)


@contextmanager
def build_tools() -> Iterator[None]:
    """Within this block, torch builds with `find_toolkit()`, and finds the ninja that pip installed."""
    from torch.utils import cpp_extension

    changes = {}
    if shutil.which("ninja") is None:  # the virtual environment has not been activated
        changes["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    own_home = cpp_extension.CUDA_HOME  # torch looks for it only once, on import
    if toolkit := find_toolkit():
        cpp_extension.CUDA_HOME = changes["CUDA_HOME"] = str(toolkit.home())
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        cpp_extension.CUDA_HOME = own_home
        for name in changes:
            del os.environ[name]
        os.environ.update(before)
