"""The CUDA toolkit that the extra `cuda` installs from PyPI, made fit for torch's build of an extension."""

import hashlib
import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import torch


def build_root() -> Path:
    """The folder under which torch builds extensions."""
    from torch.utils.cpp_extension import get_default_build_root

    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())


def pip_toolkit() -> Path | None:
    """The folder of the toolkit from PyPI, if it is for torch's CUDA and the user has named no other."""
    if torch.version.cuda is None or os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return None
    try:
        nvcc = distribution("nvidia-cuda-nvcc")
    except PackageNotFoundError:
        return None
    folder = Path(str(nvcc.locate_file(f"nvidia/cu{torch.version.cuda.split('.')[0]}")))
    # Other packages bring nvcc without the headers of CUB.
    return folder if (folder / "bin/nvcc").is_file() and (folder / "include/cccl").is_dir() else None


def nvcc() -> str | None:
    """The compiler that a build would use."""
    if home := pip_toolkit() or os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return shutil.which("nvcc", path=Path(home, "bin"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def cuda_home(toolkit: Path) -> Path:
    """A folder of links into `toolkit` that serves as CUDA_HOME.

    The toolkit itself does not, because torch links with `-lcudart` and a wheel holds only libcudart.so.13.
    """
    home = build_root() / f"cuda_home_{hashlib.sha256(bytes(toolkit)).hexdigest()[:8]}"
    (home / "lib64").mkdir(parents=True, exist_ok=True)
    runtime = f"lib/libcudart.so.{toolkit.name.removeprefix('cu')}"
    for link, target in {"bin": "bin", "include": "include", "lib64/libcudart.so": runtime}.items():
        with suppress(FileExistsError):
            (home / link).symlink_to(toolkit / target)
    return home


@contextmanager
def tools_from_pip() -> Iterator[None]:
    """Within this block, torch builds with the toolkit and the ninja that pip installed beside it."""
    from torch.utils import cpp_extension

    changes = {}
    if shutil.which("ninja") is None:  # the virtual environment has not been activated
        changes["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    own_home = cpp_extension.CUDA_HOME  # torch looks for it only once, on import
    if toolkit := pip_toolkit():
        cpp_extension.CUDA_HOME = changes["CUDA_HOME"] = str(cuda_home(toolkit))
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        cpp_extension.CUDA_HOME = own_home
        for name in changes:
            del os.environ[name]
        os.environ.update(before)
