"""The entry point: choose a command, parse its flags, and turn what goes wrong into one message.

A command is a module of this package with a function `run`. Its signature gives the flags (parameters before
`/` are positional, dataclasses are flattened) and its docstring the help. It returns None or an exit status,
prints through `console`, and raises `InputError` for bad input. It imports numpy, torch and the like inside
its functions, so that `--help` answers at once. A parameter `typed` receives the names of the flags that were
given, for a command that must tell a default from a choice.
"""

import sys
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from inspect import signature

from splat_densify import __version__
from splat_densify.cli.console import PROGRAM, complain, is_main_rank, remarks_shown, say, warn
from splat_densify.cli.signals import Terminated, unwinding_on_signals
from splat_densify.cli.streams import guarded_streams
from splat_densify.errors import InputError

COMMANDS = {
    "demo": "Make a small scene and train it. Needs no download and no GPU.",
    "prepare": "Find the camera poses of photos or a video, and write a dataset.",
    "train": "Train Gaussians on a COLMAP dataset.",
    "eval": "Score a splat file on a dataset's held-out photos.",
    "compare": "Put the scores of several runs into one table.",
    "view": "Orbit a splat file in the browser.",
    "render": "Film a splat file along its cameras, or in an orbit.",
    "export": "Convert a splat file to a compact format or a web page; crop, level and clean it.",
    "mesh": "Make a coloured triangle mesh of a splat file's surface.",
    "inspect": "Show what a dataset holds, what would be used and what looks wrong.",
    "doctor": "Check this machine for CUDA and say what is missing.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status: 0, 1 for bad input, 2 for bad flags, 128 + a signal."""
    with guarded_streams() as stdout, remarks_shown():
        status = _reporting_errors(list(sys.argv[1:] if arguments is None else arguments))
        stdout.flush()
        # A reader that has left wanted no more. Any other failure has lost output that someone expects.
        if stdout.failure is not None and not isinstance(stdout.failure, BrokenPipeError):
            complain(f"some output was lost, because stdout cannot be written: {stdout.failure.strerror}.")
            return status or 1
        return status


def _reporting_errors(arguments: list[str]) -> int:
    try:
        with unwinding_on_signals():
            return _dispatch(arguments)
    except InputError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        complain("out of memory. Lower --max-size or --budget.")
    except KeyboardInterrupt:
        warn("Interrupted.")
        return 130
    except Terminated as stop:
        warn("Interrupted.")
        return 128 + stop.signal
    return 1


def _dispatch(arguments: list[str]) -> int:
    name, *flags = arguments or ["--help"]
    if name in ("-h", "--help"):
        say(_overview())
        return 0
    if name == "--version":
        say(f"{PROGRAM} {__version__}")
        return 0
    if name not in COMMANDS:
        guesses = get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean '{guesses[0]}'?" if guesses else f"Choose from {', '.join(COMMANDS)}."
        complain(f"there is no command '{name}'. {hint}")
        return 2
    return _run_command(name, flags)


def _run_command(name: str, flags: list[str]) -> int:
    import tyro

    run = import_module(f"{__package__}.{name}").run
    if "typed" in signature(run).parameters:
        names = (flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag.startswith("--"))
        run = partial(run, typed=frozenset(names))
    style = tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone
    try:
        return (
            tyro.cli(run, args=flags, prog=f"{PROGRAM} {name}", console_outputs=is_main_rank(), config=style)
            or 0
        )
    except SystemExit as stop:
        if stop.code and not is_main_rank():
            complain(f"bad flags. See `{PROGRAM} {name} --help`.")
        raise


def _overview() -> str:
    commands = "\n".join(f"  {name:<9}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: {PROGRAM} COMMAND [FLAGS]\n\n"
        "Train 3D Gaussian splats with score-scaled densification, on a CPU or a GPU.\n\n"
        f"{commands}\n\n"
        f"`{PROGRAM} COMMAND --help` lists a command's flags; `{PROGRAM} --version` gives the version."
    )
