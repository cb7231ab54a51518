"""What a release stored half-way goes on as it would have in that release."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

from tests.released.runs import DATASET, HOST_SPANS, SAVED_AT, STEPS, Host
from tests.train.runs import resume

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/checkpoint.pt"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_the_command_resumes(release, tmp_path):
    shutil.copy(release / "checkpoint.pt", tmp_path)
    started, *_, finished = resume(DATASET, tmp_path)
    assert (started.step, finished.metrics["steps"]) == (SAVED_AT, STEPS)
    expected = json.loads((release / "expected.json").read_text())
    assert finished.metrics["psnr"] == pytest.approx(expected["psnr"], abs=0.05)


@pytest.mark.parametrize("name", HOST_SPANS)
def test_a_host_resumes(release, name):
    (stop, compared), results = HOST_SPANS[name], torch.load(release / f"host-{name}-results.pt")
    host = Host.resumed(
        torch.load(release / f"host-{name}.pt", weights_only=True), photos=3
    )  # it keeps its extent
    torch.testing.assert_close(host.train(range(stop, compared)), results["soon"], atol=1e-3, rtol=1e-3)
    # 0.2.0 dropped a run's last update, and for the colours the last two.
    for name, end in host.train(range(compared, STEPS - (release.name == "0.2.0"))).items():
        tolerance = 0.02 if name in ("sh0", "shN") else 1e-3
        torch.testing.assert_close(end, results["end"][name], atol=tolerance, rtol=1e-3)


def test_pickled_optimisers_take_the_steps_of_those_that_were_loaded(release):
    params, optimizers, strategy = pickle.loads((release / "objects.pickle").read_bytes())
    host = Host.resumed(torch.load(release / "host-early.pt", weights_only=True))
    assert strategy == host.strategy
    for own_params, own_optimizers in (params, optimizers), (host.params, host.optimizers):
        names = "means", "quats", "sh0", "shN"
        sum(own_params[name].sin().sum() for name in names).backward()
        for name in names:
            own_optimizers[name].step()
            own_optimizers[name].zero_grad()
    torch.testing.assert_close(dict(params), dict(host.params))
