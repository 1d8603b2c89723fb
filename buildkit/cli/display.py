"""Progress on standard error: a live list of what is running on a terminal, and plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import click

from buildkit.util.markdown import printable_lines
from buildkit.util.progress import Progress, Transfer
from buildkit.util.redact import redact

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_SECONDS_BETWEEN_LINES = 30
_BRIEF_SECONDS = 1
_BAR_WIDTH = 20
_NARROWEST_WITH_BAR = 70


@dataclass(eq=False)
class _Running:
    """A step or a transfer."""

    title: str
    transfer: Transfer | None = None
    detail: str = ""
    started: float = field(default_factory=time.monotonic)

    def say(self, detail: str) -> None:
        self.detail = detail

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def state(self) -> str:
        if self.transfer is None:
            return self.detail
        done, total = self.transfer.done / 1e6, self.transfer.total
        amount = f"{done:,.1f} of {total / 1e6:,.1f} MB" if total else f"{done:,.1f} MB"
        return f"{amount}, {done / self.seconds:,.1f} MB/s" if self.seconds >= _BRIEF_SECONDS else amount


class Display(Progress):
    """The command line's progress. With `plain`, a terminal gets plain lines too."""

    def __init__(self, *, plain: bool = False) -> None:
        self._is_live = not plain and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._live: Live | None = None
        self._running: list[_Running] = []
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def note(self, text: str) -> None:
        text = printable_lines(redact(text))
        with self._lock:
            if self._live:
                self._live.console.out(text, highlight=False)
            else:
                click.echo(text, err=True)

    def warn(self, text: str) -> None:
        self.note(f"Warning: {text}")

    @contextmanager
    def step(self, title: str) -> Iterator[Callable[[str], None]]:
        with self._shown(running := _Running(title)):
            yield running.say

    @contextmanager
    def transfer(self, title: str, total: int | None = None) -> Iterator[Transfer]:
        transfer = Transfer(total)
        with self._shown(_Running(title, transfer)):
            yield transfer

    @contextmanager
    def _shown(self, running: _Running) -> Iterator[None]:
        ending = "stopped"
        try:
            with self._in_list(running) if self._is_live else self._in_lines(running):
                yield
            ending = "done"
        finally:
            if running.seconds >= _BRIEF_SECONDS:
                moved = f" ({running.state})" if running.transfer else ""
                self.note(f"{running.title}: {ending} after {running.seconds:.0f} s{moved}")

    @contextmanager
    def _in_lines(self, running: _Running) -> Iterator[None]:
        ended = threading.Event()

        def tell() -> None:
            wait, otherwise = _BRIEF_SECONDS, "started"
            while not ended.wait(wait):
                self.note(f"{running.title}: {running.state or otherwise}")
                wait, otherwise = _SECONDS_BETWEEN_LINES, "still running"

        threading.Thread(target=tell, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    @contextmanager
    def _in_list(self, running: _Running) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live

        with self._lock:
            self._running.append(running)
            if self._live is None:
                console = Console(stderr=True)
                self._live = Live(
                    get_renderable=lambda: _table(list(self._running), console.width),
                    console=console,
                    transient=True,
                    redirect_stdout=False,
                )
                self._live.start()
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(running)
                if not self._running:
                    self._live.stop()
                    self._live = None


def _table(running: list[_Running], width: int) -> "RenderableType":
    """One line for each, cut to the terminal's width."""
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 1))
    for each in running:
        spinner = Spinner("dots", style="green")
        spinner.start_time = each.started
        minutes, seconds = divmod(int(each.seconds), 60)
        said = printable_lines(redact(f"{each.title}: {each.state}" if each.state else each.title))
        line = Table.grid(padding=(0, 1))
        cells: list[RenderableType] = [spinner.render(time.monotonic()), Text(f"{minutes}:{seconds:02}", "yellow")]
        room = width - len(f"* {minutes}:00 ")
        if each.transfer and each.transfer.total and width >= _NARROWEST_WITH_BAR:
            cells.append(ProgressBar(each.transfer.total, each.transfer.done, _BAR_WIDTH))
            room -= _BAR_WIDTH + 1
        text = Text(said.replace("\n", " "), no_wrap=True)
        text.truncate(room, overflow="ellipsis")
        line.add_row(*cells, text)
        table.add_row(line)
    return table
