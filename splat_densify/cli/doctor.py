"""`splat-densify doctor`."""

import platform
import textwrap
import warnings

from splat_densify import __version__
from splat_densify.cli.console import say
from splat_densify.cli.diagnosis import Finding, diagnose, examine

_STYLES = {"ok": "green", "missing": "yellow", "failed": "bold red", "skipped": "dim"}


def run() -> int:
    """Find the driver, the CUDA toolkit and gsplat's extension, try a tiny render, and say what is missing.

    It also shows a GPU's two rasterizers with their times, and how each fused operation runs.
    The exit status is 0 if this machine can train, on whichever device.
    """
    from splat_densify.kernels.extension import gsplat_version

    say(
        f"splat-densify {__version__}, gsplat {gsplat_version()}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}\n"
    )
    machine = examine()
    for finding in diagnose(machine):
        _print(finding)
    say("\nTrial renders. The first on a device compiles its kernels, and is slow.\n")
    on_cpu = _try("cpu")
    if machine.torch_sees_gpu and machine.torch_cuda:
        on_cuda = _try("cuda")
    else:
        on_cuda = False
        _print(Finding("CUDA render", "skipped", "PyTorch sees no NVIDIA GPU"))
    if on_cuda:
        _show_rasterizers("cuda:0")
    if on_cuda or on_cpu:
        _show_paths("cuda" if on_cuda else "cpu")
    if on_cuda:
        say("\nTraining will use the GPU.")
    elif on_cpu:
        say("\nTraining will use the CPU, which needs none of what is missing.")
    else:
        say("\nThis machine cannot train: no render worked.")
    return 0 if on_cpu or on_cuda else 1


def _try(device: str) -> bool:
    subject = f"{device.upper()} render"
    try:
        import torch

        from splat_densify.train.device import trial_render

        trial_render(torch.device(device))
    except Exception as error:  # A broken build can raise anything, and reporting it is this command's job.
        _print(Finding(subject, "failed", type(error).__name__, _gist(str(error))))
        return False
    _print(Finding(subject, "ok", "works"))
    return True


def _show_rasterizers(gpu: str) -> None:
    import torch

    from splat_densify.kernels.extension import is_built
    from splat_densify.render.choosing import RASTERIZER_SWITCH, draw_in_view, render, wished_rasterizer
    from splat_densify.render.faster import known_times, times_file

    say(f"\nRasterizers on CUDA. {RASTERIZER_SWITCH} is {wished_rasterizer()}.\n")
    device = torch.device(gpu)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the reason is printed here
        reason = draw_in_view.path(device).reason or render.path(device).reason
    _print(Finding("triton", "missing", "not used", reason) if reason else Finding("triton", "ok", "checked"))
    _print(Finding("gsplat", "ok", "built") if is_built() else Finding("gsplat", "skipped", "not built"))
    if reason or not is_built():
        return
    for task, times in known_times(device).items():
        say(f"  {task}: " + ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items()))
    say(f"  Runs time both on their own model, and keep the times in {times_file(device)}.")


def _show_paths(kind: str) -> None:
    """How each fused operation runs on the device that training would use."""
    import torch

    from splat_densify.train.operations import OPERATIONS

    say(f"\nFused operations on {'CUDA' if kind == 'cuda' else 'the CPU'}.\n")
    device = torch.empty(0, device=kind).device
    width = max(len(operation.name) for operation in OPERATIONS) + 2
    for operation in OPERATIONS:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the reason is printed here
            path = operation.path(device)
        _print(Finding(operation.name, "missing" if path.reason else "ok", path.kind, path.reason), width)


def _gist(message: str) -> str:
    """A failed build quotes its whole log. Keep the first line and the first that reports an error."""
    first, *rest = message.strip().splitlines() or [""]
    errors = [line for line in rest if "error:" in line.lower() or "fatal" in line.lower()]
    return "\n".join(line.strip()[:200] for line in [first, *errors[:1]])


def _print(finding: Finding, width: int = 18) -> None:
    say(f"  {finding.state:<9}{finding.subject:<{width}}{finding.detail}", style=_STYLES[finding.state])
    for line in finding.advice.splitlines():
        lines = textwrap.wrap(line, 51, break_long_words=False, break_on_hyphens=False)  # paths stay whole
        say(textwrap.indent("\n".join(lines), " " * 29))
