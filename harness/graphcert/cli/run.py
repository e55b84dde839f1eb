"""`graphcert run`: pytest on the suite, under the suite's own configuration."""

import contextlib
import io
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from hypothesis import configuration

from graphcert import plugin
from graphcert.cli.output import conclude, new_console, progress
from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.registry import Registry
from graphcert.interface.spec import HOST, split_options
from graphcert.isolation.remote import far_python, ssh_options
from graphcert.running.certification import Certification
from graphcert.running.pytest_hooks import PytestHooks
from graphcert.running.settings import load_settings

_ENVIRONMENT = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
# The paths are the same on every host, and hold nobody's configuration.
_OPTIONS = ("--config-file=/dev/null", "--rootdir=/dev", "--noconftest", "--assert=plain", "--import-mode=importlib")
_UNWANTED = ("cacheprovider", "faulthandler", "capture", "logging")
_HOST_OPTIONS = ("python", "workers", "ssh_config")


def run_suite(given: Mapping[str, Any]) -> int:
    settings, console = load_settings(given, Path.cwd()), new_console()
    certification = Certification(settings, Registry())
    workers = _workers(settings.jobs, settings.host)
    if workers and not all(spec.isolate for spec in certification.specs.values()):
        raise SetupError("isolate=false is for a debugger, which needs a run in one process")
    certification.choose(certification.catalog.values())
    try:
        # The backends of other hosts need not be installed here.
        certification.start(with_backends=bool(settings.jobs or not settings.host))
        if workers:
            certification.stop_backends()
        finished = set(certification.finished())
        pending = [(label, name) for label in certification.specs for name in certification.plan.ours]
        with progress(
            console, certification, Counter((a, b.partition(".")[0]) for a, b in pending if (a, b) not in finished)
        ):
            trouble = _run_pytest(certification, workers)
    finally:
        certification.finish(complete=False)  # unless pytest got as far as finishing it
    if trouble and not certification.finished():
        raise SetupError(trouble)
    certification.warnings += [trouble] * bool(trouble and trouble not in "\n".join(certification.warnings))
    return conclude(console, certification)


def _workers(jobs: int | None, hosts: Sequence[str]) -> list[str]:
    """xdist's options for them, if there are any but this process."""
    gateways = [f"{jobs}*popen"] if jobs and (jobs > 1 or hosts) else []
    for text in hosts:
        host, options = split_options(text, "host")
        if strays := options.keys() - set(_HOST_OPTIONS):
            raise SetupError(f"host {text!r}: {unknown('option', strays.pop(), _HOST_OPTIONS)}")
        count, python = options.get("workers", "1"), far_python(options.get("python"))
        if not re.fullmatch(HOST, host) or not re.fullmatch(r"[1-9]\d{0,2}", count):
            raise SetupError(f"write a host as lab or user@lab:python=PATH,workers=N, not {text!r}")
        words = [*ssh_options(options.get("ssh_config")), host]
        if any(re.search(r"\s|//", word) for word in words) or "//" in python:
            raise SetupError(f"host {text!r}: xdist takes no // in a path, and no space in that of ssh_config")
        variables = "".join(f"//env:{name}={value}" for name, value in _ENVIRONMENT.items())
        gateways.append(f"{count}*ssh={' '.join(words)}//python={python}//chdir=.{variables}")
    return ["-p", "xdist.plugin", "--dist=worksteal", *(f"--tx={each}" for each in gateways)] if gateways else []


def _run_pytest(certification: Certification, workers: Sequence[str]) -> str:
    """Why the run could not go on, if it could not."""
    troubles: list[str] = []

    class Command:
        def pytest_configure(self, config: pytest.Config) -> None:
            self.hooks = PytestHooks(certification, config)
            config.pluginmanager.register(self.hooks, plugin.HOOKS_NAME)

        def pytest_internalerror(self, excrepr: object) -> bool:
            troubles.append(f"pytest {'or a host ' * bool(workers)}failed: {str(excrepr).strip().splitlines()[-1]}")
            return True

        def pytest_collectreport(self, report: pytest.CollectReport) -> None:
            troubles.extend([f"the suite cannot be collected: {report.longreprtext[-300:]}"] * report.failed)

        def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
            if isinstance(excinfo.value, pytest.exit.Exception):
                troubles.append(excinfo.value.msg.removeprefix("graphcert: "))

        def pytest_unconfigure(self) -> None:
            troubles.extend(self.hooks.lost.values())

    arguments = [*_OPTIONS, *(f"-pno:{name}" for name in _UNWANTED), "-p", plugin.__name__, "--graphcert-alone"]
    # xdist needs pytest's own output, so there it is thrown away.
    muted = contextlib.redirect_stdout(io.StringIO()) if workers else contextlib.nullcontext()
    with tempfile.TemporaryDirectory(prefix="graphcert-") as scratch, _environment(scratch), muted:
        configuration.set_hypothesis_home_dir(scratch)
        suites = ["--pyargs", *certification.registry.suites]
        pytest.main([*arguments, *(workers or ["-pno:terminal"]), *["--tb=no"] * bool(workers), *suites], [Command()])
    sys.stdout.flush()
    return next(iter(troubles), "")


@contextlib.contextmanager
def _environment(scratch: str) -> Iterator[None]:
    """No variable may add options or plugins to the run."""
    wanted = _ENVIRONMENT | {"HYPOTHESIS_STORAGE_DIRECTORY": scratch}
    before = {name: os.environ.get(name) for name in wanted}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
