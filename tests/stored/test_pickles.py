"""Objects that were pickled whole. They name the modules in which a release defined their classes."""

import pickle

import pytest
import torch

from splat_densify import RMSprop
from splat_densify.densify import Score
from tests.stored.comparing import assert_holds
from tests.stored.host import FILES, TUNING
from tests.stored.objects import public_objects, step


@pytest.mark.parametrize("path", sorted(FILES.glob("*/objects.pickle")), ids=lambda path: path.parent.name)
def test_public_objects_act_as_new_ones(path):
    old, new = pickle.loads(path.read_bytes()), public_objects()
    assert all(type(old[name]) is type(new[name]) for name in old)

    def act(objects):
        params = objects["params"]
        step(params, objects["optimizers"])
        for schedule in objects["schedules"]:
            schedule.step()
        objects["sparsity"].threshold()
        results = [dict(params), [schedule.get_last_lr() for schedule in objects["schedules"]]]
        results += [objects["head"](torch.ones(1)), objects["strategy"].budget]
        if "average" in old:
            results.append(objects["average"].state_dict())
        if "regions" in old:
            results += [region.inside(params["means"]) for region in objects["regions"]]
        if "method" in old:
            results += [objects["method"].tuning.means_rate, objects["method"].sh_degree_interval]
        return results

    torch.testing.assert_close(act(old), act(new))
    assert type(old["strategy"].score) is Score and old["accumulator"].params is old["params"]


@pytest.mark.parametrize("name", ["0.2.0/host-early", "0.3.0/host-pool"])
def test_a_hosts_optimisers_keep_their_state_own_axes_and_anchor(name):
    params, optimizers, *_ = pickle.loads((FILES / f"{name}.pickle").read_bytes())
    saved = torch.load(FILES / f"{name}.pt", weights_only=True)
    assert_holds(dict(params), saved["params"])
    twins, rebuilt = torch.nn.ParameterDict(saved["params"]), {}
    for key, stored in saved["optimizers"].items():
        assert_holds(optimizers[key].state_dict()["state"], stored["state"])
        rebuilt[key] = RMSprop([twins[key]], 1.0, own_axes=twins if key in ("means", "quats") else None)
        rebuilt[key].load_state_dict({part: stored[part] for part in ("state", "param_groups")})
    rebuilt["shN"].anchor_to(rebuilt["sh0"])
    order = "means", "quats", "scales", "opacities", "sh0", "shN"
    step(params, {key: optimizers[key] for key in order})
    step(twins, {key: rebuilt[key] for key in order})
    torch.testing.assert_close(dict(params), dict(twins))


def test_a_method_that_was_attached_keeps_its_numbers():
    *_, state, method = pickle.loads((FILES / "0.3.0/host-pool.pickle").read_bytes())
    assert {name: getattr(method.tuning, name) for name in TUNING} == TUNING
    assert (method.updates, method.sh_degree_interval, state["ranks"].replicas) == (80, 3, 1)
