"""Builds the manual as a site, with an API reference from the docstrings. See CONTRIBUTING.md.

The pages are the repository's own Markdown files, so that they read the same on the site and in a checkout.
"""

import re
from pathlib import Path
from typing import Any, get_args, get_type_hints

from splat_densify import ScoreStrategy, __version__
from splat_densify.choices import BudgetOptions, ScoreOptions
from splat_densify.method import MethodTuning
from splat_densify.train.config import TrainConfig
from splat_densify.values import hints_of

project, release = "splat-densify", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
default_role = "literal"  # docstrings put code in single backticks, as Markdown does
myst_heading_anchors = 3
smartquotes = False  # it would turn the two hyphens of a flag into a dash

autodoc_default_options = {
    **dict.fromkeys(("members", "undoc-members", "show-inheritance"), True),
    "inherited-members": "object,tuple,DefaultStrategy,Module,Optimizer,LRScheduler",  # all but from these
}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "all"
add_module_names = False
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

SHARED = hints_of(ScoreOptions) | hints_of(BudgetOptions)
HELP = {name: get_args(hint)[-1].documentation for name, hint in SHARED.items()}


def add_navigation(app: Any, page: str, source: list[str]) -> None:
    """The README's table of pages is the site's menu. Sphinx warns of a page that it leaves out."""
    if page == root_doc:
        table = source[0].partition("## Manual")[2]
        pages = dict.fromkeys(re.findall(r"\]\(([^)#]+)\.md\)", table))
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *pages, "```", ""])
    else:  # A site cannot show a folder of the checkout, so a link to one becomes its text.
        folder = Path(app.srcdir, page).parent
        source[0] = re.sub(
            r"\[([^\]]+)\]\((\.\./[^)]+)\)",
            lambda link: link[1] if (folder / link[2]).is_dir() else link[0],
            source[0],
        )


def add_shared_help(app: Any, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """The options of `choices.py` carry their help in their type, where autodoc does not look."""
    if kind == "class" and member in (ScoreStrategy, TrainConfig):
        lines += [
            "",
            *(f":param {field}: {words}" for field, words in HELP.items() if hasattr(member, field)),
        ]


def hide_ranges(cls: type) -> None:
    """autodoc would print the ranges and the flags' options as a part of each type."""
    plain = get_type_hints(cls)
    for owner in (*cls.__mro__, cls.__init__):  # type: ignore[misc]
        declared = getattr(owner, "__annotations__", {})
        declared.update({name: plain[name] for name in declared if name in plain})


def setup(app: Any) -> None:
    for settings in (ScoreStrategy, MethodTuning, TrainConfig):
        hide_ranges(settings)
    app.connect("autodoc-process-docstring", add_shared_help)
    app.connect("source-read", add_navigation)
