"""Everything that needs gsplat's CUDA kernels, in one go: on a GPU, or with them emulated on the host."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import tyro

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset

ROOT = Path(__file__).resolve().parents[1]
KERNEL_TESTS = "tests/cuda/test_against_kernels.py"
EMULATION = "tests.cuda.emulation"
STRATEGIES = ("gsplat-absgrad", "gsplat-default", "gsplat-mcmc", "score")
TINY_RECIPE = "[tuning]\ngrow_gradient = 0.01\n"  # by default, nothing would grow on such small photos
# Limits in seconds. With four strategies they add up to under ten minutes.
KERNEL_LIMIT, TEST_LIMIT, STRATEGY_LIMIT = 90, 220, 70
EMULATED_PATIENCE = 5  # times those limits, which then only catch a hang
MOST_TEST_PROCESSES = 8  # each holds a CUDA context


@dataclass(frozen=True)
class Options:
    """Check our CPU renderer against gsplat's kernels, run the tests on CUDA, and time the strategies.

    On a GPU it ends within ten minutes, once gsplat's extension is compiled. It needs pytest and hypothesis,
    and spreads the tests over several processes if pytest-xdist is installed.
    """

    record: bool = False
    """Store the kernels' answers in tests/cuda/recordings. Once committed, they test every CPU."""
    dataset: Path | None = None
    """The COLMAP dataset on which to time the strategies. Default: the demo's."""
    steps: int | None = None
    """Training views for each strategy. Default: 3000, or 50 if emulated."""
    max_size: int | None = None
    """The longer side of the photos, at most. Default: 800, or 32 if emulated."""
    device: Literal["cuda", "emulated", "cpu"] = "cuda"
    """`emulated` compiles gsplat's kernels for the host, which needs Linux on x86-64 and g++.
    `cpu` rehearses this script, and shows nothing about CUDA."""

    @property
    def emulated(self) -> bool:
        return self.device == "emulated"

    @property
    def torch_device(self) -> str:
        return "cpu" if self.device == "cpu" else "cuda"

    @property
    def patience(self) -> int:
        return EMULATED_PATIENCE if self.emulated else 1


def main(options: Options) -> int:
    if options.record and options.device != "cuda":
        sys.exit("error: --record needs --device cuda. Recordings must come from gsplat's kernels on a GPU.")
    if options.device == "cuda":
        require_cuda()
    elif options.emulated and not run([EMULATION], limit=None):
        sys.exit(
            "error: nothing was checked, because the emulation could not be built; see the reason above."
        )
    passed = run_tests(options) | {"strategies": compare_strategies(options)}
    print(
        f"\nOn {'the emulated kernels' if options.emulated else options.device}:",
        ", ".join(f"{name} {'passed' if ok else 'FAILED'}" for name, ok in passed.items()),
    )
    if options.device == "cpu":
        print("That was a rehearsal: no CUDA code ran, and the comparison with gsplat's kernels was skipped.")
    elif options.emulated:
        print("No GPU ran: this shows nothing of speed, memory, races, fast maths, cuDNN or NCCL.")
    return 0 if all(passed.values()) else 1


def run_tests(options: Options) -> dict[str, bool]:
    variables = {
        "SPLAT_DENSIFY_TEST_DEVICE": options.torch_device,
        "SPLAT_DENSIFY_RECORD": "1" if options.record else "",
    }
    pytest = ["pytest", "--quiet", "-p", "tests.cuda.only_device"]
    if options.emulated:
        pytest += ["-p", f"{EMULATION}.plugin"]
    passed = {}
    if options.device != "cpu":
        comparison = [*pytest, "--capture=no", KERNEL_TESTS]
        passed["kernels"] = run(comparison, KERNEL_LIMIT * options.patience, variables)
    if find_spec("xdist"):  # by file, so that a file's fixtures are made once
        pytest += ["--numprocesses=auto", f"--maxprocesses={MOST_TEST_PROCESSES}", "--dist=loadfile"]
    passed["tests"] = run([*pytest, f"--ignore={KERNEL_TESTS}"], TEST_LIMIT * options.patience, variables)
    return passed


def require_cuda() -> None:
    from splat_densify.train.device import cuda_problem

    run(["splat_densify", "doctor"], limit=None)
    if problem := cuda_problem():
        sys.exit(f"error: nothing was checked, because {problem}.")


def compare_strategies(options: Options) -> bool:
    """The first strategy has no cap, so its final count is the budget of those that have one."""
    results: dict[str, dict[str, float]] = {}
    steps, size = (50, 32) if options.emulated else (3000, 800)
    steps = steps if options.steps is None else options.steps
    size = size if options.max_size is None else options.max_size
    tiny = options.emulated and options.dataset is None
    program = [EMULATION, "splat_densify"] if options.emulated else ["splat_densify"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dataset = (options.dataset or folder / "dataset").resolve()
        flags = [f"--steps={steps}", f"--max-size={size}", f"--device={options.torch_device}"]
        if tiny:
            write_demo_dataset(dataset, size=size, views=9)
            (folder / "recipe.toml").write_text(TINY_RECIPE)
            flags.append(f"--recipe={folder / 'recipe.toml'}")
        elif options.dataset is None:
            write_demo_dataset(dataset)
        for strategy in STRATEGIES:
            train = [*program, "train", str(dataset), f"--out={folder / strategy}", *flags]
            if strategy in ("gsplat-mcmc", "score") and STRATEGIES[0] in results:
                train.append(f"--budget={results[STRATEGIES[0]]['gaussians']}")
            if run([*train, f"--strategy={strategy}"], STRATEGY_LIMIT * options.patience):
                results[strategy] = json.loads((folder / strategy / "metrics.json").read_text())
        points = len(load_dataset(dataset).points) if tiny else 0
    print("\n| strategy | PSNR | SSIM | Gaussians | peak | seconds |\n| --- | --- | --- | --- | --- | --- |")
    row = "| {} | {psnr:.2f} | {ssim:.4f} | {gaussians:,} | {peak_gaussians:,} | {train_seconds:.1f} |"
    for strategy, metrics in results.items():
        print(row.format(strategy, **metrics))
    idle = [strategy for strategy, metrics in results.items() if metrics["peak_gaussians"] <= points]
    if idle:
        print(f"\n{', '.join(idle)} never grew beyond the dataset's {points} points, so growth is unchecked.")
    return len(results) == len(STRATEGIES) and not idle


def run(module: list[str], limit: float | None, variables: dict[str, str] | None = None) -> bool:
    """Run `python -m` in a process of its own, so that a CUDA fault spoils no later stage."""
    print(f"\n== {' '.join(module)}", flush=True)
    start = time.monotonic()
    try:
        status = subprocess.call(
            [sys.executable, "-m", *module], cwd=ROOT, env=os.environ | (variables or {}), timeout=limit
        )
    except subprocess.TimeoutExpired:
        print(f"== stopped at its limit of {limit} s")
        return False
    print(f"== exit status {status} after {time.monotonic() - start:.0f} s", flush=True)
    return status == 0


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options, config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone))))
