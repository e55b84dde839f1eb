"""`graphcert faults`: which requirements catch each planted fault."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from rich.text import Text

from graphcert.cli.output import new_console
from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.registry import Registry
from graphcert.results.records import ExitStatus, rule_id
from graphcert.results.text import clipped, listed
from graphcert.suite.catalog import load_requirements
from graphcert.suite.planted import FaultResult, FaultTester
from graphcert.suite.settings import load_settings


def try_faults(
    names: Sequence[str], effort: str, seed: int, mechanical: bool, options: str, only_list: bool, as_json: bool
) -> int:
    registry, console = Registry(), new_console()
    settings = load_settings({"effort": effort, "seed": seed}, Path.cwd())
    planted = {fault.name: fault for fault in registry.faults()}
    if strays := [name for name in names if name not in planted]:
        raise SetupError(unknown("fault", strays[0], planted, "`graphcert faults --list` names them"))
    faults = [planted[name] for name in names] or [each for each in planted.values() if bool(each.kind) == mechanical]
    faults = [replace(fault, spec=f"{fault.spec},{options}") for fault in faults] if options else faults
    width = max((len(fault.name) for fault in faults), default=0)
    if only_list:
        lines = (f"{fault.name:{width}}  {clipped(fault.summary)}" for fault in faults)
        print(json.dumps([asdict(fault) for fault in faults], indent=1) if as_json else "\n".join(lines))
        return ExitStatus.OK

    requirements = list(load_requirements(registry.suites).values())
    tester, tried = FaultTester(registry, requirements, settings.effort, settings.seed), []
    for fault in faults:
        tried.append(tester.test(fault))
        if not as_json:
            console.print(Text(f"{fault.name:{width}}  ") + _cell(tried[-1]), soft_wrap=True)
    rules = dict.fromkeys(rule_id(requirement.id) for requirement in requirements)
    failed = {rule_id(result.id) for each in tried for result in each.failures}
    untested = [] if names or mechanical or options else [rule for rule in rules if rule not in failed]
    if as_json:
        caught_by = {each.fault.name: {result.id: result.cause for result in each.failures} for each in tried}
        survived = [each.fault.name for each in tried if not each.failures]
        print(json.dumps({"caught_by": caught_by, "survived": survived, "never_failed": untested}, indent=1))
    else:
        print(*("", *_totals(tried)), sep="\n")
        print(f"{len(failed)} of {len(rules)} rules were failed by some fault.")
        print(*(f"No fault fails {rule}.\n" for rule in untested), sep="", end="")
    if any(each.errors for each in tried):
        return ExitStatus.INCONCLUSIVE
    return ExitStatus.OK if all(each.is_expected for each in tried) and not untested else ExitStatus.FAILED


def _cell(tried: FaultResult) -> Text:
    why = tried.fault.survives_because
    if tried.errors:
        return Text(clipped(f"ERROR in {tried.errors[0].id}: {tried.errors[0].message}"), "bold red")
    if not tried.failures:
        heading = "equivalent" if tried.fault.is_equivalent else "survived"
        return Text(f"{heading}: {why}", "yellow") if why else Text("SURVIVED", "bold red")
    caught = listed([f"{result.id} ({result.cause} in case {result.cases})" for result in tried.failures])
    return Text(f"CAUGHT by {caught}, although {why}", "bold red") if why else Text(caught)


def _totals(tried: Sequence[FaultResult]) -> Iterator[str]:
    for kind in dict.fromkeys(each.fault.kind for each in tried if each.fault.kind):
        group = [each for each in tried if each.fault.kind == kind]
        equivalent, threw = sum(each.fault.is_equivalent for each in group), sum(each.only_threw for each in group)
        caught = sum(bool(each.failures) for each in group)
        yield f"{kind}: {len(group)} planted, {equivalent} equivalent, {caught} caught ({threw} by an exception)"
    faults = [each for each in tried if not each.fault.is_equivalent]
    yield f"{sum(bool(each.failures) for each in faults)} of {len(faults)} faults were caught."
