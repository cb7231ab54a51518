"""What loading the package costs a host, and what `--help` costs a user."""

import subprocess
import sys

from splat_densify.cli.main import COMMANDS

PLUG_IN = """
import sys
import splat_densify
assert "torch" not in sys.modules, "the bare import loads torch"

import gsplat, torch, torch.distributed
before = set(sys.modules)
for name in set(splat_densify.__all__) - {"TrainingSet", "load_dataset"}:
    getattr(splat_densify, name)
print(*set(sys.modules) - before)
"""
HELP = """
import contextlib, io, sys
from splat_densify.cli.main import COMMANDS, main
for command in ([], *([name] for name in COMMANDS)):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    assert "usage:" in text.getvalue(), command
print(*sys.modules)
"""


def modules_loaded_by(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_the_plug_ins_names_load_nothing_but_torch_and_gsplat():
    modules = modules_loaded_by(PLUG_IN)
    assert {"splat_densify.densify", "splat_densify.optim"} <= modules
    packages = {name.partition(".")[0] for name in modules}
    assert packages - set(sys.stdlib_module_names) <= {"splat_densify", "torch", "gsplat"}
    assert not modules & {f"splat_densify.{name}" for name in ("cli", "train", "data", "render")}


def test_help_loads_no_numerical_library():
    modules = modules_loaded_by(HELP)
    assert {f"splat_densify.cli.{name}" for name in COMMANDS} <= modules
    assert not modules & {"torch", "gsplat", "numpy", "numba", "scipy", "PIL", "matplotlib", "viser"}
