"""gsplat's CUDA sources, rewritten into C++ that compiles against the shim."""

import re
from importlib.util import find_spec
from pathlib import Path

MOST_CHANNELS = 33  # gsplat compiles each blend for 19 widths up to 513; the wide ones only cost time

_SUFFIXES = (".h", ".cuh", ".cu", ".cpp")
_REWRITES = (
    # The shim takes the place of these headers.
    (
        r"# *include <(cooperative_groups|cub/|cuda|c10/cuda/|ATen/cuda/|torch/(extension|torch|types)\.h).*",
        "",
    ),
    (r'#include "csrc/', '#include "'),  # all files lie in one folder
    # The sums over a warp. With this macro defined, glm would look for CUDA's headers.
    (r"#ifdef __CUDACC__(?=\n(namespace cg|template<uint32_t DIM, class WarpT>))", "#if 1"),
    (
        r"(\w+(?:<[^<>;]+>)?)\s*<<<([^;]*?)>>>",
        r"emulation::Launch(\2)([](auto... arguments) { \1(arguments...); })",
    ),
    (
        r"extern __shared__ (?:__align__\(16\) )?(\w+) (\w+)\[\];",
        r"\1 *\2 = reinterpret_cast<\1 *>(emulation::shared_memory);",
    ),
    # Tile ranges count on negative bounds becoming zero.
    (r"\(uint32_t\)((?:floor|ceil)\([^()]*\))", r"emulation::to_unsigned(\1)"),
    # The pretend device checks the arguments instead.
    (r"\.is_cuda\(\)", ".is_cpu()"),
    # From 1.6 on, the kernels are operators of torch.
    (r"(TORCH_LIBRARY_IMPL\(gsplat, \w*)CUDA", r"\1CPU"),
)
_ONE_WIDTH = re.compile(r"\b(?:__INS__|__LAUNCH_KERNEL__|__GS__CALL_)\((\d+)\)")


def package_folder(name: str) -> Path:
    """Where `import name` would find the package, without importing it."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return Path(spec.origin).parent


def host_sources() -> dict[str, str]:
    """The rewritten text of each of the installed gsplat's source files, by file name."""
    cuda = package_folder("gsplat") / "cuda"
    files = [file for folder in ("include", "csrc", ".") for file in sorted((cuda / folder).glob("*"))]
    return {file.name: rewrite(file.read_text("utf-8")) for file in files if file.suffix in _SUFFIXES}


def rewrite(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return _ONE_WIDTH.sub(lambda match: match[0] if int(match[1]) <= MOST_CHANNELS else "", text)
