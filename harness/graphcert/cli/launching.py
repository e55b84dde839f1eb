"""Starting pytest on the suite or a hunt, under our own configuration, here and on other hosts."""

import contextlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from unittest.mock import patch

import pytest
from hypothesis import configuration

from graphcert import plugin
from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.spec import HOST, split_options
from graphcert.isolation.remote import far_python, ssh_options
from graphcert.plugin.hooks import PytestHooks
from graphcert.suite.certification import Certification, Listener

# No variable may add options or plugins to the run.
_ENVIRONMENT = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
# The paths are the same on every host, and hold nobody's configuration.
_OPTIONS = ("--config-file=/dev/null", "--rootdir=/dev", "--noconftest", "--assert=plain", "--import-mode=importlib")
_UNWANTED = ("cacheprovider", "faulthandler", "capture", "logging", "unraisableexception")
_HOST_OPTIONS = ("python", "workers", "ssh_config")


def worker_options(jobs: int | None, hosts: Sequence[str]) -> list[str]:
    """Return xdist's options for these jobs and hosts, or none if this process is the only worker."""
    gateways = [f"{jobs}*popen"] if jobs and (jobs > 1 or hosts) else []
    for text in hosts:
        host, options = split_options(text, "host")
        if strays := [key for key in options if key not in _HOST_OPTIONS]:
            raise SetupError(f"host {text!r}: {unknown('option', strays[0], _HOST_OPTIONS)}")
        count, python = options.get("workers", "1"), far_python(options.get("python"))
        if not re.fullmatch(HOST, host) or not re.fullmatch(r"[1-9]\d{0,2}", count):
            raise SetupError(f"write a host as lab or user@lab:python=PATH,workers=N, not {text!r}")
        words = [*ssh_options(options.get("ssh_config")), host]
        if any(re.search(r"\s|//", word) for word in words) or "//" in python:
            raise SetupError(f"host {text!r}: xdist takes no // in a path, and no space in that of ssh_config")
        variables = "".join(f"//env:{name}={value}" for name, value in _ENVIRONMENT.items())
        gateways.append(f"{count}*ssh={' '.join(words)}//python={python}//chdir=.{variables}")
    return ["-p", "xdist.plugin", "--dist=worksteal", *(f"--tx={each}" for each in gateways)] if gateways else []


def run_pytest(certification: Certification, workers: Sequence[str], listener: Listener) -> str:
    """Run the suite under pytest. Return why the run could not go on, or an empty string if it could."""
    lost: list[str] = []

    class Suite:
        def pytest_configure(self, config: pytest.Config) -> None:
            self.hooks = PytestHooks(certification, config, listener=listener)
            config.pluginmanager.register(self.hooks, plugin.HOOKS_NAME)

        def pytest_unconfigure(self) -> None:
            lost.extend(self.hooks.lost.values())

    arguments = [
        "-p",
        plugin.__name__,
        "--graphcert-private-alone",
        *["--exitfirst"] * certification.settings.exitfirst,
    ]
    return launch(Suite(), workers, [*arguments, "--pyargs", *certification.registry.suites]) or next(iter(lost), "")


def launch(hooks: object, workers: Sequence[str], arguments: Sequence[str]) -> str:
    """Run pytest with these hooks and nobody's configuration. Return why it could not go on, or an empty string."""
    troubles: list[str] = []

    class Command:
        def pytest_internalerror(self, excrepr: object) -> bool:
            troubles.append(f"pytest {'or a host ' if workers else ''}failed: {str(excrepr).strip().splitlines()[-1]}")
            return True

        def pytest_collectreport(self, report: pytest.CollectReport) -> None:
            if report.failed:
                troubles.append(f"the suite cannot be collected: {report.longreprtext[-300:]}")

        def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
            if isinstance(excinfo.value, pytest.exit.Exception):
                troubles.append(excinfo.value.msg.removeprefix("graphcert: "))

    options = [*_OPTIONS, *(f"-pno:{name}" for name in _UNWANTED)]
    # xdist needs pytest's own output, so there it is thrown away.
    muted = contextlib.redirect_stdout(io.StringIO()) if workers else contextlib.nullcontext()
    with tempfile.TemporaryDirectory(prefix="graphcert-") as scratch, patch.dict(os.environ, _ENVIRONMENT), muted:
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = scratch
        configuration.set_hypothesis_home_dir(scratch)
        options += [*workers, "--tb=no"] if workers else ["-pno:terminal"]
        pytest.main([*options, *arguments], [hooks, Command()])
    sys.stdout.flush()
    return next(iter(troubles), "")
