"""`graphcert hunt`."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from graphcert.cli.output import conclude, new_console
from graphcert.driver.target import Target
from graphcert.hunt.leader import Hunt
from graphcert.interface.errors import SetupError
from graphcert.interface.registry import Registry
from graphcert.results.records import BackendRecord, Outcome, Verdict
from graphcert.results.text import clipped
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings

_SECONDS_BETWEEN_LINES = 30  # where there is no terminal to redraw


def hunt_for(seconds: float, jobs: int, given: Mapping[str, Any]) -> int:
    if not 0 < seconds < float("inf"):
        raise SetupError(f"--seconds must be a number above 0, not {seconds:g}")
    settings = replace(load_settings(given, Path.cwd()).without_suite(), effort="hunt", against=None, max_ulp=None)
    certification, console, complete = Certification(settings, Registry()), new_console(), False

    def announce(backend: BackendRecord, outcome: Outcome) -> None:
        if outcome.result.verdict == Verdict.FAIL:
            console.print(Text(clipped(f"found {outcome.result.id}: {outcome.result.cause}"), "red"), soft_wrap=True)

    certification.on_outcome = announce
    try:
        certification.start()
        with contextlib.suppress(KeyboardInterrupt):
            for backend in map(certification.target, certification.specs):
                hunt = Hunt(certification, backend)
                with _progress(console, hunt, backend, seconds) as show:
                    hunt.run(seconds, jobs if backend.spec.isolate else 1, show)
            complete = True
    finally:
        certification.finish(complete)
    return conclude(console, certification)


@contextlib.contextmanager
def _progress(console: Console, hunt: Hunt, backend: Target, seconds: float) -> Iterator[Callable[[], None]]:
    is_live = console.is_terminal and backend.spec.isolate
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, disable=not is_live)
    task, started, lines = bar.add_task("starting", total=seconds), time.monotonic(), 0

    def show() -> None:
        nonlocal lines
        elapsed = time.monotonic() - started
        state = f"{hunt.counts.cases} passed, {hunt.counts.refusals.total()} unsupported, {hunt.failures} failed"
        state = f"{clipped(backend.name, 40)}: {state}; findings: {hunt.findings}"
        bar.update(task, completed=elapsed, description=state)
        if not is_live and elapsed // _SECONDS_BETWEEN_LINES > lines:
            lines = int(elapsed // _SECONDS_BETWEEN_LINES)
            console.print(Text(f"{elapsed:.0f} s, {state}"), soft_wrap=True)

    with bar if is_live else contextlib.nullcontext():
        yield show
