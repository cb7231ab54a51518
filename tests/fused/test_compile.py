"""Every Triton kernel compiles for A100 and H100 without a GPU, and keeps its values in registers."""

import os
import re
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.kernels.paths import load
from splat_densify.optim.rmsprop.anchor import anchored_step
from splat_densify.optim.rmsprop.own_axes import own_axes_step
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.render.finite import cull
from splat_densify.render.losses import l1_and_ssim
from splat_densify.render.shading import shade
from tests.fused import inputs
from tests.optim.gaussians import EVERYTHING

pytestmark = pytest.mark.slow
CALLS = {
    dense_step: [
        *(inputs.rmsprop(shape, warmup=0.4) for shape in [(9,), (9, 3), (9, 4), (9, 15, 3)]),
        *(inputs.rmsprop(shape, warmup=0.4, drift=2.5) for shape in [(9,), (9, 3)]),
        inputs.rmsprop((9, 3)),
        inputs.rmsprop((9, 15, 3), **EVERYTHING),
    ],
    own_axes_step: [inputs.own_axes(9), inputs.own_axes(9, drift=0.0)],
    own_turns_step: [inputs.own_turns(9)],
    anchored_step: [inputs.anchored(9, bands) for bands in (3, 8, 15)],
    l1_and_ssim: [inputs.pictures(9, 9), inputs.pictures(9, 9, True), inputs.pictures(9, 9, False, False)],
    shade: [*((*inputs.harmonics(9), degree) for degree in range(4)), (*inputs.harmonics(9, radii=()), 3)],
    add_evidence: [
        inputs.views(9),
        inputs.views(9, packed=True),
        inputs.views(9, radii=(), by_opacity=False),
    ],
    cull: [inputs.splats(9), inputs.splats(9, radii=())],
}


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def triton(request, monkeypatch):
    """Triton with a driver that names a target, and can launch nothing."""
    triton = pytest.importorskip("triton")
    if os.environ.get("TRITON_INTERPRET") == "1":
        pytest.skip("Triton's interpreter compiles nothing")
    target = triton.backends.compiler.GPUTarget("cuda", request.param, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: request.param,  # kernels are cached by device
        get_current_stream=lambda _: 0,
    )
    monkeypatch.setattr(
        triton.runtime.driver, "_active" if hasattr(triton.runtime.driver, "_active") else "active", driver
    )
    return triton


def compiled_kernels(operation, monkeypatch):
    """What the operation would launch, forward and backward, for its real arguments."""
    from splat_densify.kernels.launch import launch

    kernels = []

    def compile_only(kernel, programs, *arguments, **options):
        def warm_up(*arguments, **options):
            kernels.append(kernel.warmup(*arguments, grid=(programs,), **options))

        launch({(programs,): warm_up}, programs, *arguments, **options)

    monkeypatch.setattr(import_module(operation.triton.partition(":")[0]), "launch", compile_only)
    for first, *rest in map(inputs.moved, CALLS[operation]):
        if operation in (l1_and_ssim, shade):
            learned = first if operation is l1_and_ssim else rest[1]
            learned.requires_grad_()
            torch.autograd.grad(load(operation.triton)(first, *rest).sum(), learned)
        else:
            assert load(operation.triton)(first, *rest) is None
    return kernels


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("operation", CALLS, ids=lambda operation: operation.name)
def test_kernels_compile_without_spills_or_warnings(operation, triton, monkeypatch, tmp_path):
    kernels = compiled_kernels(operation, monkeypatch)
    assert len(kernels) >= len(CALLS[operation])
    cuobjdump = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    for kernel in kernels:
        (tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
        report = subprocess.check_output([cuobjdump, "-res-usage", tmp_path / "kernel.cubin"], text=True)
        usage = {name: int(size) for name, size in re.findall(r"(REG|STACK|LOCAL|SHARED):(\d+)", report)}
        assert usage["REG"] > 0
        assert usage["STACK"] == usage["LOCAL"] == 0, (kernel.name, usage)
