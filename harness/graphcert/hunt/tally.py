"""The results that the reports of a hunt's jobs add up to."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from graphcert.driver.counts import CaseCounts
from graphcert.hunt.groups import Groups
from graphcert.hunt.options import Options
from graphcert.hunt.triage import Report, unreduced_id
from graphcert.hunt.yields import Yields
from graphcert.results.records import BackendRecord, Outcome, Result, Verdict
from graphcert.suite.certification import Certification

_MOST_ERRORS = 100  # tracebacks that are kept


class Tally:
    """The hunt on one backend, as the process that writes the folder sees it. It will `announce` each new cause."""

    def __init__(self, certification: Certification, options: Options, announce: Callable[[Result], None]) -> None:
        self._certification, self._options, self._announce = certification, options, announce
        self.backend: BackendRecord | None = None  # once a job has reported
        self.progress, self.groups, self.counts = options.earlier, Groups(), CaseCounts()
        self._fired, self._yields, self._errors = Counter[str](), Yields(), list[str]()

    def absorb(self, backend: BackendRecord, report: Report) -> None:
        """Count a job's report, and write its findings. Raises `SetupError` if the job has another backend."""
        folder = self._certification.folder
        assert folder is not None
        self.backend = folder.run_of(backend)
        self.counts.merge(report.counts)
        self._yields.merge(report.yields)
        self._fired.update(report.fired)
        self.progress = self.progress.joined(report.progress)
        self._errors += report.errors[: _MOST_ERRORS - len(self._errors)]
        for found, outcome in report.found:
            result, is_first = self.groups.add(found, outcome.result)
            folder.write_findings(outcome.files if result.findings else {})
            self._write_groups()
            if is_first:
                self._announce(result)
        for repeat in report.repeats:
            self.groups.add_repeat(*repeat)
        # A failure stays as it was found until the job has filed it, which an interrupted job may never do.
        if report.unreduced or report.found or report.repeats:
            self._certification.hold(backend, unreduced_id(report.job), report.unreduced)

    def conclude(self) -> None:
        """Write the final counts, and all that was not checked. Without any report there is no result."""
        if self.backend is None:
            return
        self._write_groups()
        verdict, reason = replace(self.counts, idle_cases=self.counts.idle_cases + self.groups.cases.total()).verdict()
        is_mostly_refused = verdict is Verdict.UNSUPPORTED
        if is_mostly_refused and self.counts.cases:
            verdict = Verdict.UNDECIDED
            reason = "most cases were refused; declare the backend's op_types and element_types"
        rest = replace(self.counts.result("hunt.other-graphs", verdict, reason), fired=dict(self._fired))
        results = [rest, self._yields.result(), self._yields.skipped(self._options, is_mostly_refused)]
        if self._errors:
            message, details = self._errors[0].strip().splitlines()[-1], "\n".join(self._errors)
            error = Result(id="hunt.faults", verdict=Verdict.ERROR, route="direct", message=message, traceback=details)
            results.append(error)
        for result in filter(None, results):
            self._certification.record(self.backend, Outcome(result))

    def _write_groups(self) -> None:
        """Replace the stored results by those of the groups, but keep what the jobs have not yet reduced."""
        assert self.backend is not None
        assert self._certification.folder is not None
        unreduced = [each for each in self.backend.results if each.is_provisional]
        self._certification.folder.replace_results(self.backend, [*self.groups.results(), *unreduced])
