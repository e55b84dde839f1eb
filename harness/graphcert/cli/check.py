"""`graphcert check`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.text import Text

from graphcert.cli.output import conclude, new_console
from graphcert.interface.registry import Registry
from graphcert.modelcheck.replay import Replay
from graphcert.results.records import Result, Verdict
from graphcert.results.terminal import STYLES
from graphcert.results.text import clipped
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings


def check_path(path: Path, given: Mapping[str, Any], inputs: Sequence[str] = (), dims: Sequence[str] = ()) -> int:
    settings, registry = load_settings(given, Path.cwd()), Registry()
    # By default beside the run, so that replaying one of its findings does not move it aside.
    settings = replace(settings.without_suite(), out=given["out"] or str(Path(settings.out, "check")))
    certification = Certification(settings, registry)
    certification.checks_adapters = False  # a finding may be of the very mistake that it looks for
    replay = Replay(path, certification.catalog, inputs, dims, settings.seed)
    console, complete = new_console(), False
    try:
        certification.start()
        for backend in map(certification.target, certification.specs):
            for outcome in replay.outcomes(backend, settings.seed, certification.comparisons.get(backend.name)):
                certification.record(certification.describe(backend), outcome)
                console.print(_line(backend.name, outcome.result), soft_wrap=True)
        complete = True
    finally:
        certification.finish(complete)
    return conclude(console, certification)


def _line(backend: str, result: Result) -> Text:
    line = Text(clipped(f"{backend}: {result.id}:") + " ").append(result.verdict, STYLES[result.verdict])
    if result.verdict == Verdict.PASS:  # the summary explains every other verdict
        line.append(clipped("; ".join(filter(None, [f", {result.decided:.1%} of elements decided", result.message]))))
    return line
