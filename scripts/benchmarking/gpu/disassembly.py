"""Machine code for sm_90, of gsplat's kernels and of ours, and the lengths of the ways through it."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import shortest_path

from splat_densify.errors import InputError
from splat_densify.kernels.extension import gsplat_folder, gsplat_series
from splat_densify.kernels.toolkit import find_toolkit
from tests.fused.compiling import cuobjdump

ARCHITECTURE = 90
_WIDTH = 16  # bytes of an instruction
_PRELUDE = """#include "Utils.cuh"
namespace cg = cooperative_groups;
using namespace gsplat;
#define gpuAtomicAdd atomicAdd
"""


class Code:
    def __init__(self, cubin: bytes) -> None:
        lines = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?);", cuobjdump(cubin, "-sass"))
        targets = (re.search(r"BRA.*0x([0-9a-f]+)", line) for line in lines)
        jumps = {at: int(target[1], 16) // _WIDTH for at, target in enumerate(targets) if target}
        self.lines = lines[: next(at for at, target in jumps.items() if at == target)]  # padding follows
        self.jumps = {at: target for at, target in jumps.items() if at < len(self.lines)}

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, pattern: str, within: range | None = None) -> list[int]:
        return [at for at in within or range(len(self)) if re.search(pattern, self.lines[at])]

    def loops(self, pattern: str = "") -> list[range]:
        """Those that hold such an instruction, the shortest first."""
        ends = {target: at for at, target in self.jumps.items() if target < at <= self.find("EXIT")[-1]}
        return sorted(
            (r for start, end in ends.items() if self.find(pattern, r := range(start, end + 1))), key=len
        )

    def shortest(self, *stops: int) -> int:
        """The fewest instructions from the first of `stops` to the last, by way of the others."""
        steps = np.zeros((len(self), len(self) + 1))
        for at, line in enumerate(self.lines):
            steps[at, at + 1] = not re.match(r"BRA 0x|EXIT", line)
        steps[list(self.jumps), list(self.jumps.values())] = 1
        lengths = shortest_path(steps[:, :-1].copy(), indices=stops[:-1])
        return 1 + int(lengths[range(len(stops) - 1), stops[1:]].sum())

    @property
    def idle(self) -> int:
        """Its length without the longest stretch that one branch passes over."""
        skips = [target - at - 1 for at, target in self.jumps.items()]
        return len(self) - max(skips + [len(self) - at - 1 for at in self.find("^@.* EXIT")])


def gsplat_kernel(file: str, name: str, arguments: str) -> Code:
    """One template from the installed sources, with gsplat's own flags but without torch's headers."""
    if (toolkit := find_toolkit()) is None or gsplat_series() != (1, 5):
        raise InputError("Counting instructions needs gsplat 1.5, and nvcc to compile its kernels.")
    cuda = gsplat_folder() / "cuda"
    text = (cuda / "csrc" / file).read_text("utf-8")
    (kernel,) = re.findall(
        rf"^template <[^\n]*>\n__global__ void {name}\(.*?^}}", text, re.MULTILINE | re.DOTALL
    )
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.cu"), Path(folder, "kernel.cubin")
        source.write_text(f"{_PRELUDE}{kernel}\nvoid *kept = (void *){name}<{arguments}>;\n")
        flags = (
            "-cubin",
            "-O3",
            "-use_fast_math",
            "-w",
            "--expt-relaxed-constexpr",
            f"-arch=sm_{ARCHITECTURE}",
        )
        includes = f"-I{cuda / 'include'}", f"-I{cuda / 'csrc/third_party/glm'}"
        subprocess.run([str(toolkit.nvcc), *flags, *includes, source, "-o", cubin], check=True)
        return Code(cubin.read_bytes())
