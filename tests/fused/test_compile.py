"""Every Triton kernel compiles for sm_80 to sm_120 and for AMD's gfx90a, and spills no register."""

import os
import re

import pytest
import torch

from splat_densify.densify.evidence.cover import vote
from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.kernels.paths import load
from splat_densify.optim.rmsprop.anchor import anchored_step
from splat_densify.optim.rmsprop.own_axes import own_axes_step
from splat_densify.optim.rmsprop.own_turns import own_turns_step
from splat_densify.optim.rmsprop.plain import dense_step
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step, trial_update
from splat_densify.render import in_view
from splat_densify.render.back_end import Options, Scene
from splat_densify.render.choosing import draw_in_view, render
from splat_densify.render.excess_depth import excess_depth
from splat_densify.render.flatness import flatness
from splat_densify.render.losses import l1_and_ssim
from splat_densify.render.shading import shade
from tests.fused import inputs
from tests.fused.compiling import compiled_for, spilled_bytes
from tests.optim.gaussians import EVERYTHING
from tests.render.reference import scene

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]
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


@pytest.fixture(params=[80, 86, 90, 100, 120, "gfx90a"], ids=str)
def kernels(request):
    """Receives what would be launched, and in the end holds each kernel to its registers."""
    triton = pytest.importorskip("triton")
    if os.environ.get("TRITON_INTERPRET") == "1":
        pytest.skip("Triton's interpreter compiles nothing")
    if triton.__version__.startswith("3.0.") and request.param not in (80, 86, 90):
        pytest.skip("Triton 3.0 does not know Blackwell, and needs ROCm's linker for AMD")
    with compiled_for(request.param) as compiled:
        yield compiled
    assert not {kernel.name: size for kernel in set(compiled) if (size := spilled_bytes(kernel))}


def call(operation):
    """Forward and backward, with its real arguments."""
    for first, *rest in map(inputs.moved, CALLS[operation]):
        if operation in (l1_and_ssim, shade):
            learned = first if operation is l1_and_ssim else rest[1]
            learned.requires_grad_()
            torch.autograd.grad(load(operation.triton)(first, *rest).sum(), learned)
        else:
            assert load(operation.triton)(first, *rest) is None


@pytest.mark.parametrize("operation", CALLS, ids=lambda operation: operation.name)
def test_kernels_compile_without_spills_or_warnings(operation, kernels):
    call(operation)
    assert len(kernels) >= len(CALLS[operation])


@pytest.mark.parametrize(
    "operation", [seen_rows_step, vote, excess_depth, flatness, draw_in_view, render], ids=lambda op: op.name
)
def test_the_kernels_of_a_trial(operation, kernels):
    operation.trial(load(operation.triton), CPU)
    assert len(kernels) == {flatness: 3, draw_in_view: 5, render: 6}.get(operation, 2)


def test_every_kernel_of_a_default_runs_rasterizer(kernels):
    """The degree rises, the depth comes and goes, absgrad ends with the rounds, and photos are scored."""
    for degree in range(4):
        shot = in_view.trial_shot(CPU, degree, depth=degree % 2 == 0)._replace(absgrad=degree < 2)
        shot.viewmat.requires_grad_(False)
        outputs = load(draw_in_view.triton)(in_view.trial_model(CPU), shot)[:2]
        sum(picture.sum() for picture in outputs if picture is not None).backward()
    load(render.triton)(Scene(**scene()), Options(packed=False))
    load(seen_rows_step.triton)(*trial_update(CPU, bands=0))
    assert len(set(kernels)) == 4 + 1 + 2 + 4 + 4 + 2 + 2


@pytest.mark.parametrize("kernels", [80, 90], indirect=True)
def test_neighbouring_threads_of_the_anchor_take_neighbouring_values(kernels):
    """The rows of harmonics are loaded and stored as flat runs, which no release can lay out otherwise."""
    call(anchored_step)
    code = kernels[-1].asm["ttgir"]
    accesses = re.findall(r"tt\.(load|store) .*tensor<1024x!tt\.ptr<f32>, (#\w+)>", code)
    assert [kind for kind, _ in accesses] == ["load"] * 3 + ["store"] * 2
    for _, layout in accesses:
        assert re.search(rf"{layout} = .*sizePerThread = \[1\], threadsPerWarp = \[32\]", code)
