"""Runs an example trainer of a gsplat checkout, with an edit from the manual. The checkout is not changed.

usage: python -m benchmarking.hosts.gsplat_host CHECKOUT SCRIPT EDIT cpu|cuda SEED ARGS... [budget=N]

EDIT is none, strategy or method. `budget=N` goes into it, for the 2DGS trainer, which has no such flag.
The trainer's flags, start, loop, optimisers, strategies, evaluation and files are the checkout's own. On the
CPU, our rasterizer takes the place of gsplat's, and plain torch that of MCMC's two kernels. No video is made.
"""

import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchmarking.hosts.documented_edits import edited, patched


def main(checkout: str, name: str, edit: str, device: str, seed: str, *arguments: str) -> None:
    script = Path(checkout).resolve() / "examples" / name
    sys.path.insert(0, str(script.parent))
    sys.dont_write_bytecode = True
    if device == "cpu":
        sys.path.insert(0, str(script.parents[1]))
        backend = sys.modules["gsplat.cuda._backend"] = ModuleType("_backend")
        vars(backend)["_C"] = None  # as without a toolkit. gsplat 1.6 would compile on import

    from benchmarking.hosts import stand_ins  # from here on, gsplat is the checkout's
    from splat_densify.kernels.threads import reserve_cores
    from splat_densify.train.strategies.mcmc import cpu_helpers

    stand_ins.install()
    _in_one_process()
    source = edited(script, edit).replace("set_random_seed(42", f"set_random_seed(42 + {int(seed)}")
    if arguments and arguments[-1].startswith("budget="):
        source, arguments = source.replace("budget=1_000_000", arguments[-1]), arguments[:-1]
    source = re.sub(r"\w+\.render_traj\(.*", "pass", source)
    source = source.replace("from fused_ssim import", "from benchmarking.hosts.stand_ins import ssim as")
    if device == "cpu":
        source = _on_cpu(source, stand_ins)
    sys.argv = [name, *arguments]
    program = sys.modules["__main__"] = ModuleType("__main__")
    program.__file__ = str(script)
    with cpu_helpers() if device == "cpu" else nullcontext(), reserve_cores(torch.get_num_threads()):
        exec(compile(source, script, "exec"), vars(program))


def _in_one_process() -> None:
    """No launcher, and no workers to decode the same small photos again and again."""
    import gsplat.distributed
    import imageio.v2

    def launch(function: Callable[..., None], config: Any, verbose: bool) -> None:
        function(0, 0, 1, config)

    def loader(dataset: Any, batch_size: int, shuffle: bool, **_: Any) -> Any:
        return theirs(dataset, batch_size, shuffle)

    theirs = torch.utils.data.DataLoader
    gsplat.distributed.cli = launch
    vars(torch.utils.data)["DataLoader"] = loader
    imageio.v2.imread = cache(imageio.v2.imread)


def _on_cpu(source: str, stand_ins: ModuleType) -> str:
    import gsplat.rendering

    from splat_densify.render import rasterization

    gsplat.rendering.rasterization = rasterization
    gsplat.rendering.rasterization_2dgs = stand_ins.flat_gaussians
    if "from gsplat.losses import" in source:
        import gsplat.losses

        gsplat.losses.ssim_loss = lambda renders, photos: 1 - stand_ins.ssim(renders, photos)
    vars(torch.cuda).update(synchronize=lambda: None, max_memory_allocated=lambda: 0)
    line = next(line for line in source.splitlines() if line.lstrip().startswith("self.device = "))
    return patched(source, f'-{line}\n+        self.device = "cpu"\n')


if __name__ == "__main__":
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    main(*sys.argv[1:])
