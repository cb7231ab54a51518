"""Describing the public interface, so that a release's can be stored and later versions held to it.

After a release, `python tests/interface.py tests/released/VERSION.json` stores the installed package's.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import runpy
import sys
import typing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import splat_densify
from splat_densify.cli.main import COMMANDS, main

PACKAGES = ("splat_densify", *(f"splat_densify.{name}" for name in ("densify", "method", "optim", "render")))
# What the manual shows in use, and what a program needs to load a dataset, train, score and convert.
CALLED = {
    "splat_densify.data.dataset": ("load_dataset",),
    "splat_densify.data.demo": ("write_demo_dataset",),
    "splat_densify.data.export": ("export_splats",),
    "splat_densify.data.options": ("DatasetOptions",),
    "splat_densify.data.ply": ("read_ply", "write_ply"),
    "splat_densify.data.prepare.pipeline": ("prepare",),
    "splat_densify.data.splats": ("Splats",),
    "splat_densify.data.splats.export": ("export_splats",),
    "splat_densify.data.splats.ply": ("read_ply", "write_ply"),
    "splat_densify.data.splats.reading": ("read_splats",),
    "splat_densify.errors": ("InputError",),
    "splat_densify.train.config": ("TrainConfig",),
    "splat_densify.train.evaluation": ("evaluate",),
    "splat_densify.train.run": ("train",),
    "splat_densify.train.settings": ("resolve",),
    "splat_densify.train.trainer": ("Trainer",),
}
# Classes that programs receive and never construct. The members of `Tuning` are the keys of recipes.
READ = {
    "splat_densify.data.dataset": ("Camera", "Dataset", "Photo"),
    "splat_densify.train.events": ("Finished", "Interrupted", "Preview", "Progress", "Saved", "Started"),
    "splat_densify.train.settings": ("Settings",),
    "splat_densify.train.tuning": ("Tuning",),
}


def parameters(function):
    """As in a `def`: "name" is required, "name=" is optional, and "*" comes before the keyword-only ones."""
    words = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name != "self":
            words.append(p.name if p.default is p.empty else f"{p.name}=")
    return " ".join(words)


def members(cls):
    """The public names that this package, and not torch or gsplat, gives a class."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("splat_densify")]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return sorted(name for name in names if not name.startswith("_"))


def command(name):
    """From its help: the positional arguments in order, and each flag with its choices."""
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([name, "--help"])
    plain = re.sub(r"\x1b\[[\d;]*m", "", text.getvalue())
    entries = re.findall(r"^\W (?:-h, )?(--\w[\w-]*)(?: \{(.*?)\})?", plain, re.MULTILINE)
    run = import_module(f"splat_densify.cli.{name}").run
    positional = [p for p in inspect.signature(run).parameters.values() if p.kind is p.POSITIONAL_ONLY]
    flags = {flag: choices.split(",") if choices else [] for flag, choices in entries}
    return {"positional": [p.name for p in positional], "flags": flags}


def nerfstudio_flags():
    """The flags that follow `--pipeline.model.`, with their choices. Splatfacto is left empty."""
    splatfacto = SimpleNamespace(SplatfactoModel=object, SplatfactoModelConfig=object)
    with patch.dict(sys.modules, {"nerfstudio.models.splatfacto": splatfacto}):
        config = runpy.run_module("splat_densify.nerfstudio.model")["ScoreModelConfig"]
    return {
        field.name: list(typing.get_args(field.type))
        if typing.get_origin(field.type) is typing.Literal
        else []
        for field in dataclasses.fields(config)
        if not field.name.startswith("_")
    }


def modules():
    root = Path(splat_densify.__file__).parent
    paths = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py"))
    return sorted(".".join(path.parts).removesuffix(".__init__") for path in paths)


def describe():
    called = {package: import_module(package).__all__ for package in PACKAGES} | CALLED
    signatures, classes = {}, {}
    for table in called, READ:
        for module, names in table.items():
            for name in names:
                key, thing = f"{module}:{name}", getattr(import_module(module), name)
                if inspect.isclass(thing):
                    classes[key] = members(thing)
                    for member in classes[key]:
                        if inspect.isroutine(method := getattr(thing, member, None)) and callable(method):
                            signatures[f"{key}.{member}"] = parameters(method)
                if table is called and not (inspect.isclass(thing) and issubclass(thing, Exception)):
                    signatures[key] = parameters(thing)
    return {
        "signatures": signatures,
        "members": classes,
        "commands": {c: command(c) for c in COMMANDS},
        "nerfstudio": nerfstudio_flags(),
        "modules": modules(),
    }


if __name__ == "__main__":
    description = json.dumps(describe(), indent=1) + "\n"
    with Path(sys.argv[1]).open("x", encoding="utf-8") as file:  # a release's record is never replaced
        file.write(description)
