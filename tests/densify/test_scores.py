import gsplat
import pytest
import torch

from splat_densify import ScoreStrategy
from splat_densify.densify import RegionScore, Score
from splat_densify.densify.evidence.blend import gsplat_blend_weights
from splat_densify.densify.scores import PeakScore
from splat_densify.errors import InputError
from splat_densify.render import blend_weights, rasterization
from tests.densify.hosts import EVERY_STEP, HEIGHT, WIDTH, make_model, noise, one_round, render, train_step

KEEP_ALL = {**EVERY_STEP, "recycle": 0, "grow_grad2d": 1e9}


def own_columns(info, maps, count):
    """A blend in which Gaussian i covers column i of the image, with weight i + 1."""
    return maps.sum((0, 1))[:count] * torch.arange(1, count + 1, device=maps.device)[:, None]


def round_with_map(strategy, pixel_map, count, gradient=1.0, sensitivity=None):
    state = strategy.initialize_state(blend_weights=own_columns)
    model = make_model(count, pixel_map.device)
    return one_round(strategy, model, gradient, sensitivity, state=state, pixel_map=pixel_map)


def test_error_score_is_blend_weight_times_absolute_error(device):
    error = torch.zeros(1, HEIGHT, WIDTH, device=device)
    error[0, :2, :3] = torch.tensor([[1.0, 1.0, 0.0], [-1.0, 3.0, 0.0]])
    _, state = round_with_map(ScoreStrategy(score="error", **KEEP_ALL), error, 3)
    assert state["last_round"]["score"].tolist() == [0.25, 1, 0]


@pytest.mark.parametrize(("dtype", "white"), [(torch.float32, 1), (torch.bool, True), (torch.uint8, 255)])
def test_importance_score_is_the_share_inside_the_mask(dtype, white, device):
    mask = torch.zeros(HEIGHT, WIDTH, dtype=dtype, device=device)
    mask[:, 0] = mask[: HEIGHT // 4, 2] = white
    _, state = round_with_map(
        ScoreStrategy(score="importance", scaler="linear", alpha=4, **KEEP_ALL), mask, 3
    )
    assert state["last_round"]["score"].tolist() == [1, 0, 0.25]
    assert (state["last_round"]["threshold"] / 1e9).tolist() == pytest.approx([1, 5, 4])


def test_importance_steers_both_growth_and_recycling():
    mask = torch.zeros(HEIGHT, WIDTH)
    mask[:, :2] = 1
    strategy = ScoreStrategy(budget=4, score="importance", alpha=8, recycle=0.25, **EVERY_STEP)
    rows, _ = round_with_map(strategy, mask, 4, [1.0, 2.0, 5.0, 5.0], [1.0, 1.0, 3.0, 4.0])
    assert rows == [1, 2, 0, 1]


def test_one_outlier_does_not_flatten_the_other_scores():
    sensitivity = torch.cat([torch.tensor([1e9]), torch.full((199,), 2.0), torch.ones(100)])
    _, state = one_round(ScoreStrategy(score="sensitivity", **KEEP_ALL), make_model(300), 1.0, sensitivity)
    assert state["last_round"]["score"][[0, 1, -1]].tolist() == pytest.approx([1, 1, 0.5])


def test_a_few_positive_scores_among_many_zeros_still_count():
    _, state = one_round(
        ScoreStrategy(score="sensitivity", **KEEP_ALL), make_model(300), 1.0, torch.eye(300)[0]
    )
    assert state["last_round"]["score"][:2].tolist() == [1, 0]


def test_random_scores_follow_torchs_seed_and_leave_its_generator_alone():
    scores = []
    with torch.random.fork_rng([]):
        for seed in (1, 1, 2):
            before = torch.manual_seed(seed).get_state()
            _, state = one_round(ScoreStrategy(score="random", **KEEP_ALL), make_model(9), 1.0)
            assert torch.equal(torch.get_rng_state(), before)
            scores.append(state["last_round"]["score"].tolist())
    assert scores[0] == scores[1] != scores[2]


def test_an_own_score_is_summed_over_views_and_brings_its_alpha():
    class Footprint(Score):
        alpha = 1.0

        def observe(self, params, info):
            return info["radii"].reshape(len(params["means"]), -1)[:, 0]

    strategy, model = ScoreStrategy(score=Footprint(), scaler="linear", **KEEP_ALL), make_model(3)
    state = strategy.initialize_state()
    train_step(strategy, model, state, 0, 1.0, None, [3, 0, 1])
    train_step(strategy, model, state, 1, 1.0, None, [1, 1, 1])
    assert (state["last_round"]["threshold"] / 1e9).tolist() == pytest.approx([1, 1.75, 1.5])


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("value", [1.0, -1.0], "not negative"),
        ("value", [1.0, torch.nan], "finite"),
        ("value", [1.0], r"Mine.value\(\) returned shape"),
        ("observe", [1.0], r"Mine.observe\(\) returned shape"),
    ],
)
def test_a_faulty_own_score_is_refused(method, result, message):
    score = type("Mine", (Score,), {method: lambda *_: torch.tensor(result)})()
    with pytest.raises(InputError, match=message):
        one_round(ScoreStrategy(score=score, **EVERY_STEP), make_model(2), 1.0)


def test_a_map_score_says_what_it_lacks():
    strategy, blank = ScoreStrategy(score="error", **EVERY_STEP), torch.zeros(HEIGHT, WIDTH)
    with pytest.raises(InputError, match="observe_map"):
        one_round(strategy, make_model(2), 1.0)
    with pytest.raises(InputError, match=r"\[C, H, W\] is"):
        round_with_map(strategy, blank.T, 2)
    with pytest.raises(InputError, match="2DGS"):
        one_round(strategy, make_model(2), 1.0, pixel_map=blank)
    model, state = make_model(2), strategy.initialize_state()
    info = {**render(model[0], 1.0)[0], "conics": torch.ones(1, 2, 3)}
    with pytest.raises(InputError, match="step_pre_backward"):
        strategy.observe_map(state, info, blank)
    strategy.step_pre_backward(*model, state, 1, info)
    with pytest.raises(InputError, match=r"blend_weights=splat_densify\.render\.blend_weights"):
        strategy.observe_map(state, info, blank)


@pytest.mark.parametrize("is_packed", [False, True])
def test_gsplats_kernel_is_asked_for_the_gradient_of_zero_colours(is_packed, monkeypatch):
    """A linear blend with known weights takes the place of the CUDA kernel."""
    model = make_model(5)
    seen = torch.tensor([[1, 1, 0, 1, 0], [0, 1, 1, 1, 0]])
    weights = noise(model, 0) * seen[:, None, None] * torch.arange(6.0).reshape(1, 2, 3, 1)  # [C, H, W, N]
    maps = torch.arange(24.0).reshape(2, 2, 3, 2)

    def blend(means2d, conics, colors, opacities, width, height, tile_size, offsets, ids, packed):
        assert (width, height, tile_size, offsets, ids, packed) == (WIDTH, HEIGHT, 16, "o", "i", is_packed)
        assert not (means2d.requires_grad or conics.requires_grad or opacities.requires_grad)
        dense = torch.zeros(2, 5, 2).index_put(seen.nonzero(as_tuple=True), colors) if packed else colors
        return torch.einsum("chwn,cnd->chwd", weights, dense), None

    monkeypatch.setattr(gsplat, "rasterize_to_pixels", blend)
    info, _ = render(model[0], torch.ones(2, 5), radii=seen, packed=is_packed)
    info.update(conics=info["means2d"] * 1, tile_size=16, isect_offsets="o", flatten_ids="i")
    with torch.no_grad():
        sums = gsplat_blend_weights(info, maps, 5)
    torch.testing.assert_close(sums, torch.einsum("chwn,chwd->nd", weights, maps))


@pytest.mark.parametrize("packed", [False, True])
def test_importance_finds_the_subject_in_a_real_rendering_and_disturbs_no_gradient(packed, device):
    gradients = []
    for score in (None, "importance"):
        params, optimizers = make_model(3, device)
        params["means"].data.copy_(
            torch.tensor([[-0.3, 0, 1], [0.3, 0, 1], [0, 0, -1]])
        )  # left, right, behind
        strategy = ScoreStrategy(score=score, **KEEP_ALL)
        state = strategy.initialize_state(blend_weights=blend_weights if device == "cpu" else None)
        intrinsics = torch.tensor([[[50.0, 0, WIDTH / 2], [0, 50, HEIGHT / 2], [0, 0, 1]]], device=device)
        image, _, info = rasterization(
            *(params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()),
            *(params["sh0"][:, 0], torch.eye(4, device=device)[None], intrinsics, WIDTH, HEIGHT),
            packed=packed,
            absgrad=strategy.absgrad,
        )
        strategy.step_pre_backward(params, optimizers, state, 1, info)
        if score:
            right_half = (torch.arange(WIDTH, device=device) >= WIDTH // 2).expand(HEIGHT, WIDTH)
            strategy.observe_map(state, info, right_half)
        image.square().sum().backward()
        strategy.step_post_backward(params, optimizers, state, 1, info)
        gradients.append([params[name].grad for name in optimizers])
    assert state["last_round"]["score"].tolist() == pytest.approx([0, 1, 0])
    assert all(gradient.any() for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


def test_importance_scales_the_thresholds_of_the_peak_score():
    strategy = ScoreStrategy(
        **EVERY_STEP, score="importance", scaler="linear", alpha=2, recycle=0, grow_grad2d=100
    )
    shares = torch.tensor([[1.0, 1], [1, 1], [0, 1], [0, 1]])
    state = strategy.initialize_state(blend_weights=lambda *_: shares)
    gradients = [[1.0, 1, 1, 1]] + [[0.0, 1, 0, 1]] * 15  # peak scores of 16 and 2
    one_round(strategy, make_model(4), gradients, state=state, pixel_map=torch.ones(16, HEIGHT, WIDTH))
    assert state["last_round"]["threshold"].tolist() == pytest.approx([100, 450, 300, 1350])


@pytest.mark.parametrize("parent", [Score, PeakScore])
@pytest.mark.parametrize(
    ("declared", "sensitivity", "footprint"),
    [({}, 3, 0), ({"needs": ()}, 0, 0), ({"needs": ("footprint",)}, 0, 0.25)],
)
def test_a_score_gets_what_it_needs_and_sensitivity_unless_it_says(parent, declared, sensitivity, footprint):
    def value(self, params, stats):
        read.extend([stats.sensitivity.item(), stats.footprint.item()])
        return stats.gradient

    read, score = [], type("Mine", (parent,), {"value": value, **declared})()
    one_round(ScoreStrategy(score=score, **KEEP_ALL), make_model(1), 1.0, 3.0, WIDTH // 4)
    assert read == pytest.approx([sensitivity, footprint])


@pytest.mark.parametrize("needs", ["footprint", ("colour",)])
def test_an_unknown_need_is_named(needs):
    with pytest.raises(InputError, match=r"Mine\.needs is"):
        ScoreStrategy(score=type("Mine", (Score,), {"needs": needs})())


@pytest.mark.parametrize(
    "score",
    [
        RegionScore.box((9, 9, 9), (0, -9, -9)),
        RegionScore.ball(torch.tensor([1000.0, 0, 0]), 1000),
        RegionScore(lambda means: (means[:, 0] > 0) * 0.3),
    ],
    ids=["box", "ball", "function"],
)
def test_a_region_gets_the_growth_and_is_spared_the_recycling(score, device):
    model = make_model(60, device)
    inside = model[0]["means"][:, 0] > 0
    strategy = ScoreStrategy(budget=65, score=score, recycle=0.2, **EVERY_STEP)
    rows = torch.tensor(
        one_round(strategy, model, 1 + noise(model, 0), 1 + noise(model, 1))[0], device=device
    )
    assert (rows[inside] >= 1).all() and (rows[~inside] <= 1).all() and rows.sum() == 65


def test_a_region_that_is_none_is_named():
    with pytest.raises(InputError, match="three numbers"):
        RegionScore.box((0, 0), (1, 1, 1))
    with pytest.raises(InputError, match="radius"):
        RegionScore.ball((0, 0, 0), -1)
