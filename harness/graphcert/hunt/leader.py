"""A hunt on one backend: its jobs, and the results that their reports add up to."""

import contextlib
import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.fingerprint import Fingerprint
from graphcert.hunt.hunter import GRACE_SECONDS, Hunter, Report
from graphcert.hunt.yields import Yields
from graphcert.interface.errors import SetupError
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.suite.certification import Certification

_REPORT_SECONDS = 0.5
_STOP_SECONDS = 5.0


class Hunt:
    """A hunt on one backend. This process is its first job, and writes each finding as soon as it is reported."""

    def __init__(self, certification: Certification, backend: Target) -> None:
        self._certification, self._backend = certification, backend
        self._results: dict[Fingerprint, Result] = {}
        self._counts: Counter[Fingerprint] = Counter()
        self._errors: list[str] = []
        self._yields = Yields()
        self._helpers: list[Connection] = []
        self._processes: list[BaseProcess] = []
        self.counts = CaseCounts()

    @property
    def findings(self) -> int:
        return len(self._results)

    @property
    def failures(self) -> int:
        return self._counts.total()

    def run(self, seconds: float, jobs: int, on_progress: Callable[[], None]) -> None:
        deadline = time.monotonic() + seconds
        hunter = Hunter(self._backend, self._certification.settings.seed, deadline, 0, jobs)
        try:
            for job in range(1, jobs):
                self._start_helper(deadline, job, jobs)
            while not hunter.is_done:
                hunter.work(_REPORT_SECONDS)
                self._absorb(hunter.take_report())
                for helper in list(self._helpers):
                    if not self._receive(helper, 0) and not hunter.is_done:
                        self._helpers.remove(helper)
                        self._certification.warnings.append("a job of the hunt ended early")
                for fingerprint in self._results:
                    hunter.learn(fingerprint)
                on_progress()
            for helper in self._helpers:
                self._receive(helper, max(deadline + GRACE_SECONDS - time.monotonic(), 0))
        finally:
            self._absorb(hunter.take_report())
            self._stop_helpers()
            self._conclude()

    def _start_helper(self, deadline: float, job: int, jobs: int) -> None:
        context, spec = multiprocessing.get_context("spawn"), self._backend.spec
        registration, seed = self._certification.registry.backend(spec.name), self._certification.settings.seed
        ours, theirs = context.Pipe()
        process = context.Process(target=_help, args=(theirs, spec, registration, seed, deadline, job, jobs))
        # Ctrl-C reaches every process of the terminal. A job inherits that it is ignored, and waits to be told.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
            theirs.close()
        self._processes.append(process)
        self._helpers.append(ours)

    def _stop_helpers(self) -> None:
        for process in self._processes:
            process.terminate()  # it sends a last report
        for helper in self._helpers:
            self._receive(helper, _STOP_SECONDS)
        for process in self._processes:
            process.join(_STOP_SECONDS)
            process.kill()

    def _receive(self, helper: Connection, seconds: float) -> bool:
        """Whether the job is still there."""
        try:
            while helper.poll(seconds):
                message = helper.recv()
                self._absorb(message) if isinstance(message, Report) else self._certification.warnings.append(message)
        except (EOFError, OSError):
            return False
        return True

    def _absorb(self, report: Report) -> None:
        self.counts.merge(report.counts)
        self._yields.merge(report.yields)
        self._errors += report.errors[: 100 - len(self._errors)]
        for fingerprint, outcome in report.found:
            if self._group(fingerprint) is None:  # two jobs may find one cause at once
                self._record(fingerprint, outcome)
        for fingerprint, count in [*((each, 1) for each, _ in report.found), *report.repeats.items()]:
            self._counts[self._group(fingerprint) or fingerprint] += count

    def _group(self, fingerprint: Fingerprint) -> Fingerprint | None:
        return next((known for known in self._results if known.covers(fingerprint)), None)

    def _record(self, fingerprint: Fingerprint, outcome: Outcome) -> None:
        result, stem = outcome.result, outcome.result.id.removesuffix("]")
        if alike := sum(each.id == result.id or each.id.startswith(f"{stem},") for each in self._results.values()):
            result = replace(result, id=f"{stem},{alike + 1}]")
        self._results[fingerprint] = result
        self._certification.record(self._backend.record(), replace(outcome, result=result))
        for helper in self._helpers:
            with contextlib.suppress(OSError):
                helper.send(fingerprint)

    def _conclude(self) -> None:
        assert self._certification.folder is not None
        run = self._certification.folder.run_of(self._backend.record())
        run.results[:] = [
            replace(
                result, cases=self._counts[key], message=f"{result.message}\nCases with this cause: {self._counts[key]}"
            )
            for key, result in self._results.items()
        ]
        verdict, reason = self.counts.verdict()
        if verdict is Verdict.UNSUPPORTED and self.counts.cases:
            verdict, reason = (
                Verdict.UNDECIDED,
                "most cases were refused; declare the backend's op_types and element_types",
            )
        rest = self.counts.result("hunt.other-graphs", verdict, reason)
        self._certification.record(self._backend.record(), Outcome(rest))
        if empty := self._yields.result():
            self._certification.record(self._backend.record(), Outcome(empty))
        if self._errors:
            message, details = self._errors[0].strip().splitlines()[-1], "\n".join(self._errors)
            error = Result(id="hunt.faults", verdict=Verdict.ERROR, route="direct", message=message, traceback=details)
            self._certification.record(self._backend.record(), Outcome(error))


def _help(
    leader: Connection, spec: Spec, registration: Registration, seed: int, deadline: float, job: int, jobs: int
) -> None:
    """A further job. It also ends when the leader tells it to, or is gone."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, EOFError, ConnectionError):
        try:
            with contextlib.closing(Target(spec, registration)) as backend:
                _hunt_for(leader, Hunter(backend, seed, deadline, job, jobs))
        except SetupError as error:
            leader.send(str(error))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _hunt_for(leader: Connection, hunter: Hunter) -> None:
    while not hunter.is_done:
        try:
            hunter.work(_REPORT_SECONDS)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # half a report would be unreadable
            leader.send(hunter.take_report())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        while leader.poll():
            hunter.learn(leader.recv())
