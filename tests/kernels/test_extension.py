"""How gsplat's extension is built. A small package with gsplat's way of loading stands in for it."""

import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils import cpp_extension

from splat_densify.kernels import extension, toolkit
from splat_densify.kernels.extension import import_gsplat, is_prebuilt, load_extension
from tests.kernels.toolkits import write_nvcc


@pytest.fixture
def gsplat(tmp_path, monkeypatch):
    """Installs a gsplat of some version, whose build is a call of `build`. Returns the list of builds."""

    def install(version, build=lambda: "kernels", gpu=True):
        builds = []
        files = {
            "__init__.py": "from . import utils\nfrom .cuda import _wrapper",
            "utils.py": "",
            "version.py": f"__version__ = {version!r}",
            "cuda/__init__.py": "",
            "cuda/_wrapper.py": "from ._backend import _C" if version >= "1.6" else "",
            "cuda/_backend.py": "import compiler\n_C = compiler.build()",
        }
        (tmp_path / "gsplat/cuda").mkdir(parents=True)
        for name, text in files.items():
            (tmp_path / "gsplat" / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        compiler = SimpleNamespace(build=lambda: builds.append(version) or build())
        monkeypatch.setitem(sys.modules, "compiler", compiler)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
        return builds

    def unload():
        extension.gsplat_series.cache_clear()
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "gsplat"}

    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))
    monkeypatch.setattr(extension, "_failure", None)
    real = unload()
    yield install
    unload()
    sys.modules.update(real)


def broken():
    raise RuntimeError("Error building extension")


@pytest.mark.parametrize(("gpu", "wanted"), [(False, True), (True, False)])
def test_nothing_compiles_on_import_for_a_cpu_run(gsplat, gpu, wanted):
    builds = gsplat("1.6.0", broken, gpu)
    assert import_gsplat(for_gpu=wanted).cuda._wrapper._C is None
    assert not builds


def test_a_gpu_render_after_an_import_for_the_cpu_says_why_it_cannot_work(gsplat):
    gsplat("1.6.0")
    import_gsplat(for_gpu=False)
    with pytest.raises(RuntimeError, match="imported for the CPU"):
        load_extension()


def test_a_failed_build_on_import_leaves_gsplat_whole_and_is_reported_at_the_first_render(gsplat):
    builds = gsplat("1.6.0", broken)
    assert import_gsplat().utils is sys.modules["gsplat.utils"]
    with pytest.raises(RuntimeError, match="Error building"):
        load_extension()
    assert len(builds) == 1


def test_an_older_gsplat_is_imported_without_waking_the_driver(gsplat, monkeypatch):
    builds = gsplat("1.5.3")
    monkeypatch.setattr(torch.cuda, "is_available", broken)
    import_gsplat()
    assert not builds


@pytest.mark.parametrize("version", ["1.5.3", "1.6.0"])
def test_a_build_waits_for_that_of_another_process(gsplat, version):
    builds = gsplat(version)
    with ThreadPoolExecutor(1) as pool:
        with extension._building():  # each opens the lock file itself, as a process would
            loading = pool.submit(load_extension)
            time.sleep(0.2)
            assert not builds
        loading.result()
    load_extension()
    assert builds == [version]


def test_a_build_folder_that_cannot_be_made_does_not_rule_out_the_gpu(gsplat, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "file" / "extensions"))
    gsplat("1.5.3")
    load_extension()
    assert sys.modules["gsplat.cuda._backend"]._C == "kernels"


def test_looking_for_a_prebuilt_extension_imports_nothing(gsplat, tmp_path):
    gsplat("1.6.0")
    assert not is_prebuilt()
    (tmp_path / "gsplat/csrc.py").touch()
    sys.path_importer_cache.clear()
    assert is_prebuilt()
    assert "gsplat" not in sys.modules


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """The files of NVIDIA's wheels, beside a torch for CUDA 13."""
    folder = write_nvcc(tmp_path / "nvidia/cu13")
    monkeypatch.setattr(toolkit, "_USUAL_HOME", tmp_path / "usual")
    monkeypatch.setenv("PATH", "nowhere")
    for name in ("include/cccl/cub.cuh", "lib/libcudart.so.13"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(name)
    (tmp_path / "nvidia_cuda_nvcc-13.0.88.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="the extra is for Linux")
@pytest.mark.parametrize("version", ["1.5.3", "1.6.0"])
def test_the_build_gets_pips_tools_and_the_program_keeps_its_environment(
    gsplat, wheels, monkeypatch, version
):
    def build():
        home = Path(cpp_extension.CUDA_HOME)
        assert Path(os.environ["CUDA_HOME"]) == home
        assert os.get_exec_path() == ["nowhere", str(Path(sys.executable).parent)]
        return [(home / name).resolve() for name in ("bin/nvcc", "lib64/libcudart.so")]

    monkeypatch.setattr(toolkit.sysconfig, "get_path", lambda name: str(Path(sys.executable).parent))
    before = dict(os.environ), cpp_extension.CUDA_HOME
    gsplat(version, build)
    load_extension()
    built = sys.modules["gsplat.cuda._backend"]._C
    assert built == [wheels / "bin/nvcc", wheels / "lib/libcudart.so.13"]
    assert (dict(os.environ), cpp_extension.CUDA_HOME) == before


@pytest.mark.skipif(sys.platform != "linux", reason="the extra is for Linux")
@pytest.mark.parametrize("obstacle", ["the user's own", "another CUDA", "no CUB"])
def test_pips_toolkit_is_passed_over_where_it_would_not_serve(wheels, monkeypatch, obstacle):
    assert toolkit.find_toolkit().folder == wheels
    if obstacle == "the user's own":
        monkeypatch.setenv("CUDA_HOME", "elsewhere")
    elif obstacle == "another CUDA":
        monkeypatch.setattr(torch.version, "cuda", "12.8")
    else:
        (wheels / "include/cccl").rename(wheels / "include/other")
    assert toolkit.find_toolkit() is None


@pytest.mark.skipif(sys.platform != "linux", reason="the extra is for Linux")
@pytest.mark.parametrize(
    ("pips_works", "on_path", "usual_works", "chosen"),
    [
        (True, {}, True, "cuda_home_"),
        (False, {}, True, "system"),
        (False, {"release": "11.8"}, True, "usual"),
        (False, {"works": False}, True, "usual"),
        (False, {"works": False}, False, "cuda_home_"),
    ],
)
def test_the_build_gets_the_first_toolkit_that_compiles(
    gsplat, wheels, monkeypatch, tmp_path, pips_works, on_path, usual_works, chosen
):
    write_nvcc(wheels, works=pips_works)
    write_nvcc(tmp_path / "usual", works=usual_works)
    monkeypatch.setenv("PATH", str(write_nvcc(tmp_path / "system", **on_path) / "bin"))
    gsplat("1.5.3", lambda: Path(cpp_extension.CUDA_HOME).name)
    load_extension()
    assert sys.modules["gsplat.cuda._backend"]._C.startswith(chosen)


def test_the_extra_pins_every_part_that_nvcc_runs():
    """cuda-toolkit pins only the parts that are asked for by name."""
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8")
    assert {"nvcc", "crt", "nvvm"} <= set(re.findall(r"cuda-toolkit\[(.*?)\]", project)[0].split(","))
