"""`graphcert faults`: which requirements catch each planted fault."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.text import Text

from graphcert.cli.output import new_console
from graphcert.driver.target import Target
from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.hooks import PlantedFault
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec
from graphcert.results.records import ExitStatus, Result, Verdict, rule_id
from graphcert.results.text import clipped, listed
from graphcert.suite.catalog import load_requirements, select
from graphcert.suite.examination import Examination
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import load_settings


def try_faults(names: Sequence[str], effort: str, seed: int, only_list: bool, as_json: bool) -> int:
    registry, console = Registry(), new_console()
    settings = load_settings({"effort": effort, "seed": seed}, Path.cwd())
    planted = {fault.name: fault for fault in registry.faults()}
    if strays := [name for name in names if name not in planted]:
        raise SetupError(unknown("fault", strays[0], planted, "`graphcert faults --list` names them"))
    faults, width = [planted[name] for name in names or planted], max(map(len, planted), default=0)
    if only_list:
        lines = (f"{fault.name:{width}}  {clipped(fault.summary)}" for fault in faults)
        print(json.dumps([asdict(fault) for fault in faults], indent=1) if as_json else "\n".join(lines))
        return ExitStatus.OK

    requirements, caught = list(load_requirements(registry.suites).values()), dict[str, list[Result]]()
    for fault in faults:
        caught[fault.name] = list(_failures(fault, registry, requirements, settings.effort, settings.seed))
        if not as_json:
            console.print(Text(f"{fault.name:{width}}  ") + _cell(caught[fault.name]), soft_wrap=True)
    survivors = [name for name, results in caught.items() if not results]
    rules = dict.fromkeys(rule_id(requirement.id) for requirement in requirements)
    failed = {rule_id(result.id) for results in caught.values() for result in results}
    untested = [] if names else [rule for rule in rules if rule not in failed]
    if as_json:
        table: dict[str, Any] = {
            name: {result.id: result.cause for result in results} for name, results in caught.items()
        }
        print(json.dumps({"caught_by": table, "survived": survivors, "never_failed": untested}, indent=1))
    else:
        print(f"\n{len(faults) - len(survivors)} of {len(faults)} faults were caught.")
        print(f"{len(failed)} of {len(rules)} rules were failed by some fault.")
        print(*(f"No fault fails {rule}.\n" for rule in untested), sep="", end="")
    return ExitStatus.FAILED if survivors or untested else ExitStatus.OK


def _cell(results: Sequence[Result]) -> Text:
    caught = [f"{result.id} ({result.cause} in case {result.cases})" for result in results]
    return Text(listed(caught)) if caught else Text("SURVIVED", "bold red")


def _failures(
    fault: PlantedFault, registry: Registry, requirements: Sequence[Requirement], effort: str, seed: int
) -> Iterator[Result]:
    """The first failure in each rule that should notice; if there is none, the first in the rest of the family."""
    spec = parse_spec(fault.spec)
    with contextlib.closing(Target(spec, registry.backend(spec.name))) as backend:

        def first_failure(candidates: Sequence[Requirement]) -> Result | None:
            results = (Examination(each, backend, effort, seed, reduce=False).run().result for each in candidates)
            return next((result for result in results if result.verdict == Verdict.FAIL), None)

        expected = select(requirements, fault.breaks, effort)
        found = [first_failure(list(rule)) for _, rule in groupby(expected, lambda each: rule_id(each.id))]
        if not any(found):
            family = select(requirements, [fault.breaks[0].partition(".")[0] + "."], effort)
            found = [first_failure([each for each in family if each not in expected])]
    yield from filter(None, found)
