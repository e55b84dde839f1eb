"""What a run prints while it works: a line as each family ends, and in between where it is and how long that takes."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from graphcert.interface.spec import Spec
from graphcert.results.records import Outcome, Result
from graphcert.results.terminal import counts
from graphcert.results.text import clipped, printable
from graphcert.suite.certification import Listener

_MOST_SILENT_SECONDS, _REFRESH_SECONDS = 20, 0.5


class _Place(NamedTuple):
    """How far a requirement has come. Its cases before `number` took from `started` to `reached`."""

    number: int
    expected: int
    started: float
    reached: float

    def __str__(self) -> str:
        if self.number > self.expected:
            return f"case {self.number}"
        place = f"case {self.number} of about {self.expected}"
        if self.number == 1:
            return place
        seconds = (self.reached - self.started) / (self.number - 1) * (self.expected - self.number + 1)
        return f"{place}, about {seconds:.0f} s to go" if seconds >= 1 else place


class _Display(Listener):
    """A bar on a terminal. Elsewhere, as in a CI log, a line whenever there has been none for a while."""

    def __init__(self, console: Console, totals: Mapping[tuple[str, str], int]) -> None:
        self._console, self._totals = console, totals
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), text
        self.bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self.bar.add_task("starting", total=sum(totals.values()))
        self._done: dict[tuple[str, str], list[Result]] = {}
        self._under_way: dict[tuple[str, str], _Place] = {}  # by backend and requirement
        self._last_line = time.monotonic()

    def note_case(self, backend: str, name: str, number: int, expected: int) -> None:
        now, before = time.monotonic(), self._under_way.get((backend, name))
        self._under_way[backend, name] = _Place(number, expected, before.started if before else now, now)

    def note_outcome(self, backend: str, outcome: Outcome) -> None:
        key = backend, outcome.result.family
        self._under_way.pop((backend, outcome.result.id), None)
        results = self._done.setdefault(key, [])
        results.append(outcome.result)
        self.bar.advance(self._task)
        if len(results) == self._totals.get(key):
            line = Text(printable(f"{key[0]}: {key[1]}: ")) + counts(results)
            self._print(line.append(f" ({sum(result.seconds for result in results):.1f} s)", "dim"))

    def note_loss(self, backend: str) -> None:
        self._under_way = {key: place for key, place in self._under_way.items() if key[0] != backend}

    def refresh_until(self, stop: threading.Event) -> None:
        """Refresh the display until `stop` is set. This runs in a thread, since one case may take minutes."""
        while not stop.wait(_REFRESH_SECONDS):
            if latest := max(self._under_way.copy().items(), key=lambda each: each[1].reached, default=None):
                (backend, name), place = latest
                state, task = clipped(f"{backend}: {name}: {place}", 200), self.bar.tasks[0]
                self.bar.update(self._task, description=state)
                if not self._console.is_terminal and time.monotonic() > self._last_line + _MOST_SILENT_SECONDS:
                    self._print(Text(f"{state} ({task.completed} of {task.total} requirements done)"))

    def _print(self, line: Text) -> None:
        self._last_line = time.monotonic()
        self._console.print(line, soft_wrap=True)


@contextlib.contextmanager
def progress(console: Console, specs: Mapping[str, Spec], totals: Mapping[tuple[str, str], int]) -> Iterator[Listener]:
    """Show a run's progress during the block. `totals` count the requirements by backend and family."""
    display, stop = _Display(console, totals), threading.Event()
    refresher = threading.Thread(target=display.refresh_until, args=(stop,), daemon=True)
    # A backend in our own process may stop in a debugger, which needs the terminal to itself.
    is_live = console.is_terminal and all(spec.isolate for spec in specs.values())
    with display.bar if is_live else contextlib.nullcontext():
        refresher.start()
        try:
            yield display
        finally:
            stop.set()
            refresher.join()
