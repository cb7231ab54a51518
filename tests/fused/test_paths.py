"""How an operation chooses its path on a GPU. Plain functions on CPU tensors stand in for kernels."""

import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

from splat_densify.kernels import paths
from splat_densify.kernels.paths import Launches, NotLaunchedError, Operation, load
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step
from splat_densify.render.choosing import draw_in_view, render
from splat_densify.train import operations

GPU = torch.device("cuda", 0)
OPERATIONS = draw_in_view, render, *operations.OPERATIONS


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(paths, "_warned", set())
    monkeypatch.delenv(paths.TRITON_SWITCH, raising=False)


@pytest.fixture
def doubling(monkeypatch):
    """From a kernel to an operation whose reference doubles `argument.values`."""

    def build(kernel, name="Doubling"):
        monkeypatch.setitem(sys.modules, "pretend_kernels", kernel and SimpleNamespace(double=kernel))
        return Operation(
            name, double, lambda function, _: [function(on_gpu(1.0, 2.0))], "pretend_kernels:double"
        )

    return build


def on_gpu(*values):
    return SimpleNamespace(device=GPU, values=torch.tensor(values))


def double(argument):
    return 2 * argument.values


def fails(_):
    raise NotLaunchedError from RuntimeError("at 3:14: tl.load(x)\n^\nptxas is missing")


def test_a_kernel_that_passes_its_trial_is_used_and_not_tried_again(doubling):
    calls = []
    operation = doubling(lambda argument: calls.append(argument) or double(argument) * (1 + 1e-6))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [operation(on_gpu(3.0)).item() for _ in range(2)] == pytest.approx([6, 6])
    assert (operation.path(GPU).kind, len(calls)) == ("Triton", 3)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda argument: 2.01 * argument.values, "differs from torch on a trial input, by 5.0e-03"),
        (lambda argument: torch.nan * argument.values, "differs from torch on a trial input, by nan"),
        (fails, r"failed \(RuntimeError: ptxas is missing\)"),
        (lambda argument: double(argument) if len(argument.values) == 2 else fails(argument), "ptxas"),
        (None, "Triton cannot be loaded"),
    ],
    ids=["wrong", "nan", "does not compile", "fails after its trial", "no Triton"],
)
def test_torch_takes_over_and_one_warning_says_why(doubling, kernel, reason):
    operation = doubling(kernel)
    with pytest.warns(UserWarning, match=reason) as caught:
        assert [operation(on_gpu(3.0)).item() for _ in range(2)] == [6, 6]
    assert len(caught) == 1
    assert operation.path(GPU).kind == "torch"
    assert operation.path(GPU).reason in str(caught[0].message)


@pytest.mark.parametrize("error", [NotLaunchedError, RuntimeError])
def test_what_a_kernel_has_begun_is_not_done_again(doubling, error):
    def kernel(argument):
        if len(argument.values) == 2:
            return double(argument)
        argument.values *= 2
        Launches.count += error is NotLaunchedError  # any other failure may come from within a first launch
        raise error

    operation, argument, repeats = doubling(kernel), on_gpu(3.0), []
    operation.path(GPU)
    operation.reference = repeats.append
    with pytest.raises(error):
        operation(argument)
    assert (argument.values.item(), repeats) == (6, [])


def test_a_launch_counts_only_if_it_started():
    triton = pytest.importorskip("triton")
    from splat_densify.kernels.launch import launch, own_rows

    before = Launches.count
    with pytest.raises(NotLaunchedError, match="cannot start own_rows"):
        launch(triton.JITFunction(own_rows.fn), 1, torch.ones(1), "an argument too many")
    assert Launches.count == before
    launch({(1,): lambda *_, **__: None}, 1, torch.ones(1))
    assert Launches.count == before + 1


def test_all_operations_share_the_warning_about_a_missing_triton(doubling):
    with pytest.warns(UserWarning, match="Triton cannot be loaded") as caught:
        assert [doubling(None, name).path(GPU).kind for name in ("One", "Two")] == ["torch", "torch"]
    assert len(caught) == 1


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_an_old_triton_is_named_with_the_release_that_is_needed(operation, monkeypatch):
    old = SimpleNamespace(__version__="2.1.0", language=SimpleNamespace())
    monkeypatch.setitem(sys.modules, "triton", old)
    monkeypatch.setitem(sys.modules, "triton.language", old.language)
    for name in ("splat_densify.kernels.launch", operation.triton.partition(":")[0]):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.warns(UserWarning, match=r"it is 2\.1\.0, and the kernels need 3\.0.*torch 2\.4"):
        assert operation._choose(GPU).kind == "torch"


def test_the_switch_turns_triton_off_in_silence(doubling, monkeypatch, recwarn):
    monkeypatch.setenv(paths.TRITON_SWITCH, "0")
    assert doubling(fails).path(GPU) == ("torch", double, "SPLAT_DENSIFY_TRITON is 0")
    assert not recwarn


def test_arguments_that_a_kernel_does_not_serve_go_to_torch(doubling):
    operation = doubling(lambda argument: double(argument) if len(argument.values) == 2 else NotImplemented)
    assert (operation(on_gpu(3.0)).item(), operation.path(GPU).kind) == (6, "Triton")


def test_bad_arguments_and_a_full_memory_are_not_held_against_the_kernel(doubling):
    def kernel(argument):
        if len(argument.values) == 1:
            raise torch.cuda.OutOfMemoryError
        return double(argument)

    operation = doubling(kernel)
    with pytest.raises(TypeError):
        operation(SimpleNamespace(device=GPU, values=None))
    with pytest.raises(torch.cuda.OutOfMemoryError):
        operation(on_gpu(3.0))
    assert operation.path(GPU).kind == "Triton"


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_a_trial_works_in_any_mode_and_draws_no_random_number(operation):
    cpu, random = torch.device("cpu"), torch.get_rng_state()
    expected = operation._try(operation.reference, cpu)
    assert all(values.any() and values.isfinite().all() for values in expected)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.device("meta"):
            found = operation._try(operation.reference, cpu)
    finally:
        torch.set_default_dtype(torch.float32)
    assert paths.largest_gap(found, expected) < 1e-5
    assert torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_each_triton_kernel_passes_its_trial(operation, triton_device):
    found, expected = (
        operation._try(f, triton_device) for f in (load(operation.triton), operation.reference)
    )
    assert paths.largest_gap(found, expected) < (
        2e-4 if operation is seen_rows_step else 3e-5
    )  # which is of first order
