"""The pytest plugin. Every pytest run loads this module, so it imports the rest only when a test needs a backend."""

import argparse
import gc
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import pytest

from graphcert.interface.errors import SetupError, require_posix

if TYPE_CHECKING:
    from graphcert.driver.fixture import FixtureBackend
    from graphcert.plugin.hooks import PytestHooks

HOOKS_NAME = "graphcert-hooks"
_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {
        "action": "append",
        "metavar": "SPEC",
        "help": "a backend to test, as NAME[:key=value,...]; repeatable",
    },
    "only": {"action": "append", "metavar": "PREFIX", "help": "only requirements whose id starts so; repeatable"},
    "skip": {"action": "append", "metavar": "PREFIX", "help": "no requirement whose id starts so; repeatable"},
    "inference_only": {"action": "store_true", "help": "skip all that trains or needs sessions"},
    "effort": {"metavar": "EFFORT", "help": "smoke (the default), ci or certify"},
    "seed": {"type": int, "metavar": "N", "help": "the seed of all generated cases (default: 0)"},
    "out": {"metavar": "DIR", "help": "where results and findings go (default: graphcert-results)"},
    "against": {"metavar": "SPEC", "help": "also measure the distance from this backend, in ULP"},
    "max_ulp": {"type": int, "metavar": "N", "help": "fail beyond this distance; 0 is bit for bit"},
    "waivers": {"action": "append", "metavar": "FILE", "help": "known failures, in TOML; repeatable"},
    "known_bugs": {"action": "store_true", "help": "also use the waivers that come with each backend"},
    "write_waivers": {"metavar": "FILE", "help": "write a waiver for each failure of this run"},
    "claim": {"action": "append", "metavar": "NAME|FILE", "help": "run this claim's requirements; repeatable"},
    "shard": {"metavar": "I/N", "help": "only this part of the requirements, counting from 1"},
    "resume": {"action": "store_true", "help": "keep what the run in the result folder has finished"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graphcert", "certifying ONNX compilers")
    for name, definition in _OPTIONS.items():
        group.addoption(f"--graphcert-{name.replace('_', '-')}", **definition)
    # Given by `graphcert run`.
    group.addoption("--graphcert-private-alone", action="store_true", help=argparse.SUPPRESS)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "graphcert(kind=..., needs=...): only on such backends, or with such features")


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.getoption("graphcert_private_alone"):
        gc.set_threshold(100_000)  # in xdist's workers, as in the command
    if "graphcert" in getattr(session.config, "workerinput", ()):
        activate(session.config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "graphcert_backend" in metafunc.fixturenames:
        labels = list(activate(metafunc.config).certification.specs)
        metafunc.parametrize("graphcert_backend", labels, indirect=True, scope="session")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("graphcert_private_alone"):  # only requirements have verdicts
        items[:] = [item for item in items if "_graphcert_requirement" in getattr(item, "fixturenames", ())]
    for item in items:
        if item.get_closest_marker("graphcert") and "graphcert_backend" not in getattr(item, "fixturenames", ()):
            raise pytest.UsageError(f"{item.nodeid} has the graphcert marker, so it must use graphcert_backend")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    """Activate the plugin if the run is plainly ours, so that it briefs its workers, which may be on other hosts."""
    if config.getoption("graphcert_backend") or "graphcert_conformance" in config.args:
        activate(config)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any, ids: list[str]) -> None:
    """Activate the plugin if a worker has collected our suite, since xdist's controller collects nothing itself."""
    if any("graphcert_conformance" in name for name in ids):
        activate(node.config)


def activate(config: pytest.Config) -> "PytestHooks":
    active: Any = config.pluginmanager.get_plugin(HOOKS_NAME)
    if active is not None:
        return cast("PytestHooks", active)
    try:
        require_posix()
    except SetupError as error:
        raise pytest.UsageError(f"graphcert: {error}") from None
    from graphcert.interface.registry import Registry
    from graphcert.plugin.hooks import PytestHooks, exiting_on_setup_error
    from graphcert.plugin.worker_input import WorkerInput
    from graphcert.suite.certification import Certification
    from graphcert.suite.settings import load_settings

    given = {name: config.getoption(f"graphcert_{name}") for name in _OPTIONS}
    conftests = [plugin for name, plugin in config.pluginmanager.list_name_plugin() if name.endswith("conftest.py")]
    sent = getattr(config, "workerinput", {}).get("graphcert")
    worker_input = WorkerInput.decoded(sent) if sent else None
    with exiting_on_setup_error():
        settings = worker_input.settings if worker_input else load_settings(given, config.invocation_params.dir)
        certification = Certification(settings, Registry(conftests), worker_input.waivers if worker_input else None)
    hooks = PytestHooks(certification, config, worker_input)
    config.pluginmanager.register(hooks, HOOKS_NAME)
    return hooks


@pytest.fixture(scope="session")
def graphcert_backend(request: pytest.FixtureRequest) -> "FixtureBackend":
    """Provide each backend that --graphcert-backend names, running in its worker."""
    return activate(request.config).fixture(request.param)


@pytest.fixture
def _graphcert_examine(request: pytest.FixtureRequest) -> Callable[..., None]:
    return partial(activate(request.config).examine, request.node)
