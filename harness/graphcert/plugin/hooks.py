"""What pytest does once a run uses graphcert. `graphcert.plugin` registers this on demand."""

import contextlib
import inspect
import io
import json
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import msgspec
import pytest
from hypothesis.errors import FailedHealthCheck, Unsatisfiable
from rich.console import Console

from graphcert.driver.counts import CaseCounts
from graphcert.driver.fixture import FixtureBackend
from graphcert.interface.errors import CannotJudge, SetupError, Unavailable, Unsupported
from graphcert.plugin.markers import unmet
from graphcert.plugin.worker_input import WorkerInput
from graphcert.results.files import as_json
from graphcert.results.records import UNTESTED, BackendRecord, ExitStatus, Outcome, Result, Verdict
from graphcert.results.terminal import print_summary
from graphcert.results.text import clipped, printable, replay_command
from graphcert.suite.certification import Certification, Listener, OnCase
from graphcert.suite.plan import Plan
from graphcert.suite.requirement import Requirement

_NEWS = pytest.StashKey[dict[str, Any]]()


def _parameter(item: pytest.Item, name: str) -> Any:
    return getattr(item, "callspec", None) and item.callspec.params.get(name)  # type: ignore[attr-defined]


def send_news(item: pytest.Item, news: object) -> None:
    """Send news as a test report, since a worker of xdist passes on nothing but reports."""
    report = pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "setup", graphcert=news)
    item.ihook.pytest_runtest_logreport(report=report)


def _reporting_cases(item: pytest.Item) -> OnCase:
    """Send progress once a second, since a report for each case would slow the quick ones."""
    due = 0.0

    def report(*case: str | int) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + 1
            send_news(item, {"case": case})

    return report


def _news_of(record: BackendRecord, outcome: Outcome) -> dict[str, Any]:
    return {"record": as_json([record, outcome.result], indented=False), "files": dict(outcome.files)}


@contextlib.contextmanager
def exiting_on_setup_error() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        status = ExitStatus.INCONCLUSIVE if isinstance(error, Unavailable) else ExitStatus.USAGE
        pytest.exit(f"graphcert: {printable(str(error))}", status)


class PytestHooks:
    """The hooks of a run that uses graphcert. Outcomes travel on test reports, so one process writes all results."""

    def __init__(
        self,
        certification: Certification,
        config: pytest.Config,
        worker_input: WorkerInput | None = None,
        listener: Listener | None = None,
    ) -> None:
        self.certification, self._worker_input, self._listener = certification, worker_input, listener or Listener()
        self._is_worker = hasattr(config, "workerinput")
        self._has_sent_plan = False
        self._fixtures: dict[str, FixtureBackend] = {}
        self._retried: set[str] = set()
        self._deselected: list[Requirement] = []
        if worker_input:
            certification.plan, certification.claims = worker_input.plan, worker_input.claims
        mismatch = worker_input and worker_input.mismatch()
        self.lost: dict[str, str] = dict.fromkeys(certification.specs, mismatch) if mismatch else {}  # why, by label

    def fixture(self, label: str) -> FixtureBackend:
        if label not in self._fixtures:
            self._fixtures[label] = FixtureBackend(self.certification.target(label))
        return self._fixtures[label]

    def examine(self, item: pytest.Item, requirement: Requirement, fixture: FixtureBackend) -> None:
        backend = fixture.target
        is_shown_elsewhere = self._is_worker and item.config.getoption("graphcert_private_alone")
        on_case = _reporting_cases(item) if is_shown_elsewhere else self._listener.note_case
        on_found = partial(self._send_found, item) if self._is_worker else None
        with self._unless_lost(item, backend.name):
            outcome = self.certification.examine(requirement, backend, on_case, on_found)
        result, record = outcome.result, self.certification.describe(backend)
        item.stash[_NEWS] = _news_of(record, outcome)
        if result.verdict in UNTESTED:
            pytest.skip(f"{result.verdict}: {clipped(result.message)}")
        if result.verdict == Verdict.WAIVED:
            pytest.xfail(f"waived: {clipped(result.waivers[0].reason)}")
        if result.verdict in (Verdict.FAIL, Verdict.ERROR):
            out, record = self.certification.settings.out, self.certification.as_typed(record)
            replays = [replay_command(f"{out}/{finding}", record.spec, record.against) for finding in result.findings]
            heading = f"{result.cause or result.verdict}: {requirement.rule}"
            pytest.fail(printable("\n".join([heading, result.traceback or result.message, *replays])), pytrace=False)

    def _send_found(self, item: pytest.Item, record: BackendRecord, name: str, provisional: Outcome | None) -> None:
        news = _news_of(record, provisional) if provisional else {"withdrawn": as_json([record, name])}
        send_news(item, self._with_context(news))

    def _with_context(self, news: dict[str, Any]) -> dict[str, Any]:
        """Add the notes to some news, and the plan to the first, since xdist's controller collects nothing itself."""
        plan = {} if self._has_sent_plan else {"plan": as_json(asdict(self.certification.plan))}
        self._has_sent_plan = True
        return news | plan | {"notes": self.certification.take_notes()}

    @contextlib.contextmanager
    def _unless_lost(self, item: pytest.Item, label: str) -> Iterator[None]:
        """Skip the test if its backend is gone. It gets no verdict, so that the run is incomplete and can resume."""
        try:
            if label in self.lost:
                raise SetupError(self.lost[label])
            yield
        except SetupError as error:
            self.lost[label] = str(error)
            item.stash[_NEWS] = {"lost": {label: str(error)}}
            pytest.skip(f"not run: {clipped(str(error))}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: object) -> list[pytest.Item] | None:
        """Skip requirements outside the plan, since collecting the whole suite takes longer than a small run."""
        plan = self.certification.plan
        offered = vars(obj).get("graphcert_requirements") if inspect.isfunction(obj) else None
        return [] if offered and plan.planned and plan.ours.isdisjoint(each.id for each in offered) else None

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += filter(None, (_parameter(item, "_graphcert_requirement") for item in items))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        certification = self.certification
        requirements = {item: each for item in items if (each := _parameter(item, "_graphcert_requirement"))}
        if not requirements:
            return
        with exiting_on_setup_error():
            if not certification.plan.planned:
                self._choose(list(requirements.values()))
            if not (certification.folder or self._is_worker or config.option.collectonly):
                certification.start()
        ours = certification.plan.ours
        finished = set(self._worker_input.finished if self._worker_input else certification.finished())
        left_out = {
            item
            for item, each in requirements.items()
            if each.id not in ours or (_parameter(item, "graphcert_backend"), each.id) in finished
        }
        config.hook.pytest_deselected(items=list(left_out))
        # All backends take a requirement in turn, while its cases and their bounds are at hand.
        names = dict.fromkeys([*certification.plan.order, *(each.id for each in requirements.values())])
        order = {name: position for position, name in enumerate(names)}
        kept = (item for item in items if item not in left_out)
        items[:] = sorted(kept, key=lambda item: order[requirements[item].id] if item in requirements else len(order))

    def _choose(self, selected: Sequence[Requirement]) -> None:
        """Plan the run. What `-k` and the like left out stays in the plan, so the folder shows that it was not run."""
        certification, planned = self.certification, list[str]()
        selections = [selected, [*selected, *self._deselected]] if self._deselected else [selected]
        for offered in map(dict.fromkeys, selections):
            # In the catalog's order, which shards depend on, whatever the order of collection.
            certification.choose(
                dict.fromkeys([*filter(offered.__contains__, certification.catalog.values()), *offered])
            )
            planned += certification.plan.planned
        certification.plan = replace(certification.plan, planned=list(dict.fromkeys(planned)))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        labels = dict.fromkeys(filter(None, (_parameter(item, "graphcert_backend") for item in session.items)))
        with exiting_on_setup_error():
            for label in () if self._is_worker or session.config.option.collectonly else labels:
                self.certification.target(label)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        with exiting_on_setup_error():
            if self.certification.settings.resume and self.certification.folder is None:
                self.certification.choose(self.certification.catalog.values())
                self.certification.start(with_backends=False)
            node.workerinput["graphcert"] = WorkerInput.of(self.certification).encoded()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        """Let another worker take over a test, once, when a worker's host or connection has gone."""
        if crashitem not in self._retried:
            self._retried.add(crashitem)
            self.certification.warnings.append("a pytest worker was lost, and its test was run again")
            sched.mark_test_pending(crashitem)
            report.outcome = "rerun"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        label = _parameter(item, "graphcert_backend")
        if label and _parameter(item, "_graphcert_requirement"):
            with self._unless_lost(item, label):
                self.certification.target(label)
        for marker in item.iter_markers("graphcert") if label else ():
            if reason := unmet(marker, self.certification.target(label)):
                pytest.skip(f"unsupported: {reason}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Turn what is unsupported or undecided into a skip, in a vendor's own test."""
        label = _parameter(item, "graphcert_backend")
        if not label or _parameter(item, "_graphcert_requirement"):
            return (yield)
        counts = self.fixture(label).counts = CaseCounts()
        with exiting_on_setup_error(), self.fixture(label).target.case():
            pass  # an empty case restarts a worker that ran large ones, which must not fail the vendor's test
        try:
            yield
        except Unsupported as refusal:
            pytest.skip(f"unsupported: {clipped(str(refusal))}")
        except CannotJudge as gap:
            pytest.skip(f"undecided: {clipped(str(gap))}")
        except (FailedHealthCheck, Unsatisfiable):
            if counts.verdict()[0] is not Verdict.UNSUPPORTED:
                raise
        verdict, reason = counts.verdict()
        if verdict is not Verdict.PASS and counts != CaseCounts():
            pytest.skip(f"{verdict}: {clipped(reason)}")
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _NEWS in item.stash:
            report.graphcert = self._with_context(item.stash[_NEWS])  # type: ignore[attr-defined]
            del item.stash[_NEWS]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        certification = self.certification
        if self._is_worker or not (news := vars(report).pop("graphcert", None)):
            return
        if "case" in news:
            self._listener.note_case(*news["case"])
            return
        certification.warnings += news["notes"]
        for label, reason in news.get("lost", {}).items():
            self.lost[label] = reason
            self._listener.note_loss(label)
        with exiting_on_setup_error():
            if certification.folder is None and "plan" in news:
                certification.plan = msgspec.json.decode(news["plan"], type=Plan)
            if certification.folder is None and "record" in news:
                certification.start(with_backends=False)
            try:
                if "record" in news:
                    record, result = msgspec.convert(json.loads(news["record"]), tuple[BackendRecord, Result])
                    certification.record(record, outcome := Outcome(result, news["files"]))
                    if not result.is_provisional:
                        self._listener.note_outcome(certification.label_of(record), outcome)
                if "withdrawn" in news:
                    certification.hold(*msgspec.convert(json.loads(news["withdrawn"]), tuple[BackendRecord, str]), None)
            except OSError as error:
                certification.warnings.append(f"cannot write {error.filename}: {error.strerror}")
                raise Unavailable(certification.warnings[-1]) from error

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        certification, codes = self.certification, pytest.ExitCode
        certification.warnings += [f"{label} was given up: {why}" for label, why in self.lost.items()]
        # What is missing is worked out from the plan, whichever way pytest ended.
        certification.finish(complete=True)
        if self._is_worker or exitstatus not in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED):
            return
        if self.lost and not certification.finished():
            session.exitstatus = ExitStatus.USAGE
        elif certification.results and (exitstatus != codes.TESTS_FAILED or certification.exit_status() == exitstatus):
            session.exitstatus = certification.exit_status()

    @pytest.hookimpl(optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        results, folder = self.certification.results, self.certification.folder
        for warning in dict.fromkeys(self.certification.warnings):
            terminalreporter.line(f"graphcert: warning: {clipped(warning, 1000)}")
        if results and folder:
            terminalreporter.section("graphcert")
            text = io.StringIO()
            console = Console(file=text, force_terminal=terminalreporter.hasmarkup)
            print_summary(console, self.certification.shown_results(), folder.path)
            terminalreporter.write(text.getvalue())
