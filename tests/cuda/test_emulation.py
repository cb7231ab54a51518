"""The emulation's cache, its refusals, and its hooks for other tests."""

import os
import platform
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gsplat
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from splat_densify.kernels.extension import gsplat_series
from tests.cuda import emulation
from tests.cuda.emulation import compiler
from tests.densify.hosts import draw, make_model

ROOT = Path(__file__).parents[2]


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The libraries that were asked of a slow stand-in for the compiler, in an empty cache."""
    libraries = []

    def compile_library(files, library):
        libraries.append(library)
        time.sleep(0.2)
        library.touch()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "obstacle", lambda: None)
    monkeypatch.setattr(compiler, "compile_library", compile_library)
    return libraries


@pytest.fixture
def emulated(gpu):
    if not emulation.installed() or gsplat_series() >= (1, 6):
        pytest.skip("needs the emulated kernels of gsplat 1.4 or 1.5, which can be wrapped")
    return gpu


def test_racing_builds_compile_once(compiled, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        libraries = set(pool.map(compiler.build, [{"a.cu": ""}] * 3))
    assert [*libraries] == compiled
    assert compiled[0].is_relative_to(tmp_path)


def test_a_change_to_any_input_compiles_again(compiled, tmp_path, monkeypatch):
    compiler.build({"a.cu": "old"})
    (tmp_path / "other.h").touch()
    changes = [(compiler, "SHIM", tmp_path), (compiler, "FLAGS", ("-O0",)), (torch, "__version__", "0")]
    compiler.build({"a.cu": "new"})
    for change in changes:
        monkeypatch.setattr(*change)
        compiler.build({"a.cu": "new"})
    compiler.build({"a.cu": "new"})
    assert len(set(compiled)) == len(compiled) == 5


@pytest.mark.skipif(emulation.obstacle() is not None, reason="needs the compiler")
def test_a_failed_build_quotes_the_compiler_and_leaves_nothing(tmp_path):
    with pytest.raises(emulation.EmulationError, match="unknown_type"):
        compiler.compile_library({"cuda_on_host.h": "", "a.cu": "unknown_type x;"}, tmp_path / "a.so")
    assert not any(tmp_path.iterdir())


def test_another_processor_is_named(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(emulation.EmulationError, match=r"x86-64, and this is \w+ on aarch64"):
        compiler.build()


@pytest.mark.parametrize(
    ("flags", "message"), [([], "the emulation needs"), (["--record"], "--record needs --device cuda")]
)
def test_the_script_says_why_it_checked_nothing(flags, message, tmp_path):
    command = [sys.executable, ROOT / "scripts/check_cuda.py", "--device=emulated", *flags]
    result = subprocess.run(command, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr


def test_only_a_device_test_that_lacks_a_required_package_fails_collection(tmp_path):
    for package, fixture in [("viser", "device"), ("scipy", "device"), ("rich", "")]:
        missing = f"raise ModuleNotFoundError(\"No module named '{package}'\")"
        (tmp_path / f"test_{package}.py").write_text(f"{missing}\ndef test({fixture}): ...")
    command = [sys.executable, "-m", "pytest", "-ra", "-p", "tests.cuda.only_device", tmp_path]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r"SKIPPED .*test_viser.py.*needs viser", output)
    assert re.search(r"SKIPPED .*test_rich.py.*no device test", output)
    assert re.search(r"ERROR .*test_scipy.py", output)


def test_a_kernel_can_be_replaced_for_a_while(emulated):
    (name,) = (name for name in emulation.kernel_names() if name.endswith("covar_preci_fwd"))
    arguments = torch.ones(1, 4, device=emulated), torch.ones(1, 3, device=emulated)
    with emulation.wrap_kernels(lambda *_: (torch.zeros(1, 3, 3),) * 2, name):
        covariance = gsplat.quat_scale_to_covar_preci(*arguments)[0]
    assert covariance.is_cuda
    assert not covariance.any()
    assert gsplat.quat_scale_to_covar_preci(*arguments)[0][0].cpu().allclose(torch.eye(3))
    with pytest.raises(KeyError, match="no kernel blur"), emulation.wrap_kernels(print, "blur"):
        pass


def test_a_dispatch_mode_and_a_wrapper_see_both_passes(emulated):
    calls = []

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return func(*args, **kwargs or {})

    def note(name, kernel, *arguments):
        calls.append(name)
        return kernel(*arguments)

    params, _ = make_model(10, emulated)
    with Count(), emulation.wrap_kernels(note):
        draw(params, packed=False)[1].backward()
    assert params["means"].grad.is_cuda
    assert {"sigmoid.default", "sigmoid_backward.default"} <= set(calls)
    assert [name[-3:] for name in calls if name.startswith("rasterize_to_pixels")][1:] == ["bwd"]
