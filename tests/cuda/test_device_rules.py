"""torch's rules for CUDA tensors. On a GPU they test this file, and on the pretend device its imitation."""

import gsplat
import numpy as np
import pytest
import torch

from tests.densify.hosts import cameras

REFUSED = {
    "arithmetic": lambda here, host: here + host,
    "a list": lambda here, host: torch.cat([here, host]),
    "stacked scalars": lambda here, host: torch.stack([here[0], host[0]]),
    "a keyword": lambda here, host: here.clamp(min=host),
    "in place on a host scalar": lambda here, host: host[0].add_(here[0]),
    "indices for the host": lambda here, host: host[here.long()],
    "indexed assignment": lambda here, host: here.__setitem__(here.long(), host),
    "index_add": lambda here, host: here.index_add(0, host.long(), here),
    "a gradient": lambda here, host: setattr(here, "grad", host),
    "numpy": lambda here, host: np.asarray(here),
    "a host generator": lambda here, host: torch.rand(3, device=here.device, generator=torch.Generator()),
    "a device generator": lambda here, host: torch.rand(3, generator=torch.Generator(here.device)),
}
ON_THE_DEVICE = {
    "a host scalar": lambda here, host: host[0] * here,
    "host indices": lambda here, host: here[host.long()],
    "a view": lambda here, host: here.view(1, 3).T.detach(),
    "a copy": lambda here, host: here.copy_(host),
    "like": lambda here, host: torch.zeros_like(here),
    "to a tensor": lambda here, host: host.to(here),
    "type_as": lambda here, host: host.type_as(here),
    "to a type": lambda here, host: here.to(torch.float64),
    "as_tensor": lambda here, host: torch.as_tensor(host, device=here.device),
    "a parameter": lambda here, host: torch.nn.Linear(1, 1).to(here.device).weight,
    "a module to a tensor": lambda here, host: torch.nn.Linear(1, 1).to(here).weight,
    "a gradient": lambda here, host: (here.requires_grad_().sum().backward(), here.grad)[1],
}
ON_THE_HOST = {
    "cpu": lambda here, host: here.cpu(),
    "to a tensor": lambda here, host: here.to(host),
    "a copy": lambda here, host: host.copy_(here),
    "like": lambda here, host: torch.zeros_like(here, device="cpu"),
    "as_tensor": lambda here, host: torch.as_tensor(here, device="cpu"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_mixing_devices_is_refused(case, gpu):
    with pytest.raises((RuntimeError, TypeError), match=r"device"):
        REFUSED[case](torch.ones(3, device=gpu), torch.ones(3))


@pytest.mark.parametrize(
    ("table", "case"), [(table, case) for table in (ON_THE_DEVICE, ON_THE_HOST) for case in table]
)
def test_results_are_where_torch_puts_them_and_operands_stay(table, case, gpu):
    here, host = torch.ones(3, device=gpu), torch.ones(3)
    result = table[case](here, host)
    assert result.is_cuda == (table is ON_THE_DEVICE) == (result.device.type == "cuda") != result.is_cpu
    assert here.is_cuda
    assert host.is_cpu


def test_crossing_copies_and_staying_does_not(gpu):
    host = torch.ones(3)
    here = host.to(gpu).add_(1)
    here.cpu().add_(1)
    assert (host.tolist(), here.tolist()) == ([1] * 3, [2] * 3)
    assert here.to(gpu) is here


def test_gsplats_kernels_refuse_host_tensors(gpu):
    means, quats = torch.ones(1, 3, device=gpu), torch.ones(1, 4, device=gpu)
    with pytest.raises(RuntimeError, match=r"must be a CUDA tensor|got cuda and cpu"):
        gsplat.fully_fused_projection(means, None, quats, means, *cameras(1, "cpu"), 8, 8)


def test_a_checkpoint_loads_onto_the_device_that_is_asked_for(gpu, tmp_path):
    torch.save(torch.ones(3), tmp_path / "ones.pt")
    for device in ("cpu", gpu):
        assert torch.load(tmp_path / "ones.pt", map_location=device).is_cuda == (device == gpu)
