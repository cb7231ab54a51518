"""The edits that the manual shows for gsplat's trainers, read from the page so that it cannot drift."""

import re
from pathlib import Path

from splat_densify.errors import InputError

PAGE = Path(__file__).resolve().parents[3] / "docs" / "plugging-in.md"
# For each script, the headings under which an edit's diffs stand, in the order in which they apply.
EDITS = {
    "simple_trainer.py": {"none": (), "strategy": ("The strategy alone",), "method": ("The whole method",)},
    "simple_trainer_2dgs.py": {
        "none": (),
        "strategy": ("2DGS",),
        "method": ("2DGS", "The whole method for 2DGS"),
    },
}


def diff_under(heading: str) -> str:
    section = rf"^#+ {re.escape(heading)}\n(?:(?!^#).)*?^```diff\n(.*?)^```$"
    found = re.search(section, PAGE.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    if found is None:
        raise InputError(f"{PAGE} has no diff under the heading {heading!r}.")
    return found[1]


def patched(source: str, diff: str) -> str:
    """Each hunk's old lines must stand in `source` exactly once, as whole lines."""
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("\n" + "".join(line[1:] for line in lines if line[0] in kept) for kept in (" -", " +"))
        if source.count(old) != 1:
            raise InputError(f"The manual's edit fits {source.count(old)} places, and not one:{old}")
        source = source.replace(old, new)
    return source


def edited(script: Path, edit: str) -> str:
    source = script.read_text(encoding="utf-8")
    for heading in EDITS[script.name][edit]:
        source = patched(source, diff_under(heading))
    return source
