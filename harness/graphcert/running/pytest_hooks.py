"""What pytest does once a run uses graphcert. `graphcert.plugin` registers this on demand."""

import io
from collections.abc import Generator
from dataclasses import asdict
from typing import Any

import pytest
from hypothesis.errors import FailedHealthCheck, Unsatisfiable
from rich.console import Console

from graphcert.interface.description import Feature
from graphcert.interface.errors import CannotJudge, SetupError, Unsupported, unknown
from graphcert.interface.hooks import KINDS
from graphcert.results.records import BackendRecord, ExitStatus, Outcome, Result, Verdict
from graphcert.results.terminal import print_summary
from graphcert.results.text import clipped, printable, replay_command
from graphcert.running.catalog import select
from graphcert.running.certification import Certification
from graphcert.running.requirement import Requirement
from graphcert.running.tally import Tally
from graphcert.running.target import Target

_OUTCOME = pytest.StashKey[dict[str, Any]]()


def _parameter(item: pytest.Item, name: str) -> Any:
    return getattr(item, "callspec", None) and item.callspec.params.get(name)  # type: ignore[attr-defined]


class PytestHooks:
    """Outcomes travel on test reports, so that under xdist one process writes all results."""

    def __init__(self, certification: Certification, config: pytest.Config, expected: int = 0) -> None:
        self.certification = certification
        self._awaited = expected  # results without which the run is incomplete
        self._is_worker = hasattr(config, "workerinput")

    def examine(self, item: pytest.Item, requirement: Requirement, backend: Target) -> None:
        settings = self.certification.settings
        outcome = self.certification.examine(requirement, backend)
        result = outcome.result
        plain = {**asdict(result), "verdict": str(result.verdict), "cause": result.cause and str(result.cause)}
        record = asdict(backend.record())
        record["features"] = [str(feature) for feature in record["features"]]
        item.stash[_OUTCOME] = {"backend": record, "result": plain, "files": dict(outcome.files)}
        if result.verdict in (Verdict.UNSUPPORTED, Verdict.UNDECIDED):
            pytest.skip(f"{result.verdict}: {clipped(result.message)}")
        if result.verdict == Verdict.WAIVED:
            pytest.xfail(f"waived: {clipped(result.waivers[0]['reason'])}")
        if result.verdict in (Verdict.FAIL, Verdict.ERROR):
            replays = [
                replay_command(f"{settings.out}/{finding}", backend.spec.text, record["against"])
                for finding in result.findings
            ]
            lines = [
                f"{result.cause or result.verdict}: {requirement.rule}",
                result.traceback or result.message,
                *replays,
            ]
            pytest.fail(printable("\n".join(lines)), pytrace=False)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        requirements = {item: _parameter(item, "graphcert_requirement") for item in items}
        offered = list(dict.fromkeys(filter(None, requirements.values())))
        settings = self.certification.settings
        try:
            chosen = set(select(offered, settings.only, settings.effort) if offered else ())
        except SetupError as error:
            pytest.exit(f"graphcert: {printable(str(error))}", ExitStatus.USAGE)
        left_out = {item for item, requirement in requirements.items() if requirement and requirement not in chosen}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            return
        requirements = sum(bool(_parameter(item, "graphcert_requirement")) for item in session.items)
        self._awaited = max(self._awaited, requirements)
        try:
            for label in dict.fromkeys(filter(None, (_parameter(item, "graphcert_backend") for item in session.items))):
                self.certification.target(label)
            if not self._is_worker and requirements:
                self.certification.start()
        except SetupError as error:
            pytest.exit(f"graphcert: {printable(str(error))}", ExitStatus.USAGE)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """In a vendor's own test, what is unsupported or undecided is a skip."""
        label = _parameter(item, "graphcert_backend")
        if not label or _parameter(item, "graphcert_requirement"):
            return (yield)
        backend = self.certification.target(label)
        tally = backend.tally = Tally()
        try:
            yield
        except Unsupported as refusal:
            pytest.skip(f"unsupported: {clipped(str(refusal))}")
        except CannotJudge as gap:
            pytest.skip(f"undecided: {clipped(str(gap))}")
        except (FailedHealthCheck, Unsatisfiable):
            if tally.verdict()[0] is not Verdict.UNSUPPORTED:
                raise
        verdict, reason = tally.verdict()
        if verdict is not Verdict.PASS and tally != Tally():
            pytest.skip(f"{verdict}: {clipped(reason)}")
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        label = _parameter(item, "graphcert_backend")
        for marker in item.iter_markers("graphcert") if label else ():
            if reason := _unmet(marker, self.certification.target(label)):
                pytest.skip(f"unsupported: {reason}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _OUTCOME in item.stash:
            report.graphcert = item.stash[_OUTCOME]  # type: ignore[attr-defined]
            del item.stash[_OUTCOME]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker and (sent := vars(report).pop("graphcert", None)):
            self._awaited -= 1
            try:
                self.certification.record(
                    BackendRecord(**sent["backend"]), Outcome(Result(**sent["result"]), sent["files"])
                )
            except (OSError, SetupError) as error:
                self.certification.warnings.append(f"the results cannot be written: {error}")
                pytest.exit(f"graphcert: {self.certification.warnings[-1]}", ExitStatus.INCONCLUSIVE)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        ran_out = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        stopped = session.shouldfail or session.shouldstop or self._awaited > 0
        self.certification.finish(complete=ran_out and not stopped)
        results = self.certification.results
        if results and ran_out and (exitstatus == pytest.ExitCode.OK or results.exit_status() is ExitStatus.FAILED):
            session.exitstatus = results.exit_status()

    @pytest.hookimpl(optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for warning in self.certification.warnings:
            terminalreporter.line(f"graphcert: warning: {clipped(warning)}")
        if results := self.certification.results:
            terminalreporter.section("graphcert")
            text = io.StringIO()
            print_summary(
                Console(file=text, force_terminal=terminalreporter.hasmarkup), results, self.certification.folder.path
            )
            terminalreporter.write(text.getvalue())


def _unmet(marker: pytest.Mark, backend: Target) -> str | None:
    """Why the backend is not one that a test with this marker is for."""

    def listed(key: str) -> list[str]:
        value = marker.kwargs.get(key, ())
        return [value] if isinstance(value, str) else list(value)

    if marker.args or set(marker.kwargs) - {"kind", "needs"}:
        raise pytest.UsageError("the graphcert marker takes only the keywords `kind` and `needs`")
    if strays := set(listed("kind")) - set(KINDS):
        raise pytest.UsageError(unknown("kind of backend", strays.pop(), KINDS))
    missing = set(map(Feature, listed("needs"))) - backend.features
    if listed("kind") and backend.kind not in listed("kind"):
        return f"the test is for {' or '.join(listed('kind'))}, and {backend.name} is a {backend.kind} backend"
    return f"{backend.name} lacks {', '.join(sorted(missing))}" if missing else None
