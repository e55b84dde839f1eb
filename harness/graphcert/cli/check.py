"""`graphcert check`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from graphcert.cli.output import conclude, new_console
from graphcert.driver.target import Target
from graphcert.interface.errors import SetupError
from graphcert.interface.registry import Registry
from graphcert.modelcheck.references import Tolerance
from graphcert.modelcheck.replay import Replay, named
from graphcert.modelcheck.subjects import CheckInput, subjects
from graphcert.modelcheck.training import TrainingCheck
from graphcert.modelcheck.trial import verdict
from graphcert.models.trainable import Training, training_case
from graphcert.results.files import RESULTS_FILE
from graphcert.results.records import OUTPUTS, Outcome, Result, Verdict
from graphcert.results.terminal import STYLES
from graphcert.results.text import clipped
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings

_SHOWN_LINES = 12


def check_path(
    path: Path,
    given: Mapping[str, Any],
    inputs: Sequence[str],
    dims: Sequence[str],
    tolerance: Tolerance,
    accepts_undecided: bool,
    training: Training | None,
) -> int:
    settings, registry = load_settings(given, Path.cwd()), Registry()
    # By default beside the run, so that replaying one of its findings does not move it aside.
    settings = replace(settings.without_suite(), out=given["out"] or str(Path(settings.out, "check")))
    certification = Certification(settings, registry)
    certification.checks_adapters = False  # a finding may be of the very mistake that it looks for
    readers = subjects(path, lambda: certification.catalog, inputs, dims, settings.seed)
    console, complete = new_console(), False
    if training:
        if "" not in readers or (subject := readers[""]()).is_finding:
            raise SetupError(f"--train takes one model, and {path} is a finding or a folder of several")
        trained, notes = training_case(subject.sets[0].case, training, settings.seed)
        _note(console, [*subject.sets[0].notes, *notes])
        del subject
        readers = {"": lambda: CheckInput([trained], [])}  # or the model would be held twice

    def outcomes(backend: Target, read: Callable[[], CheckInput]) -> Iterator[Outcome]:
        try:
            subject = read()
        except SetupError as error:  # one bad folder among many
            yield verdict(OUTPUTS, Verdict.UNDECIDED, str(error))
            return
        _note(console, [note for each in subject.sets for note in each.notes])
        if training:
            backend.set_up(for_large=True, threads=1)
            yield from TrainingCheck(backend, trained).outcomes(settings.seed)
            return
        backend.tries_any_opset = True
        yield from Replay(
            subject, backend, settings.seed, certification.comparisons.get(backend.name), tolerance
        ).outcomes()

    try:
        certification.start()
        for backend in map(certification.target, certification.specs):
            for folder, read in readers.items():
                for outcome in (named(each, folder) for each in outcomes(backend, read)):
                    certification.record(certification.describe(backend), outcome)
                    _show(console, backend.name, outcome.result)
        complete = True
    finally:
        certification.finish(complete)
    return conclude(console, certification, accepts_undecided)


def _note(console: Console, notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        console.print(Text(clipped(f"note: {note}"), "dim"), soft_wrap=True)


def _show(console: Console, backend: str, result: Result) -> None:
    line = Text(clipped(f"{backend}: {result.id}:") + " ").append(result.verdict, STYLES[result.verdict])
    # The summary explains every other verdict.
    first, *rest = (result.message.splitlines() if result.verdict == Verdict.PASS else []) or [""]
    if result.verdict == Verdict.PASS:
        line.append(clipped("; ".join(filter(None, [f", {result.decided:.1%} of elements decided", first]))))
    console.print(line, soft_wrap=True)
    more = [f"and {len(rest) - _SHOWN_LINES} more lines in {RESULTS_FILE}"] if rest[_SHOWN_LINES:] else []
    for text in (*rest[:_SHOWN_LINES], *more):
        console.print(Text(f"  {clipped(text)}"), soft_wrap=True)
