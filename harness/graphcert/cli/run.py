"""`graphcert run`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphcert.cli.estimate import estimates
from graphcert.cli.launching import run_pytest, worker_options
from graphcert.cli.output import conclude, new_console
from graphcert.cli.progress import progress
from graphcert.interface.errors import SetupError
from graphcert.interface.registry import Registry
from graphcert.results.records import family_of
from graphcert.results.text import printable
from graphcert.suite.certification import Certification
from graphcert.suite.settings import load_settings


def run_suite(given: Mapping[str, Any]) -> int:
    settings, console = load_settings(given, Path.cwd()), new_console()
    certification = Certification(settings, Registry())
    workers = worker_options(settings.jobs, settings.host)
    if workers and not all(spec.isolate for spec in certification.specs.values()):
        raise SetupError("isolate=false is for a debugger, which needs a run in one process")
    certification.choose(certification.catalog.values())
    try:
        # The backends of other hosts need not be installed here.
        certification.start(with_backends=bool(settings.jobs or not settings.host))
        finished = set(certification.finished())
        pending = [(label, name) for label in certification.specs for name in certification.plan.ours]
        pending = [each for each in pending if each not in finished]
        for line in estimates(certification, pending):
            console.print(printable(line), soft_wrap=True)
        if workers:
            certification.stop_backends()
        totals = Counter((label, family_of(name)) for label, name in pending)
        with progress(console, certification.specs, totals) as display:
            trouble = run_pytest(certification, workers, display)
    finally:
        certification.finish(complete=False)  # unless pytest got as far as finishing it
    if trouble and not certification.finished():
        raise SetupError(trouble)
    if trouble not in "\n".join(certification.warnings):
        certification.warnings.append(trouble)
    return conclude(console, certification)
