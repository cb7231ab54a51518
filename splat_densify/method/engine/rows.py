"""Where the engine keeps what it has for each Gaussian: in the state of that parameter's optimiser.

Whatever adds, removes or reorders Gaussians keeps such tensors right, and gives new rows zeros. That holds
for gsplat's operations too. They are also saved with the optimiser.
"""

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer


def param_of(optimizer: Optimizer) -> Tensor:
    return optimizer.param_groups[0]["params"][0]


def rows_of(optimizer: Optimizer) -> dict[str, Tensor]:
    param = param_of(optimizer)
    state = optimizer.state[param]
    if not state and isinstance(optimizer, Adam):  # it makes its own entries only where it finds none at all
        state["step"] = torch.zeros((), device=param.device if optimizer.defaults["fused"] else "cpu")
        state.update(exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param))
    return state
