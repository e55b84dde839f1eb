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

from graphcert.cli.machine import cores
from graphcert.cli.output import conclude, new_console
from graphcert.hunt.leader import Hunt
from graphcert.hunt.options import HuntState, Options, read_progress, write_progress
from graphcert.interface.errors import SetupError
from graphcert.interface.publishing import is_published_as
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec
from graphcert.results.records import Result, Verdict
from graphcert.results.text import clipped, listed
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings

_SECONDS_BETWEEN_LINES = 30  # where there is no terminal to redraw


def hunt_for(
    seconds: float,
    jobs: int | None,
    given: Mapping[str, Any],
    options: Options,
    since: Path | None,
    baseline: str | None,
) -> int:
    if not 0 < seconds < float("inf"):
        raise SetupError(f"--seconds must be a number above 0, not {seconds:g}")
    loaded, registry = load_settings(given, Path.cwd()), Registry()
    waiving = {key: getattr(loaded, key) for key in ("waivers", "known_bugs", "write_waivers") if given[key]}
    settings = replace(loaded.without_suite(), effort="hunt", against=None, max_ulp=None, **waiving)
    certification, console, complete = Certification(settings, registry), new_console(), False
    progress = read_progress(since) if since else {}
    earlier = {label: _earlier(label, progress) for label in certification.specs}
    if since and (strangers := [label for label, state in earlier.items() if state is None]):
        raise SetupError(f"{since} has no hunt on {strangers[0]}, but on {listed(list(progress))}; see label=")
    if baseline:
        options = replace(options, baseline=(spec := parse_spec(baseline), registry.backend(spec.name)))

    def announce(result: Result) -> None:
        if result.verdict == Verdict.FAIL:
            cure = f", goes away without {' and '.join(result.passes)}" if result.passes else ""
            console.print(Text(clipped(f"found {result.id}: {result.cause}{cure}"), "red"), soft_wrap=True)

    with contextlib.ExitStack() as stack:
        stack.callback(lambda: certification.finish(complete))
        hunts = []
        for backend in map(certification.target, certification.specs):
            waivers = [each for each in certification.waivers if each.applies_to(backend.record())]
            state = earlier[backend.name] or HuntState()
            own = replace(options, waivers=waivers, drafts=bool(settings.write_waivers), earlier=state)
            # A device takes one job at a time, and further ones would only hold its memory while they wait.
            count = jobs or min(cores(), len(backend.description.devices) or cores())
            hunts.append(stack.enter_context(contextlib.closing(Hunt(certification, backend, own, count, announce))))
        certification.start()
        assert certification.folder is not None
        progress = {label: state for label, state in progress.items() if all(state is not x for x in earlier.values())}
        progress |= {hunt.backend.public.label: hunt.progress for hunt in hunts}
        write_progress(certification.folder.path, progress)  # so that even a killed hunt passes on what it took over
        with contextlib.suppress(KeyboardInterrupt):
            for hunt in hunts:
                with _progress(console, hunt, seconds) as show:
                    hunt.run(seconds, show)
            complete = not any(hunt.has_lost_jobs for hunt in hunts)
        write_progress(certification.folder.path, progress)
    return conclude(console, certification)


def _earlier(label: str, progress: Mapping[str, HuntState]) -> HuntState | None:
    return next((state for key, state in progress.items() if key == label or is_published_as(label, key)), None)


@contextlib.contextmanager
def _progress(console: Console, hunt: Hunt, seconds: float) -> Iterator[Callable[[], None]]:
    backend = hunt.backend
    is_live = console.is_terminal and backend.spec.isolate
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, disable=not is_live)
    task, started, lines = bar.add_task("starting", total=seconds), time.monotonic(), 0

    def show() -> None:
        nonlocal lines
        elapsed = time.monotonic() - started
        state = f"{hunt.counts.cases} passed, {hunt.counts.refusals.total()} unsupported, {hunt.failures} failed"
        state = f"{clipped(backend.name, 40)}: {state}; causes: {hunt.causes}"
        bar.update(task, completed=elapsed, description=state)
        if not is_live and elapsed // _SECONDS_BETWEEN_LINES > lines:
            lines = int(elapsed // _SECONDS_BETWEEN_LINES)
            console.print(Text(f"{elapsed:.0f} s, {state}"), soft_wrap=True)

    with bar if is_live else contextlib.nullcontext():
        yield show
