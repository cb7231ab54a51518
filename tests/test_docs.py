"""The manual stays true: its Python runs, its commands parse and its links lead somewhere."""

import re
import shlex
from functools import wraps
from importlib import import_module
from pathlib import Path

import pytest

from splat_densify.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("scenes/*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(
    r"^(?:\$ )?(?:\S*splat-densify|(?:\S*python3?|torchrun) .*?-m splat_densify) ([a-z]+\b.*)"
)


def blocks(page, *languages):
    """Each block's code, behind enough empty lines for a traceback to give its line in the page."""
    text = page.read_text(encoding="utf-8")
    fences = (fence for fence in FENCE.finditer(text) if fence[1] in languages)
    return ["\n" * text.count("\n", 0, fence.start(2)) + fence[2] for fence in fences]


def commands(page):
    lines = "".join(blocks(page, "", "sh", "bash", "shell", "console")).replace("\\\n", " ").splitlines()
    return [match[1] for line in lines if (match := COMMAND.match(line))]


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages_with(find):
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if find(page)]


@pytest.mark.parametrize("page", pages_with(lambda page: blocks(page, "python")))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), namespace)


@pytest.mark.parametrize("page", pages_with(commands))
def test_commands_have_real_flags(page, monkeypatch):
    for name in COMMANDS:
        module = import_module(f"splat_densify.cli.{name}")
        monkeypatch.setattr(module, "run", wraps(module.run)(lambda *_, **__: None))
    for line in commands(page):
        if "--help" not in line:
            assert main(shlex.split(re.split(r" [>|&]", line)[0], comments=True)) == 0, line


@pytest.mark.parametrize("page", pages_with(links))
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readmes_edit_is_the_one_that_is_run_in_gsplats_trainer():
    def changes(page):
        return [
            (line[0], line[1:].strip())
            for line in blocks(page, "diff")[0].split("\n")
            if line.startswith(("+", "-"))
        ]

    assert changes(ROOT / "README.md") == changes(ROOT / "docs/plugging-in.md") != []
