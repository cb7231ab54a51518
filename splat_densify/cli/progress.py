"""Showing a run as it goes: a live bar on a terminal, plain lines anywhere else."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from splat_densify.cli.console import duration, is_main_rank, say
from splat_densify.train.events import Progress

_WIDTH = 80
_PLAIN_LINES = 10
_LONGEST_SILENCE = 60.0


@dataclass
class Status:
    """How far a run or a rendering has come, and a run's latest figures."""

    steps: int
    budget: int | None
    """None if the strategy has no cap."""
    latest: Progress | None = None
    psnr: float | None = None
    unit: str = "step"
    _recent: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=20))

    def update(self, progress: Progress, now: float) -> None:
        self.latest = progress
        self.psnr = self.psnr if progress.psnr is None else progress.psnr
        self.reach(progress.step, now)

    def reach(self, step: int, now: float) -> None:
        self._recent.append((now, step))

    @property
    def step(self) -> int:
        return self._recent[-1][1] if self._recent else 0

    def time_left(self) -> str:
        """At the recent pace, since steps slow down as Gaussians are added. Empty until that is known."""
        if len(self._recent) < 2 or self.step >= self.steps:
            return ""
        (then, step_then), (now, step_now) = self._recent[0], self._recent[-1]
        return f"{duration((self.steps - step_now) * (now - then) / max(1, step_now - step_then))} left"

    def position(self) -> str:
        total = f"{self.steps:,}"
        return f"{self.step:>{len(total)},}/{total}"

    def figures(self) -> list[tuple[str, str]]:
        """Labels and values."""
        if self.latest is None:
            return []
        cap = "" if self.budget is None else f"/{self.budget:,}"
        figures = [("loss", f"{self.latest.loss:.4f}"), ("Gaussians", f"{self.latest.gaussians:,}{cap}")]
        return figures if self.psnr is None else [*figures, ("test PSNR", f"{self.psnr:.2f} dB")]


class PlainDisplay:
    """A line at each tenth of the run, and at least one a minute, for logs and pipes."""

    def __init__(self) -> None:
        self._tenth = 0
        self._spoke = time.monotonic()

    def activity(self, text: str) -> None:
        self._tenth = 0
        say(f"{text}...")

    def progress(self, status: Status) -> None:
        tenth, now = status.step * _PLAIN_LINES // status.steps, time.monotonic()
        if tenth > self._tenth or now - self._spoke >= _LONGEST_SILENCE:
            self._tenth, self._spoke = tenth, now
            figures = [f"{label} {value}" for label, value in status.figures()]
            say("  ".join([f"{status.unit} {status.position()}", *figures, status.time_left()]).rstrip())


class LiveDisplay:
    """A spinner or a bar, redrawn in place. Whatever is printed meanwhile scrolls above it."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def activity(self, text: str) -> None:
        spinner = "line" if self._live.console.options.ascii_only else "dots"
        self._live.update(Spinner(spinner, Text(text), style="cyan"), refresh=True)

    def progress(self, status: Status) -> None:
        self._live.update(_bar(status, min(_WIDTH, self._live.console.width)))


Display = PlainDisplay | LiveDisplay


@contextmanager
def open_display() -> Iterator[Display]:
    """The display that suits stdout. A live one erases itself at the end."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not (is_main_rank() and console.file.isatty() and console.is_interactive):
        yield PlainDisplay()
        return
    with Live(console=console, transient=True, refresh_per_second=5) as live:
        yield LiveDisplay(live)


def _bar(status: Status, width: int) -> RenderableType:
    percent = (f"{status.step * 100 // status.steps:>3}%", "bold")
    text = Text.assemble(percent, f"  {status.position()}  ", (f"{status.time_left():<16}", "cyan"))
    bar = ProgressBar(status.steps, status.step, width=max(5, width - len(text) - 1), complete_style="cyan")
    top = Table.grid(padding=(0, 1))
    top.add_row(bar, text)
    figures = [Text.assemble((f"{label} ", "dim"), (value, "bold")) for label, value in status.figures()]
    return Padding(Group(top, Text("   ").join(figures)), (1, 0, 0, 0), expand=False)
