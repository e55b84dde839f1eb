"""A hunt under pytest-xdist. Each worker runs `job` as its only test, and what it finds travels on test reports."""

import contextlib
import gc
import json
import os
import signal
import tempfile
import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pytest

from graphcert.hunt.hunter import OnReport, hunter_for
from graphcert.hunt.options import Options
from graphcert.hunt.triage import Report
from graphcert.interface.errors import SetupError, Unavailable
from graphcert.interface.publishing import without_paths
from graphcert.interface.registry import Registry
from graphcert.models.testdata import MODEL_FILE
from graphcert.plugin.hooks import exiting_on_setup_error, send_news
from graphcert.plugin.worker_input import WorkerInput
from graphcert.results.records import BackendRecord
from graphcert.results.text import printable
from graphcert.suite.certification import Certification

T = TypeVar("T")
# A lost job is not replaced, since a new one would start from the same cases.
ARGUMENTS = ("--dist=each", "--max-worker-restart=0", "--tb=native", "-opython_functions=job", "--pyargs", __name__)


@dataclass(frozen=True)
class Brief:
    """All that a job is told. A job on another host gets the contents of the user's `models` in place of paths."""

    run: WorkerInput
    label: str
    options: Options
    models: list[bytes]


class HuntHooks:
    """The hooks of xdist's controller. It holds a lifeline to each job, which stops when that is closed or lost.

    `troubles` say why jobs ended early, and `backend` is None until one has reported.
    """

    def __init__(self, brief: Brief, on_report: OnReport, warnings: list[str]) -> None:
        self._brief, self._on_report, self._warnings, self._lifelines = brief, on_report, warnings, list[Any]()
        self.backend: BackendRecord | None = None
        self.troubles, self.is_interrupted = list[SetupError](), False

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None]:
        self._config = session.config
        # Ctrl-C reaches every process of the terminal. Workers and ssh inherit that it is blocked, and wait to be told.
        with _blocked(signal.SIGINT):
            return (yield)

    def pytest_configure_node(self, node: Any) -> None:
        brief = self._brief if node.gateway.spec.ssh else replace(self._brief, models=[])
        lifeline = node.gateway.newchannel()
        node.workerinput["graphcert_hunt"] = _encoded(brief), len(self._lifelines), lifeline
        self._lifelines.append(lifeline)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Let the first Ctrl-C or SIGTERM stop the jobs, and still take in their last reports."""
        heeded = [x for x in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(x) is signal.default_int_handler]

        def stop(*_: object) -> None:
            if self.is_interrupted:
                raise KeyboardInterrupt
            self.is_interrupted = True
            for lifeline in self._lifelines:
                with contextlib.suppress(OSError):
                    lifeline.close()

        with contextlib.ExitStack() as stack:
            for number in heeded:
                stack.callback(signal.signal, number, signal.signal(number, stop))
            return (yield)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.is_interrupted |= isinstance(excinfo.value, KeyboardInterrupt)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            place = node.gateway.spec.ssh.split()[-1] if node.gateway.spec.ssh else "this machine"
            self.troubles.append(Unavailable(f"a job on {place} was lost: {str(error).strip().splitlines()[-1]}"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        _forget_reports(self._config)
        if news := getattr(report, "graphcert", None):
            self.backend, seen, notes = _decoded(news, tuple[BackendRecord, Report, list[str]])
            self._warnings += notes
            with exiting_on_setup_error():
                self._on_report(self.backend, seen)
        elif isinstance(report.longrepr, tuple) and not self.is_interrupted:
            self.troubles.append(SetupError(report.longrepr[2].removeprefix("Skipped: ")))
        elif report.when == "call" and report.failed:
            self.troubles.append(Unavailable(f"a job hit a fault in graphcert: {report.longreprtext.splitlines()[-1]}"))
            if self.backend:
                self._on_report(self.backend, Report(errors=[without_paths(report.longreprtext)]))


def job(request: pytest.FixtureRequest) -> None:
    """Hunt until the time is up. A job that cannot go on so long is skipped, with the reason."""
    given, main = request.config.workerinput, threading.get_ident()  # type: ignore[attr-defined]
    content, number, lifeline = given["graphcert_hunt"]
    brief = _decoded(content, Brief)
    gc.set_threshold(100_000)  # as in the command

    def send(backend: BackendRecord, report: Report) -> None:
        news = _encoded((backend, report, certification.take_notes()))
        with _blocked(signal.SIGTERM):  # half a report would be unreadable
            send_news(request.node, news)
        _forget_reports(request.config)
        if lifeline.isclosed():  # Python drops an interrupt that lands in a finaliser
            interrupt()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    try:
        with contextlib.ExitStack() as stack:
            signal.signal(signal.SIGTERM, interrupt)
            lifeline.setcallback(lambda _: signal.pthread_kill(main, signal.SIGTERM), endmarker=None)
            if mismatch := brief.run.mismatch():
                raise SetupError(mismatch)
            certification = Certification(brief.run.settings, Registry(), brief.run.waivers)
            stack.callback(certification.stop_backends)
            models = list(brief.options.models)
            for at, model in enumerate(brief.models):
                models[at] = Path(stack.enter_context(tempfile.TemporaryDirectory()), models[at].name)
                models[at].mkdir(exist_ok=True)
                (models[at] / MODEL_FILE).write_bytes(model)
            options = replace(brief.options, models=models)
            hunter = stack.enter_context(hunter_for(certification, brief.label, options, number, given["workercount"]))
            hunter.run(send)
    except SetupError as error:
        pytest.skip(printable(str(error)))
    except KeyboardInterrupt:
        pytest.skip("a job of the hunt was stopped")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


@contextlib.contextmanager
def _blocked(number: signal.Signals) -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _forget_reports(config: pytest.Config) -> None:
    """Empty pytest's list of all reports, which in a hunt of days would fill the memory."""
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.stats.clear()


def _encoded(value: object) -> str:
    """Encode with Python's own JSON, which keeps an infinite error, and text that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value, enc_hook=os.fspath))


def _decoded(content: str, type_: type[T]) -> T:
    return msgspec.convert(json.loads(content), type_, dec_hook=lambda kind, x: x if kind is object else kind(x))
