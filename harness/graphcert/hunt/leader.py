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
from graphcert.hunt.groups import Groups, Known
from graphcert.hunt.hunter import Hunter
from graphcert.hunt.options import Options
from graphcert.hunt.triage import GRACE_SECONDS, Report, unreduced_id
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

    def __init__(
        self,
        certification: Certification,
        backend: Target,
        options: Options,
        jobs: int,
        announce: Callable[[Result], None],
    ) -> None:
        """Set up the hunt, which will `announce` each new cause. Raises `SetupError` for an error in the options."""
        self._announce = announce
        self._certification, self.backend, self._options = certification, backend, options
        self._groups, self._record_of_backend = Groups(), backend.record()
        self._fired: Counter[str] = Counter(dict.fromkeys(backend.passes if backend.reports_passes else (), 0))
        self.progress = replace(options.earlier)
        self._errors: list[str] = []
        self._yields = Yields()
        self._helpers: list[Connection] = []
        self._processes: list[BaseProcess] = []
        self.counts = CaseCounts()
        self._jobs = jobs if backend.spec.isolate else 1
        with contextlib.ExitStack() as unless_fit:
            self._baseline = unless_fit.enter_context(_baseline(options))
            self._hunter = Hunter(
                backend, certification.settings.seed, 0, 0, self._jobs, options, self._baseline, self._hold
            )
            unless_fit.pop_all()
        self.has_lost_jobs = False

    @property
    def causes(self) -> int:
        return len(self._groups)

    @property
    def failures(self) -> int:
        return self._groups.cases.total()

    def close(self) -> None:
        if self._baseline:
            self._baseline.close()

    def run(self, seconds: float, on_progress: Callable[[], None]) -> None:
        deadline, hunter, jobs = time.monotonic() + seconds, self._hunter, self._jobs
        hunter.start(deadline)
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
                        self.has_lost_jobs = True
                for known in self._groups.results_of:
                    hunter.learn(known)
                on_progress()
            for helper in self._helpers:
                self._receive(helper, max(deadline + GRACE_SECONDS - time.monotonic(), 0))
        finally:
            self._absorb(hunter.take_report(is_last=True))
            self._stop_helpers()
            self._conclude()

    def _start_helper(self, deadline: float, job: int, jobs: int) -> None:
        context, spec = multiprocessing.get_context("spawn"), self.backend.spec
        registration, seed = self._certification.registry.backend(spec.name), self._certification.settings.seed
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_run_job, args=(theirs, spec, registration, seed, deadline, job, jobs, self._options)
        )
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
        """Take in the messages that a job has sent, and tell whether the job is still there."""
        try:
            while helper.poll(seconds):
                message = helper.recv()
                if isinstance(message, str):
                    self._certification.warnings.append(message)
                else:
                    self._absorb(message) if isinstance(message, Report) else self._hold(*message)
        except (EOFError, OSError):
            return False
        return True

    def _absorb(self, report: Report) -> None:
        self.counts.merge(report.counts)
        self._yields.merge(report.yields)
        self._fired.update(report.fired)
        self.progress.turns = max(self.progress.turns, report.turns)
        self.progress.seeds = self.progress.seeds | report.seeds
        self._errors += report.errors[: 100 - len(self._errors)]
        for found, outcome in report.found:
            if known := self._groups.known_as(found):  # two jobs may find one cause at once
                self._groups.add_repeat(known, outcome.result.occurrences, outcome.result.waivers)
            else:
                self._record(found, outcome)
            self._groups.cases[known or found] += 1
        for repeat in report.repeats:
            known = self._groups.known_as(repeat.known) or repeat.known
            self._groups.add_repeat(known, repeat.occurrences, repeat.waivers)
            self._groups.cases[known] += 1
        self._hold(unreduced_id(report.job), None)

    def _hold(self, name: str, provisional: Outcome | None) -> None:
        self._certification.hold(self._record_of_backend, name, provisional)

    def _record(self, found: Known, outcome: Outcome) -> None:
        assert self._certification.folder is not None
        result, is_first = self._groups.add(found, outcome.result)
        if self.backend.reports_passes:  # a pass that throws or crashes cannot say that it has fired
            self._fired.update(result.passes or ())
        if is_first:
            self._certification.record(self._record_of_backend, replace(outcome, result=result))
            self._announce(result)
        else:
            self._certification.folder.write_findings(outcome.files if result.findings else {})
            self._write_groups()
        for helper in self._helpers:
            with contextlib.suppress(OSError):
                helper.send(found)

    def _write_groups(self) -> None:
        """Replace the stored results by those of the groups, but keep what a killed job has left unreduced."""
        folder = self._certification.folder
        assert folder is not None
        unreduced = [each for each in folder.run_of(self._record_of_backend).results if each.is_provisional]
        folder.replace_results(self._record_of_backend, [*self._groups.results(), *unreduced])

    def _conclude(self) -> None:
        self._write_groups()
        verdict, reason = replace(self.counts, idle_cases=self.counts.idle_cases + self.failures).verdict()
        is_mostly_refused = verdict is Verdict.UNSUPPORTED
        if is_mostly_refused and self.counts.cases:
            verdict, reason = (
                Verdict.UNDECIDED,
                "most cases were refused; declare the backend's op_types and element_types",
            )
        rest = replace(self.counts.result("hunt.other-graphs", verdict, reason), fired=dict(self._fired))
        self._certification.record(self._record_of_backend, Outcome(rest))
        for gap in filter(None, (self._yields.result(), self._yields.skipped(self._options, is_mostly_refused))):
            self._certification.record(self._record_of_backend, Outcome(gap))
        if self._errors:
            message, details = self._errors[0].strip().splitlines()[-1], "\n".join(self._errors)
            error = Result(id="hunt.faults", verdict=Verdict.ERROR, route="direct", message=message, traceback=details)
            self._certification.record(self._record_of_backend, Outcome(error))


def _baseline(options: Options) -> contextlib.AbstractContextManager[Target | None]:
    return contextlib.closing(Target.start(*options.baseline)) if options.baseline else contextlib.nullcontext()


def _run_job(
    leader: Connection,
    spec: Spec,
    registration: Registration,
    seed: int,
    deadline: float,
    job: int,
    jobs: int,
    options: Options,
) -> None:
    """Run a further job until the deadline, or until the leader tells it to end or is gone."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, EOFError, ConnectionError):
        try:
            with contextlib.closing(Target.start(spec, registration)) as backend, _baseline(options) as baseline:
                hunter = Hunter(backend, seed, deadline, job, jobs, options, baseline, lambda *x: _send(leader, x))
                _hunt_for(leader, hunter)
        except SetupError as error:
            leader.send(str(error))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _send(leader: Connection, message: object) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # half a message would be unreadable
    leader.send(message)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _hunt_for(leader: Connection, hunter: Hunter) -> None:
    while not hunter.is_done:
        try:
            hunter.work(_REPORT_SECONDS)
        finally:
            _send(leader, hunter.take_report(hunter.is_done))
        while leader.poll():
            hunter.learn(leader.recv())
