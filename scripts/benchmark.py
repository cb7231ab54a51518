"""Every measurement in the manual. Run `python scripts/benchmark.py PART --help` for a part's flags."""

import sys
from functools import partial
from importlib import import_module

import tyro

from splat_densify.errors import InputError

# For each part, its module in `benchmarking`, which is imported only when it runs, and what it measures.
PARTS = {
    "regimes": ("regimes.command", "quality and time in standard, few-photo, short and full-size runs"),
    "collapse": ("regimes.collapse", "short runs against the same at gsplat's gentle rates"),
    "quality": ("quality.command", "what each part of the method is worth, at equal count"),
    "pictures": ("quality.pictures", "the pictures of the manual's walk-through"),
    "hosts": ("hosts.command", "held-out quality in gsplat's own trainer, with the manual's edits"),
    "speed": ("speed.command", "a training step on the CPU"),
    "strategy": ("speed.strategy", "the strategy's hooks and rounds, beside DefaultStrategy's"),
    "gpu": ("gpu.command", "a training step and a whole run on CUDA, beside plain gsplat's"),
    "prepare": ("data.prepare", "the time that `prepare` takes, and the quality of its poses"),
    "poses": ("data.poses", "the poses that it finds in shrunk photos without tags, against given ones"),
    "lens": ("data.lens", "the poses that it finds in stretched and off-centre copies of the scenes"),
    "panoramas": ("data.panoramas", "the poses that `prepare` finds on a ray-traced 360-degree walk"),
    "reading": ("data.reading", "the time to read a dataset"),
    "mesh": ("data.mesh", "how near `mesh` comes to the true surface, and its time and memory"),
    "formats": ("data.formats", "the size and quality of each export format"),
}


def main(arguments: list[str]) -> None:
    part, *flags = arguments or [""]
    if part not in PARTS:
        print(__doc__, "", *(f"  {name:<10}{what}" for name, (_, what) in PARTS.items()), sep="\n")
        if part not in ("", "-h", "--help"):
            raise InputError(f"{part} is not one of these parts.")
        return
    module = import_module(f"benchmarking.{PARTS[part][0]}")
    parse = partial(tyro.cli, args=flags, prog=f"benchmark.py {part}", config=(tyro.conf.FlagCreatePairsOff,))
    if hasattr(module, "Options"):
        module.main(parse(module.Options))
    else:
        parse(module.main)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
