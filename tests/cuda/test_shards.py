"""Two ranks that render with `distributed=True`, against one process with the whole model and all cameras."""

import sys
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import gsplat
import pytest
import torch

from splat_densify import ScoreStrategy
from splat_densify.blending import gsplat_blend_weights
from splat_densify.errors import InputError
from tests.cuda import gloo
from tests.densify.hosts import HEIGHT, WIDTH, descendants, draw, make_model

COUNT, BUDGET = 60, 100
SHARDS = (slice(0, 25), slice(25, COUNT))
CASES = list(product((False, True), (1, 2)))  # packed, and the cameras of each rank
PAIRINGS = [(True, False), (False, False), (False, True)]  # ranks swap all splats or none; info says so
STALE_CAMERA_IDS = gsplat.__version__.startswith("1.5")


@contextmanager
def camera_ids(change=lambda ids: ids):
    """gsplat 1.5.3 bins packed splats by their camera ids from before the exchange, and so writes out of
    bounds. Hand it those from after the exchange, as 1.4 and 1.6 use them."""
    if not STALE_CAMERA_IDS:
        yield
        return
    exchange, intersect, arrived = gsplat.rendering.all_to_all_tensor_list, gsplat.rendering.isect_tiles, []

    def remember(*args, **kwargs):
        arrived[:] = exchange(*args, **kwargs)
        return list(arrived)

    def repair(*args, **kwargs):
        return intersect(*args, **kwargs | ({"image_ids": change(arrived[0])} if kwargs["packed"] else {}))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gsplat.rendering, "all_to_all_tensor_list", remember)
        patch.setattr(gsplat.rendering, "isect_tiles", repair)
        yield


def model_part(rows, device):
    """Large Gaussians, so that those of one shard hide those of the other."""
    whole, optimizers = make_model(COUNT, device)
    whole["scales"].data += 1.5
    params = torch.nn.ParameterDict(
        {name: torch.nn.Parameter(param[rows].clone(), param.requires_grad) for name, param in whole.items()}
    )
    return params, {name: torch.optim.Adam([params[name]]) for name in optimizers}


def maps_for(views, first, device):
    maps = torch.rand(4, HEIGHT, WIDTH, 2, generator=torch.Generator().manual_seed(0))
    return (maps * torch.arange(1, 5)[:, None, None, None])[first : first + views].to(device)


def blend(params, views, first, declared=False, **options):
    info, _ = draw(params, views, first, **options)
    if declared:
        info["distributed"] = True
    maps = maps_for(views, first, params["means"].device)
    return gsplat_blend_weights(info, maps, len(params["means"])).cpu()


def facing_pairs(rows, device):
    """Two Gaussians that only the second camera sees, and two that only the first sees."""
    params, _ = model_part(slice(0, 4), device)
    params["scales"].data.fill_(-2.5)
    near_second, near_first = [2.35, 0.0, -1.85], [0.1, 0.0, -3.0]
    params["means"].data.copy_(torch.tensor([near_second, near_second, near_first, near_first]))
    params["means"].data[1::2] *= 0.98
    return {name: param[rows] for name, param in params.items()}


def train(rows, views, first, device, **options):
    """Two rounds. One process averages its loss over all cameras, and a rank over its own."""
    fields = {"refine_start_iter": 0, "refine_every": 1, "refine_stop_iter": 3, "backdrop": 0}
    strategy, model = (
        ScoreStrategy(budget=BUDGET, sampling=0, score="error", absgrad=False, **fields),
        model_part(rows, device),
    )
    strategy.check_sanity(*model)
    state = strategy.initialize_state()
    for step in (1, 2):
        info, loss = draw(model[0], views, first, **options)
        strategy.step_pre_backward(*model, state, step, info)
        loss.backward()
        strategy.observe_map(state, info, maps_for(views, first, device)[..., 0])
        strategy.step_post_backward(*model, state, step, info)
    return torch.tensor(descendants(model, COUNT))


def work(folder, rank, device):
    gloo.join(folder, rank)
    if problem := gloo.obstacle(device):
        return gloo.finish(folder, {"obstacle": problem})
    params, results = model_part(SHARDS[rank], device)[0], {}
    with camera_ids():
        for packed, views in CASES:
            options = {"packed": packed, "distributed": True}
            results["sums", packed, views] = blend(params, views, rank * views, **options)
            results["rows", packed, views] = train(SHARDS[rank], views, rank * views, device, **options)
        for swapped, declared in PAIRINGS:
            first = 2 * (rank if swapped else 1 - rank)
            pair = facing_pairs(slice(first, first + 2), device)
            results["pair", swapped, declared] = blend(pair, 1, rank, declared, packed=True, distributed=True)
    if STALE_CAMERA_IDS:
        with camera_ids(torch.zeros_like if rank else torch.clone), pytest.raises(InputError) as refusal:
            blend(params, 2, 2 * rank, packed=True, distributed=True)
        results["refusal"] = str(refusal.value)
    if rank == 1:
        results["alone"] = [blend(params, 2, 0, packed=packed) for packed in (False, True)]
    gloo.finish(folder, results)


@pytest.fixture(scope="module")
def ranks(gpu, tmp_path_factory):
    results = gloo.run_ranks("tests.cuda.test_shards", tmp_path_factory.mktemp("shards"), gpu)
    if "obstacle" in results[0]:
        pytest.skip(results[0]["obstacle"])
    return results


@pytest.mark.parametrize(("packed", "views"), CASES)
def test_each_shard_gets_its_sums_over_all_ranks_cameras(ranks, packed, views, gpu):
    expected = blend(model_part(slice(None), gpu)[0], 2 * views, 0, packed=packed)
    assert expected[:, 0].count_nonzero() > 50
    sums = torch.cat([rank["sums", packed, views] for rank in ranks])
    torch.testing.assert_close(sums, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("packed", "views"), CASES)
def test_shards_grow_the_gaussians_that_one_process_grows(ranks, packed, views, gpu):
    expected = train(slice(None), 2 * views, 0, gpu, packed=packed)
    assert expected.sum() == BUDGET
    assert sum(rank["rows", packed, views] for rank in ranks).tolist() == expected.tolist()


@pytest.mark.parametrize(("swapped", "declared"), PAIRINGS)
def test_an_exchange_that_keeps_the_number_of_splats(ranks, swapped, declared, gpu):
    pairs = facing_pairs(slice(None), gpu)
    info, _ = draw(pairs, 2, packed=True)
    assert (info["camera_ids"].tolist(), info["gaussian_ids"].tolist()) == ([0, 0, 1, 1], [2, 3, 0, 1])
    sums = torch.cat([rank["pair", swapped, declared] for rank in (ranks if swapped else ranks[::-1])])
    torch.testing.assert_close(sums, blend(pairs, 2, 0, packed=True), atol=1e-4, rtol=1e-4)


def test_a_rank_that_rendered_by_itself_waits_for_no_other(ranks, gpu):
    expected = blend(model_part(SHARDS[1], gpu)[0], 2, 0, packed=False)
    torch.testing.assert_close(ranks[1]["alone"], [expected] * 2, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not STALE_CAMERA_IDS, reason="only gsplat 1.5 mixes up the cameras")
def test_all_ranks_refuse_if_gsplat_mixed_up_the_cameras_of_one(ranks):
    assert all("Render with packed=False" in rank["refusal"] for rank in ranks)


if __name__ == "__main__":
    work(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
