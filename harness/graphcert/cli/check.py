"""`graphcert check`."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from graphcert.cli.output import conclude, new_console
from graphcert.driver.target import Target
from graphcert.findings.investigation import Inquiry
from graphcert.findings.reduction import Budget
from graphcert.interface.errors import SetupError, Unavailable
from graphcert.interface.progress import LISTENER
from graphcert.interface.publishing import without_paths
from graphcert.interface.registry import Registry
from graphcert.interface.weights import fits_one_message
from graphcert.modelcheck.cost import estimate
from graphcert.modelcheck.dumps import dumped_outcomes
from graphcert.modelcheck.references import Tolerance
from graphcert.modelcheck.replay import Replay, named
from graphcert.modelcheck.subjects import CheckInput, ModelOptions, subjects
from graphcert.modelcheck.training import TrainingCheck
from graphcert.modelcheck.trial import Trial, verdict
from graphcert.models.trainable import Training, training_case
from graphcert.results.files import FINDINGS_FOLDER, RESULTS_FILE
from graphcert.results.records import OUTPUTS, SKIPPED, ExitStatus, Outcome, Result, Verdict, rule_id
from graphcert.results.terminal import STYLES
from graphcert.results.text import clipped
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings

_SHOWN_LINES = 12
_STEPS = 2  # of a decoder, after its prompt
_MOST_SILENT_SECONDS = 10
_BUDGET = Budget(calls=150, seconds=30)  # for each reproducer


def check_path(
    path: Path,
    given: Mapping[str, Any],
    options: ModelOptions,
    tolerance: Tolerance,
    accepts_undecided: bool,
    training: Training | None,
    steps: int | None,
    dumps: Path | None,
) -> int:
    settings = load_settings(given, Path.cwd())
    # The default folder lies inside that of `run`, so that replaying one of its findings does not move it aside.
    out = Path(given["out"] or Path(settings.out, "check")).expanduser()
    if path.resolve().is_relative_to((out / FINDINGS_FOLDER).resolve()):
        if given["out"]:
            raise SetupError(f"a new run in {out} would move {path} aside; choose another --out")
        out /= "replay"
    waiving = {key: getattr(settings, key) for key in ("waivers", "known_bugs") if given[key]}
    settings = replace(settings.without_suite(), out=str(out), **waiving)
    # Without the self-check, since a finding may be of the very mistake that it looks for.
    certification = Certification(settings, Registry(), start=Target.start)
    console, complete = new_console(), False
    readers = subjects(path, lambda: certification.catalog, options, settings.seed)
    if dumps and ("" not in readers or len(sets := readers[""]().sets) != 1 or sets[0].is_made_up):
        raise SetupError("--dumps takes one model, with all the inputs of the dumped run; give them with --inputs")
    if training:
        if "" not in readers or (subject := readers[""]()).is_finding:
            raise SetupError(f"--train takes one model, and {path} is a finding or a folder of several")
        trained, notes = training_case(subject.sets[0].case, training, settings.seed)
        _note(console, [*subject.sets[0].notes, *notes])
        del subject
        readers = {"": lambda: CheckInput([trained], [])}  # or the model would be held twice

    def outcomes(backend: Target, read: Callable[[], CheckInput]) -> Iterator[Outcome]:
        try:
            yield from checks(backend, read())
        except SetupError as error:
            if "" in readers or isinstance(error, Unavailable):
                raise
            # One bad folder among many does not end the run.
            yield verdict(SKIPPED, Verdict.UNDECIDED, without_paths(str(error).replace(f"{path}/", "")))

    def checks(backend: Target, subject: CheckInput) -> Iterator[Outcome]:
        _note(console, [note for each in subject.sets for note in (*each.objections, *each.notes)])
        is_decoder = bool(subject.sets and subject.sets[0].decoder)
        if steps and not (training or is_decoder) and "" in readers:
            needs = "--train, or a decoder without data sets whose past has a symbolic length"
            raise SetupError(f"--steps needs {needs if options.nodes is None else 'the whole model, without --nodes'}")
        further = 0
        if is_decoder:
            further = _STEPS * subject.sets[0].is_made_up if steps is None else steps
        _note(console, [] if dumps else estimate(subject.sets, further))
        record, comparison = certification.describe(backend), certification.comparisons.get(backend.name)
        inquiry = Inquiry(
            record=record,
            seed=settings.seed,
            budget=Budget() if subject.is_finding else _BUDGET,
            is_users_model=subject.is_users_model,
            on_found=lambda name, found: certification.hold(record, name, found),
            waivers=[each for each in certification.waivers if each.applies_to(record)],
        )
        if training:
            checked = TrainingCheck(backend.for_large_cases(threads=1), trained).outcomes(inquiry)
        elif dumps:
            first = subject.sets[0]
            checked = dumped_outcomes(Trial(backend, first.case, inquiry, None, known=first.values), dumps)
        else:
            if subject.sets and not fits_one_message(subject.sets[0].case.model):
                backend = backend.for_large_cases(threads=1)
            backend = replace(backend.for_large_cases() if subject.is_large else backend, tries_any_opset=True)
            own = subject.tolerance if subject.tolerance and tolerance == Tolerance() else tolerance
            checked = Replay(subject, backend, inquiry, comparison, own, further).outcomes()
        results = []
        for outcome in checked:
            results.append(outcome.result)
            yield replace(outcome, result=replace(outcome.result, holds_users_model=subject.is_users_model))
        waived = [each.id for each in results if each.verdict is Verdict.WAIVED]
        if waived and not any(each.verdict is Verdict.FAIL or each.id == OUTPUTS for each in results):
            message = f"the checks stopped at the waived failure of {waived[0]}, so another bug may not have shown"
            yield verdict(OUTPUTS, Verdict.UNDECIDED, message)
        # Nothing else would keep one model's passes from standing for another.
        if refused := [each for each in results if each.verdict is Verdict.UNSUPPORTED]:
            yield verdict(SKIPPED, Verdict.UNDECIDED, f"{refused[0].id} could not be run: {refused[0].message}")
        elif all(each.verdict is Verdict.UNDECIDED and rule_id(each.id) not in (OUTPUTS, SKIPPED) for each in results):
            yield verdict(SKIPPED, Verdict.UNDECIDED, "nothing about it was decided")

    try:
        certification.start()
        assert certification.folder is not None
        for backend in map(certification.target, certification.specs):
            for place, read in readers.items():
                for outcome in (named(each, place) for each in outcomes(backend, read)):
                    certification.record(record := certification.describe(backend), outcome)
                    for each in certification.folder.run_of(record).results[:]:
                        if each.is_provisional:
                            certification.hold(record, each.id, None)
                    _show(console, backend.name, outcome.result)
        complete = True
    except KeyboardInterrupt:
        certification.warnings.append("interrupted")
    finally:
        certification.finish(complete)
    return conclude(console, certification, accepts_undecided) if certification.folder else ExitStatus.INCONCLUSIVE


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Print where a pass over the model is, whenever that has not been said for a while."""
    console, last = new_console(), time.monotonic()

    def show(work: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() > last + _MOST_SILENT_SECONDS:
            console.print(Text(f"{work}: {done:,} of {total:,}", "dim"))
            last = time.monotonic()

    token = LISTENER.set(show)
    try:
        yield
    finally:
        LISTENER.reset(token)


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
