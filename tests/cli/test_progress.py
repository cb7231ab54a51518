import io
import sys

import pytest
from rich.text import Text

from splat_densify.cli.console import say
from splat_densify.cli.progress import Status, open_display
from splat_densify.train.events import Progress


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def line(step, psnr=None):
    return Progress(step=step, loss=0.05, gaussians=12_345, seconds=1, rates={}, psnr=psnr)


def test_time_left_follows_the_recent_pace():
    status = Status(steps=1000, budget=None)
    status.update(line(1), now=100)
    assert status.time_left() == ""
    for step in range(10, 901, 10):
        status.update(line(step), now=100 + step / 100 + max(0, step - 500) * 0.99)
    assert status.time_left() == "1 min 40 s left"


def test_a_pipe_gets_ten_plain_lines(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    status = Status(steps=2000, budget=40_000)
    with open_display() as display:
        for step in range(20, 2001, 20):
            status.update(line(step, psnr=30 if step == 100 else None), now=step / 100)
            display.progress(status)
    lines = capsys.readouterr().out.split("\n")[:-1]
    assert len(lines) == 10
    assert lines[0] == "step   200/2,000  loss 0.0500  Gaussians 12,345/40,000  test PSNR 30.00 dB  18 s left"


@pytest.mark.parametrize("columns", [80, 44])
def test_a_terminal_gets_a_bar_and_its_cursor_back(columns, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    status = Status(steps=2000, budget=40_000)
    with open_display() as display:
        for step in (900, 1000):
            status.update(line(step, psnr=30), now=step / 100)
        display.progress(status)
        display._live.refresh()
    screen = Text.from_ansi(terminal.getvalue()).plain
    for part in ("━", "50%", "10 s left", "0.0500", "12,345/40,000", "30.00"):
        assert part in screen
    assert terminal.getvalue().count("\x1b[?25l") == terminal.getvalue().count("\x1b[?25h") == 1


def test_styled_text_is_neither_markup_nor_wrapped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "10")
    say("view [red]:smile: \x1b[2J", style="bold")
    assert terminal.getvalue().startswith("\x1b[1mview [red]:smile: \\x1b[2J\x1b[0m")
