"""The requirements that plugins offer, and choosing among them."""

import importlib
import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType

from graphcert.interface.errors import SetupError, one_line, unknown
from graphcert.results.records import rule_id
from graphcert.suite.requirement import Requirement


def load_requirements(suites: Iterable[str]) -> dict[str, Requirement]:
    found: dict[str, Requirement] = {}
    for suite in suites:
        try:
            modules = list(_test_modules(suite))
        except Exception as error:
            raise SetupError(f"the requirements in {suite} cannot be loaded: {one_line(error)}") from error
        for test in (value for module in modules for name, value in vars(module).items() if name.startswith("test")):
            for requirement in getattr(test, "graphcert_requirements", ()):
                if found.setdefault(requirement.id, requirement) is not requirement:
                    raise SetupError(f"requirement {requirement.id} is defined twice, the second time in {suite}")
    return found


def _test_modules(suite: str) -> Iterator[ModuleType]:
    package = importlib.import_module(suite)
    if not hasattr(package, "__path__"):
        yield package
        return
    for module in pkgutil.walk_packages(package.__path__, f"{suite}."):
        if module.name.rpartition(".")[2].startswith("test_"):
            yield importlib.import_module(module.name)


def select(requirements: Iterable[Requirement], only: Sequence[str], effort: str) -> list[Requirement]:
    """Select the requirements with one of the prefixes. `smoke` takes its sample, or all if none is in that."""
    available = list(requirements)
    chosen: set[Requirement] = set()
    for prefix in only or ("",):
        matches = [requirement for requirement in available if requirement.id.startswith(prefix)]
        if prefix and not matches:
            families, rules = {each.family for each in available}, {rule_id(each.id) for each in available}
            known = (
                {each.id for each in available} if "[" in prefix else rules | families if "." in prefix else families
            )
            raise SetupError(unknown("requirement", prefix, known, "`graphcert requirements` lists them"))
        sample = [requirement for requirement in matches if requirement.in_smoke or effort != "smoke"]
        chosen.update(sample or matches)
    return [requirement for requirement in available if requirement in chosen]
