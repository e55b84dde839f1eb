"""What commands print while they work, and when they end."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from graphcert.results.records import BackendRecord, ExitStatus, Outcome, Result
from graphcert.results.terminal import counts, print_summary
from graphcert.results.text import clipped, printable

if TYPE_CHECKING:
    from graphcert.suite.certification import Certification


def new_console() -> Console:
    console = Console(file=sys.stdout, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


@contextlib.contextmanager
def progress(console: Console, certification: "Certification", totals: Mapping[tuple[str, str], int]) -> Iterator[None]:
    """A line as each family ends and, on a terminal, a bar. `totals` are by backend and family."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    # A backend in our own process may stop in a debugger, which needs the terminal to itself.
    is_live = console.is_terminal and all(spec.isolate for spec in certification.specs.values())
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not is_live)
    task = bar.add_task("starting", total=sum(totals.values()))
    done: dict[tuple[str, str], list[Result]] = {}

    def advance(backend: BackendRecord, outcome: Outcome) -> None:
        family = outcome.result.family
        results = done.setdefault((backend.backend, family), [])
        results.append(outcome.result)
        bar.update(task, advance=1, description=clipped(f"{backend.backend}: {family}", 50))
        if len(results) == totals.get((backend.backend, family)):
            line = Text(printable(f"{backend.backend}: {family}: ")) + counts(results)
            console.print(line.append(f" ({sum(result.seconds for result in results):.1f} s)", "dim"), soft_wrap=True)

    certification.on_outcome = advance
    with bar if is_live else contextlib.nullcontext():
        yield


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(f"graphcert: warning: {clipped(warning, 1000)}", file=sys.stderr)


def conclude(console: Console, certification: "Certification") -> ExitStatus:
    warn(certification.warnings)
    assert certification.results is not None
    assert certification.folder is not None
    print_summary(console, certification.results, certification.folder.path)
    return certification.exit_status()
