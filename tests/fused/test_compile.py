"""Every Triton kernel compiles for A100 and H100 without a GPU, and keeps its values in registers."""

import os
import re
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from splat_densify.densify.evidence.cover import vote
from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.kernels.paths import load
from splat_densify.optim.rmsprop.anchor import anchored_step
from splat_densify.optim.rmsprop.own_axes import own_axes_step
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step
from splat_densify.render import in_view
from splat_densify.render.excess_depth import excess_depth
from splat_densify.render.losses import l1_and_ssim
from splat_densify.render.shading import shade
from splat_densify.render.tile_lists import tile_lists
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
}
CPU = torch.device("cpu")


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


def compiling(module, monkeypatch):
    """From now on `module` launches nothing. The list receives the kernels that it compiles instead."""
    from splat_densify.kernels.launch import launch

    kernels = []

    def compile_only(kernel, programs, *arguments, **options):
        def warm_up(*arguments, **options):
            kernels.append(kernel.warmup(*arguments, grid=(programs,), **options))

        launch({(programs,): warm_up}, programs, *arguments, **options)

    monkeypatch.setattr(import_module(module.partition(":")[0]), "launch", compile_only)
    return kernels


def compiled_kernels(operation, monkeypatch):
    """What the operation would launch, forward and backward, for its real arguments."""
    kernels = compiling(operation.triton, monkeypatch)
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
    assert_no_spills(kernels, triton, tmp_path)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "operation", [seen_rows_step, vote, excess_depth, tile_lists], ids=lambda op: op.name
)
def test_the_kernels_of_a_trial_compile_without_spills(operation, triton, monkeypatch, tmp_path):
    kernels = compiling(operation.triton, monkeypatch)
    monkeypatch.setattr(torch, "empty_like", torch.zeros_like)  # no kernel runs, so none counts the tiles
    operation.trial(load(operation.triton), CPU)
    assert len(kernels) == 2
    assert_no_spills(kernels, triton, tmp_path)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("degree", "depth"), [(3, True), (0, False)])
def test_the_drawers_kernels_compile_without_spills(degree, depth, triton, monkeypatch, tmp_path):
    from splat_densify.render.cuda import drawer

    kernels, model = compiling(drawer.__name__, monkeypatch), in_view.trial_model(CPU)
    job = drawer._Job(model, in_view.trial_shot(CPU, degree, depth))
    job.values["radii"] = torch.ones(len(model.seen), 2, dtype=torch.int32)
    opacities = drawer._Activate.apply(model.params["means"], job)[3]
    drawer._Shade.apply(opacities, model.seen if depth else None, job).sum().backward()
    assert len(kernels) == 4
    assert_no_spills(kernels, triton, tmp_path)


def test_neighbouring_threads_of_the_anchor_take_neighbouring_values(triton, monkeypatch):
    """The rows of harmonics are loaded and stored as flat runs, which no release can lay out otherwise."""
    code = compiled_kernels(anchored_step, monkeypatch)[-1].asm["ttgir"]
    accesses = re.findall(r"tt\.(load|store) .*tensor<1024x!tt\.ptr<f32>, (#\w+)>", code)
    assert [kind for kind, _ in accesses] == ["load"] * 3 + ["store"] * 2
    for _, layout in accesses:
        assert re.search(rf"{layout} = .*sizePerThread = \[1\], threadsPerWarp = \[32\]", code)


def assert_no_spills(kernels, triton, tmp_path):
    cuobjdump = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    for kernel in kernels:
        (tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
        report = subprocess.check_output([cuobjdump, "-res-usage", tmp_path / "kernel.cubin"], text=True)
        usage = {name: int(size) for name, size in re.findall(r"(REG|STACK|LOCAL|SHARED):(\d+)", report)}
        assert usage["REG"] > 0
        assert usage["STACK"] == usage["LOCAL"] == 0, (kernel.name, usage)
