import os
from dataclasses import replace

import pytest
import torch

from splat_densify.cli import doctor
from splat_densify.cli.diagnosis import Machine, diagnose, examine
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.train import device as devices
from tests.kernels.toolkits import write_nvcc

READY = Machine(
    driver="550.54, NVIDIA A10, 23028 MiB",
    torch_version="2.13.0",
    torch_cuda="12.6",
    torch_sees_gpu=True,
    toolkit="12.4",
    compiler="/usr/bin/c++",
    prebuilt=False,
)


@pytest.mark.parametrize(
    ("change", "missing"),
    [
        ({}, []),
        ({"driver": None}, []),
        ({"driver": None, "torch_sees_gpu": False}, ["NVIDIA driver"]),
        ({"torch_sees_gpu": False}, ["PyTorch"]),
        ({"torch_cuda": None, "torch_sees_gpu": False}, ["PyTorch", "gsplat extension"]),
        ({"toolkit": None}, ["CUDA toolkit", "gsplat extension"]),
        ({"toolkit_problem": "nvcc 12.4 cannot compile one line"}, ["CUDA toolkit", "gsplat extension"]),
        ({"compiler": None}, ["C++ compiler", "gsplat extension"]),
        ({"python_headers": False}, ["Python headers", "gsplat extension"]),
        ({"toolkit": None, "compiler": None, "prebuilt": True}, []),
        ({"toolkit": None, "triton": True}, []),
        ({"toolkit": None, "compiler": None, "triton": True}, ["C++ compiler"]),
    ],
)
def test_each_gap_is_named_with_advice(change, missing):
    findings = [finding for finding in diagnose(replace(READY, **change)) if finding.state == "missing"]
    assert [finding.subject for finding in findings] == missing
    assert all(finding.advice for finding in findings)


@pytest.mark.parametrize(
    ("change", "extra", "from_nvidia"),
    [
        ({"torch_cuda": "13.0"}, True, False),
        ({}, True, True),
        ({"torch_cuda": "13.0", "linux": False}, False, True),
    ],
)
@pytest.mark.parametrize("fault", [{"toolkit": None}, {"toolkit_problem": "it is broken"}])
def test_the_extra_is_named_where_it_can_supply_the_toolkit(fault, change, extra, from_nvidia):
    findings = diagnose(replace(READY, **fault, **change))
    (advice,) = (finding.advice for finding in findings if finding.subject == "CUDA toolkit")
    assert ('pip install ".[cuda]"' in advice, "Install the CUDA toolkit" in advice) == (extra, from_nvidia)


def test_the_home_of_pips_toolkit_is_printed_in_one_piece(cli, monkeypatch):
    home = "/home/someone/.cache/torch_extensions/a-long-name/cuda_home_85ffeaaa"
    monkeypatch.setattr(doctor, "examine", lambda: replace(READY, pip_home=home, torch_sees_gpu=False))
    assert f"CUDA_HOME={home}" in cli("doctor")[1].split()


@pytest.mark.skipif(os.name == "nt", reason="uses shell scripts")
def test_the_tools_are_asked_for_their_versions(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert (examine().driver, examine().toolkit) == (None, None)
    (tmp_path / "bin").mkdir()
    for name, line in {
        "nvidia-smi": READY.driver,
        "nvcc": "Cuda compilation tools, release 12.4, V12.4.131",
    }.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{line}'\n")
        (tmp_path / "bin" / name).chmod(0o755)
    assert (examine().driver, examine().toolkit) == (READY.driver, "12.4")


@pytest.mark.skipif(os.name == "nt", reason="uses shell scripts")
@pytest.mark.parametrize("works", [True, False])
def test_a_toolkit_is_ok_only_if_it_compiles(tmp_path, monkeypatch, works):
    monkeypatch.setenv("CUDA_HOME", str(write_nvcc(tmp_path, works=works)))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    (finding,) = (finding for finding in diagnose(examine()) if finding.subject == "CUDA toolkit")
    assert (finding.state == "ok", "Unsupported .version 9.5" in finding.detail) == (works, not works)


def test_doctor_really_renders(cli, device):
    status, out, _ = cli("doctor")
    assert status == 0
    assert f"ok {device.upper()} render" in " ".join(out.split())


def test_doctor_shows_each_operations_path_and_why_it_is_slow(cli, monkeypatch):
    monkeypatch.setattr(doctor, "examine", lambda: replace(READY, torch_sees_gpu=False))
    monkeypatch.setattr(dense_step, "paths", {})
    monkeypatch.setattr(dense_step, "numba", "no_such_module:step")
    text = " ".join(cli("doctor")[1].split())
    assert "ok L1 + SSIM Numba" in text
    assert "ok SH colour Numba" in text
    assert "ok RMSprop with anchored colour Numba" in text
    assert "missing RMSprop torch Numba cannot be loaded" in text


@pytest.mark.parametrize(
    ("broken", "status", "verdict"), [("cuda", 0, "use the CPU"), ("cpu cuda", 1, "cannot train")]
)
def test_a_failed_build_is_cut_down_to_its_cause(cli, monkeypatch, broken, status, verdict):
    def trial_render(device):
        if device.type in broken:
            raise RuntimeError("Error building extension\n" + "noise\n" * 500 + "fatal error: glm.hpp\n")

    monkeypatch.setattr(doctor, "examine", lambda: READY)
    monkeypatch.setattr(devices, "trial_render", trial_render)
    result, out, _ = cli("doctor")
    assert result == status
    assert "fatal error: glm.hpp" in out
    assert "noise" not in out
    assert verdict in out
