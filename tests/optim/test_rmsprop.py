import sys

import numpy as np
import pytest
import torch
from gsplat.strategy import DefaultStrategy, ops
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from splat_densify.errors import InputError
from splat_densify.kernels.threads import reserve_cores
from splat_densify.optim import RMSprop, make_optimizers
from splat_densify.optim.rmsprop.cpu import plain as numba_step
from splat_densify.optim.rmsprop.plain import dense_step
from tests.optim.gaussians import EVERYTHING, RATES, make_params, noise, step_all, through_a_file

OPTIONS = [
    {},
    {"alpha": 0.0, "warmup": 1.0},
    {"alpha": 0.9, "eps": 0.1, "weight_decay": 0.3},
    {"alpha": 0.999, "eps": 1e-15, "warmup": 0.4},
    {"alpha": 1 - 1e-9, "warmup": 1.0},
    {"momentum": 0.9},
    {"centered": True},
    EVERYTHING,
]


def formula(p, grads, rates, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False, warmup=0):
    """The documented update in float64, for rows that are all born before the first of these steps."""
    p, v, m, buf = p.detach().double(), 0, 0, 0
    for age, (g, lr) in enumerate(zip(grads, rates, strict=True), 1):
        g = g.double() + weight_decay * p
        v = alpha * v + (1 - alpha) * g**2
        m = alpha * m + (1 - alpha) * g if centered else 0
        s = (v - m**2).clamp(min=0) / (1 - alpha**age) ** warmup
        buf = momentum * buf + lr * g / (s.sqrt() + eps)
        p = p - buf
    return p


def run(start, grads, rates, **options):
    param = torch.nn.Parameter(start.clone())
    optimizer = RMSprop([param], 1.0, **options)
    for grad, rate in zip(grads, rates, strict=True):
        param.grad, optimizer.param_groups[0]["lr"] = grad, rate
        optimizer.step()
    return param.detach()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-7)])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 0), (37,), (1500, 3), (200, 15, 3), (2, 5000)])
def test_follows_the_formula_under_a_changing_rate(shape, dtype, tolerance, options, device):
    start, *grads = (noise(*shape, seed=seed, device=device, dtype=dtype) for seed in range(9))
    rates = [0.02, 0.01, 0.005, 0, 0.03, 0.015, 0.007, 0.003]
    expected = formula(start, grads, rates, **options)
    assert_close(run(start, grads, rates, **options).double(), expected, rtol=tolerance, atol=tolerance)


def test_differs_from_torch_only_when_momentum_meets_a_changing_rate():
    start, *grads = (noise(6, seed=seed, dtype=torch.float64) for seed in range(5))
    options = {"momentum": 0.9, "centered": True, "weight_decay": 0.1}

    def theirs(rates):
        param = torch.nn.Parameter(start.clone())
        optimizer = torch.optim.RMSprop([param], **options)
        for param.grad, optimizer.param_groups[0]["lr"] in zip(grads, rates, strict=True):
            optimizer.step()
        return param.detach()

    steady, reset = [0.01] * 4, [0.001, 0.001, 0.001, 0.1]
    assert_close(run(start, grads, steady, **options), theirs(steady))
    assert not torch.allclose(run(start, grads, reset, **options), theirs(reset), atol=0.01)


@pytest.mark.parametrize(("warmup", "times"), [(0, 31.62), (0.4, 7.943), (1, 1)])
def test_size_of_the_first_step(warmup, times):
    moved = run(torch.zeros(3), [torch.full((3,), 1e-4)], [1], alpha=0.999, eps=1e-15, warmup=warmup)
    assert moved.tolist() == pytest.approx([-times] * 3, rel=1e-3)


def test_centred_stays_finite_under_a_constant_gradient(device):
    grad = noise(200, device=device)
    assert run(torch.zeros_like(grad), [grad] * 200, [1e-3] * 200, alpha=0.9, centered=True).isfinite().all()


@settings(max_examples=40)
@given(st.integers(1, 3000), st.sampled_from([1, 2, 3, 4, 9, 45, 48]), st.sampled_from([1, 30, 10**5]))
def test_fused_step_matches_plain_torch_for_any_mix_of_ages(rows, width, oldest):
    group = RMSprop([torch.zeros(1)], 0.01, alpha=0.999, warmup=0.4, weight_decay=0.01).param_groups[0]
    param, grad, square = (noise(rows, width, seed=seed) for seed in range(3))
    state = {"square_avg": square**2, "age": (noise(rows).sigmoid() * oldest).floor()}
    plain_param, plain_state = param.clone(), {name: value.clone() for name, value in state.items()}
    assert numba_step.step(param, grad, state, group) is not NotImplemented
    dense_step.reference(plain_param, grad, plain_state, group)
    assert_close((param, state), (plain_param, plain_state), rtol=1e-6, atol=1e-7)


def test_fused_step_gives_the_same_bits_on_any_number_of_threads():
    start, *grads = (noise(20_000, 45, seed=seed) for seed in range(3))
    results = []
    for threads in (1, 3):
        with reserve_cores(threads):
            results.append(run(start, grads, [0.01, 0.02], warmup=0.4))
    assert torch.equal(*results)


def test_strided_tensors_are_updated_in_place():
    start, grad = noise(3, 8).T, noise(3, 8, seed=1).T
    assert_close(
        run(start, [grad], [0.1], warmup=0.4).double(),
        formula(start, [grad], [0.1], warmup=0.4),
        rtol=0,
        atol=1e-6,
    )


def test_works_without_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, numba_step.__name__, None)
    monkeypatch.setattr(dense_step, "paths", {})
    assert dense_step.path(torch.device("cpu")).kind == "torch"
    assert run(torch.zeros(1), [torch.ones(1)], [0.1]).item() == pytest.approx(-1)


def test_autograd_notices_the_fused_step():
    param = torch.nn.Parameter(noise(4))
    param.grad, stale = noise(4), param.square().sum()
    RMSprop([param], 0.1).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("options", [{"warmup": 0.4}, EVERYTHING], ids=str)
@pytest.mark.parametrize("sparse_dims", [1, 2])
def test_a_sparse_gradient_advances_only_its_rows(options, sparse_dims, device):
    start, *grads = (noise(4, 3, seed=seed, device=device) for seed in range(4))
    seen = torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0], [1, 1, 1, 0]], device=device)
    sparse = [(grad * rows[:, None]).to_sparse(sparse_dims) for grad, rows in zip(grads, seen, strict=True)]
    result = run(start, sparse, [0.01] * 3, **options)
    for row in range(4):
        own = [grad[row] for grad, rows in zip(grads, seen, strict=True) if rows[row]]
        assert_close(result[row], formula(start[row], own, [0.01] * len(own), **options).float())


def test_repeated_rows_of_a_sparse_gradient_add_up():
    grad = torch.sparse_coo_tensor([[1, 0, 1]], noise(3, 2), (2, 2), check_invariants=True)
    assert_close(run(noise(2, 2), [grad], [0.1], eps=1), run(noise(2, 2), [grad.to_dense()], [0.1], eps=1))


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=str)
@pytest.mark.parametrize("op", ["duplicate", "split", "remove", "relocate", "reset_opa"])
def test_old_rows_go_on_and_new_rows_start_afresh_after_gsplats_ops(op, options, device, monkeypatch):
    def trained():
        params = make_params(6, device)
        optimizers = make_optimizers(params, RATES, **options)
        for seed in range(3):
            step_all(params, optimizers, seed)
        return params, optimizers

    (params, optimizers), (untouched, their_optimizers) = trained(), trained()
    mask = torch.tensor([0, 1, 0, 0, 1, 0], dtype=torch.bool, device=device)
    old_rows, new_rows = {  # {row after: row before}, and the rows whose state is reset
        "duplicate": ({row: row for row in range(6)}, [6, 7]),
        "split": (dict(enumerate([0, 2, 3, 5])), [4, 5, 6, 7]),
        "remove": (dict(enumerate([0, 2, 3, 5])), []),
        "relocate": ({2: 2, 3: 3, 5: 5}, [0]),
        "reset_opa": ({}, list(range(6))),
    }[op]
    if op == "relocate":
        monkeypatch.setattr(ops, "_multinomial_sample", lambda odds, n, **_: odds.new_zeros(n).long())
        monkeypatch.setattr(ops, "compute_relocation", lambda opacities, scales, **_: (opacities, scales))
        ops.relocate(params, optimizers, {}, mask, binoms=None)
    else:
        getattr(ops, op)(params, optimizers, {}, 0.01 if op == "reset_opa" else mask)

    for name in ["opacities"] if op == "reset_opa" else params:
        param, twin = params[name], untouched[name]
        before, param.grad = param.detach().clone(), noise(*param.shape, seed=9, device=device)
        twin.grad = torch.zeros_like(twin)
        twin.grad[list(old_rows.values())] = param.grad[list(old_rows)]
        optimizers[name].step()
        their_optimizers[name].step()
        assert_close(param[list(old_rows)], twin[list(old_rows.values())])
        settings = {"alpha": 0.999, "eps": 1e-15, "warmup": 0.4, **options}
        assert_close(param[new_rows], formula(before, [param.grad], [0.01], **settings)[new_rows].float())


@pytest.mark.parametrize("options", [{"alpha": np.float64(0.9)}, EVERYTHING], ids=str)
def test_resumes_exactly_from_a_state_dict(options, device):
    params = make_params(50, device)
    optimizers = make_optimizers(params, dict.fromkeys(RATES, np.float32(0.01)), **options)
    step_all(params, optimizers, 0)
    copies = make_params(50, device)
    copies.load_state_dict(params.state_dict())
    resumed = make_optimizers(copies, RATES)
    for name, optimizer in optimizers.items():
        resumed[name].load_state_dict(through_a_file(optimizer.state_dict()))
    step_all(params, optimizers, 1)
    step_all(copies, resumed, 1)
    assert_close(copies.state_dict(), params.state_dict(), rtol=0, atol=0)


def test_state_of_another_size_is_refused_before_anything_moves():
    small, large = make_params(3), make_params(5)
    optimizers, others = make_optimizers(small, RATES), make_optimizers(large, RATES)
    step_all(small, optimizers, 0)
    others["means"].load_state_dict(optimizers["means"].state_dict())
    large["means"].grad = torch.ones(5, 3)
    with pytest.raises(InputError, match=r"\(3, 3\).*\(5, 3\)"):
        others["means"].step()
    assert torch.equal(large["means"], make_params(5)["means"])


def test_holds_one_tensor_of_the_parameters_size():
    params = make_params(7)
    optimizers = make_optimizers(params, RATES)
    step_all(params, optimizers, 0)
    assert sorted(value.numel() for value in optimizers["shN"].state[params["shN"]].values()) == [7, 7 * 45]


def test_groups_closures_and_missing_gradients():
    fast, slow, unused = (torch.nn.Parameter(torch.zeros(1)) for _ in range(3))
    optimizer = RMSprop([{"params": [fast, unused]}, {"params": [slow], "alpha": 0.75}], 0.1)

    def closure():
        (loss := (fast + slow + 3).sum()).backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure).item() == 3
    assert [fast.item(), slow.item(), unused.item()] == pytest.approx([-1, -0.2, 0])


def test_make_optimizers_builds_what_gsplat_expects():
    params = make_params(3)
    DefaultStrategy().check_sanity(params, make_optimizers(params, RATES))
    params["quats"].requires_grad_(False)
    optimizers = make_optimizers(params, RATES | {"means": 0.5})
    assert "quats" not in optimizers
    assert optimizers["means"].param_groups[0]["lr"] == 0.5
    with pytest.raises(InputError, match=r"No rate .*'shN'"):
        make_optimizers(params, {"means": 1})
    with pytest.raises(InputError, match=r"'maens'.* name no parameter"):
        make_optimizers(params, RATES | {"maens": 1})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lr", -1),
        ("lr", np.nan),
        ("alpha", 1),
        ("eps", -1),
        ("weight_decay", np.inf),
        ("momentum", 1),
        ("warmup", -1),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(InputError, match=name):
        RMSprop([torch.zeros(1)], **{"lr": 1, name: value})
    with pytest.raises(InputError, match=name):
        RMSprop([{"params": [torch.zeros(1)], name: value}], 1)


@pytest.mark.parametrize(
    ("flip", "length"), [(1, 2.0), (-1, 0.5 * (1 + 3 * 0.1 / 1.9))], ids=["agree", "alternate"]
)
def test_drift_lengthens_steps_that_agree_and_shortens_those_that_alternate(device, flip, length):
    param = torch.zeros(3, device=device, requires_grad=True)
    optimizer = RMSprop([param], 0.01, warmup=1.0, drift=3.0, drift_alpha=0.9)
    for step in range(100):
        before = param.detach().clone()
        param.grad = torch.full_like(param, 5.0 * flip**step)
        optimizer.step()
    assert (param.detach() - before).abs().tolist() == pytest.approx([0.01 * length] * 3, rel=1e-3)


def test_a_state_from_before_drift_goes_on_without_it():
    param = torch.zeros(3, requires_grad=True)
    optimizer = RMSprop([param], 0.01, warmup=1.0, drift=3.0)
    saved = optimizer.state_dict()
    del saved["param_groups"][0]["drift"], saved["param_groups"][0]["drift_alpha"]
    optimizer.load_state_dict(saved)
    param.grad = torch.ones(3)
    optimizer.step()
    assert param.tolist() == pytest.approx([-0.01] * 3)
