"""`graphcert hunt`."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from graphcert.cli.launching import launch, worker_options
from graphcert.cli.machine import cores
from graphcert.cli.output import conclude, new_console
from graphcert.hunt.hunter import OnReport, hunter_for
from graphcert.hunt.options import HuntState, Options, read_progress, write_progress
from graphcert.hunt.pieces import read_case
from graphcert.hunt.tally import Tally
from graphcert.hunt.triage import Report
from graphcert.interface.errors import SetupError
from graphcert.interface.publishing import is_published_as
from graphcert.interface.registry import Registry
from graphcert.interface.spec import Spec
from graphcert.plugin.hunting import ARGUMENTS, Brief, HuntHooks
from graphcert.plugin.worker_input import WorkerInput
from graphcert.results.records import BackendRecord, Result, Verdict
from graphcert.results.text import clipped, listed
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings

_ONLY_IF_TYPED = ("waivers", "known_bugs", "write_waivers", "shard", "host")  # the project's defaults are for `run`
_SECONDS_BETWEEN_LINES = 30  # where there is no terminal to redraw
_Search = Callable[[OnReport], bool | None]  # runs the jobs on one backend, and returns True if one ended early


def hunt_for(jobs: int | None, given: Mapping[str, Any], options: Options, since: Path | None) -> int:
    if not 0 < options.seconds < float("inf"):
        raise SetupError(f"--seconds must be a number above 0, not {options.seconds:g}")
    loaded = load_settings(given, Path.cwd())
    typed = {key: getattr(loaded, key) for key in _ONLY_IF_TYPED if given[key]}
    settings = replace(loaded.without_suite(), effort="hunt", against=None, max_ulp=None, **typed)
    certification, console = Certification(settings, Registry()), new_console()
    certification.plan = replace(certification.plan, shard=settings.part)
    progress = read_progress(since) if since else {}
    keys = {label: _key_among(progress, label) for label in certification.specs}
    if since and (strangers := [label for label, key in keys.items() if not key]):
        raise SetupError(f"{since} has no hunt on {strangers[0]}, but on {listed(list(progress))}; see label=")
    tallies, searches, unfinished = dict[str, Tally](), dict[str, _Search](), len(keys)

    def save() -> None:
        assert certification.folder is not None
        for run in certification.folder.results.runs:
            progress.pop(keys[label := certification.label_of(run)], None)  # an old key may show private options
            progress[run.backend] = tallies[label].progress
        write_progress(certification.folder.path, progress)

    def announce(result: Result) -> None:
        if result.verdict == Verdict.FAIL:
            cure = f", goes away without {' and '.join(result.passes)}" if result.passes else ""
            console.print(Text(clipped(f"found {result.id}: {result.cause}{cure}"), "red"), soft_wrap=True)

    with contextlib.ExitStack() as stack:
        stack.callback(lambda: certification.finish(complete=not unfinished))
        for label, key in keys.items():
            own = replace(options, drafts=bool(settings.write_waivers), earlier=progress.get(key, HuntState()))
            tallies[label] = Tally(certification, own, announce)
            searches[label] = _search(certification, label, own, jobs, stack)
        certification.start(with_backends=bool(jobs or not settings.host))
        save()  # so that even a killed hunt passes on what it took over
        stack.callback(save)
        with contextlib.suppress(KeyboardInterrupt):
            for label, tally in tallies.items():
                try:
                    with _progress(console, certification.specs[label], tally, options.seconds) as on_report:
                        has_ended_early = searches[label](on_report)
                    unfinished -= not has_ended_early
                finally:
                    tally.conclude()
    return conclude(console, certification)


def _key_among(progress: Mapping[str, HuntState], label: str) -> str:
    return next((key for key in progress if key == label or is_published_as(label, key)), "")


def _search(
    certification: Certification, label: str, options: Options, jobs: int | None, stack: contextlib.ExitStack
) -> _Search:
    """Check a backend's set-up, and return its search. A single job runs in this process, and several under xdist."""
    hosts, is_isolated = certification.settings.host, certification.specs[label].isolate
    if hosts and not is_isolated:
        raise SetupError("isolate=false is for a debugger, which needs a hunt in one process")
    if jobs or not hosts:  # the backends of other hosts need not be installed here
        backend = certification.target(label)
        # A device takes one job at a time, and further ones would only hold its memory while they wait.
        jobs = jobs or min(cores(), len(backend.description.devices) or cores())
        if not hosts and (jobs == 1 or not is_isolated):
            return stack.enter_context(hunter_for(certification, label, options)).run
        with hunter_for(certification, label, options):
            backend.close()  # each job starts its own
    models = [read_case(x, certification.settings.seed).model.SerializeToString() for x in options.models if hosts]
    brief = Brief(WorkerInput.of(certification), label, options, models)
    return partial(_under_xdist, certification, worker_options(jobs, hosts), brief)


def _under_xdist(certification: Certification, workers: Sequence[str], brief: Brief, on_report: OnReport) -> bool:
    hooks = HuntHooks(brief, on_report, certification.warnings)
    trouble = launch(hooks, workers, ARGUMENTS)
    troubles = [SetupError(trouble), *hooks.troubles] if trouble else hooks.troubles
    if troubles and not (hooks.backend or certification.finished()):
        raise troubles[0]
    certification.warnings += map(str, troubles)
    if hooks.is_interrupted:
        raise KeyboardInterrupt
    return bool(troubles or not hooks.backend)


@contextlib.contextmanager
def _progress(console: Console, spec: Spec, tally: Tally, seconds: float) -> Iterator[OnReport]:
    """Give a function that adds a report to the tally, and shows how the hunt is getting on."""
    is_live = console.is_terminal and spec.isolate
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, disable=not is_live)
    task, started, lines = bar.add_task("starting", total=seconds), time.monotonic(), 0

    def show(backend: BackendRecord, report: Report) -> None:
        nonlocal lines
        tally.absorb(backend, report)
        elapsed, counts = time.monotonic() - started, tally.counts
        state = f"{counts.cases} passed, {counts.refusals.total()} unsupported, {tally.groups.cases.total()} failed"
        state = f"{clipped(spec.label, 40)}: {state}; causes: {len(tally.groups)}"
        bar.update(task, completed=elapsed, description=state)
        if not is_live and elapsed // _SECONDS_BETWEEN_LINES > lines:
            lines = int(elapsed // _SECONDS_BETWEEN_LINES)
            console.print(Text(f"{elapsed:.0f} s, {state}"), soft_wrap=True)

    with bar if is_live else contextlib.nullcontext():
        yield show
