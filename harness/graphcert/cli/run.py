"""`graphcert run`: pytest on the suite, under the suite's own configuration."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest
from hypothesis import configuration

from graphcert import plugin
from graphcert.cli.output import conclude, new_console, progress
from graphcert.interface.registry import Registry
from graphcert.running.catalog import load_requirements, select
from graphcert.running.certification import Certification
from graphcert.running.pytest_hooks import PytestHooks
from graphcert.running.settings import load_settings

_ENVIRONMENT = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def run_suite(given: Mapping[str, Any]) -> int:
    settings, registry = load_settings(given, Path.cwd()), Registry()
    certification = Certification(settings, registry)
    chosen = select(load_requirements(registry.suites).values(), settings.only, settings.effort)
    console = new_console()
    try:
        certification.start()
        with progress(console, certification, [requirement.family for requirement in chosen]):
            _run_pytest(certification, len(chosen) * len(certification.specs))
    finally:
        certification.finish(complete=False)  # unless pytest got as far as finishing it
    return conclude(console, certification)


def _run_pytest(certification: Certification, expected: int) -> None:
    class Command:
        def pytest_configure(self, config: pytest.Config) -> None:
            config.pluginmanager.register(PytestHooks(certification, config, expected), plugin.HOOKS_NAME)

        def pytest_itemcollected(self, item: pytest.Item) -> None:
            if "graphcert_requirement" not in getattr(item, "fixturenames", ()):
                item.add_marker(pytest.mark.skip("only requirements have verdicts"))

        def pytest_internalerror(self, excrepr: object) -> bool:
            certification.warnings.append(f"pytest failed: {str(excrepr).strip().splitlines()[-1]}")
            return True

    with tempfile.TemporaryDirectory(prefix="graphcert-") as scratch, _environment():
        configuration.set_hypothesis_home_dir(Path(scratch, "hypothesis"))
        ini = Path(scratch, "pytest.ini")
        ini.write_text("[pytest]\n")
        unwanted = [f"-pno:{name}" for name in ("terminal", "cacheprovider", "faulthandler", "capture", "logging")]
        options = ["-c", str(ini), "--rootdir", scratch, "--noconftest", "--assert=plain", "--import-mode=importlib"]
        pytest.main([*options, *unwanted, "--pyargs", *certification.registry.suites], [plugin, Command()])


@contextlib.contextmanager
def _environment() -> Iterator[None]:
    """No variable may add options or plugins to the run."""
    before = {name: os.environ.get(name) for name in _ENVIRONMENT}
    os.environ.update(_ENVIRONMENT)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
