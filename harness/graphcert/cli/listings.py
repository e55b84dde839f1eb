"""`graphcert backends`, `passes`, `requirements` and `claims`."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from graphcert.interface.registry import Registry
from graphcert.results.records import ExitStatus, rule_id
from graphcert.results.text import clipped, printable, warn


def list_backends(as_json: bool) -> int:
    registry = Registry()
    rows = [
        {
            "name": each.name,
            "kind": each.kind,
            "installed": all(find_spec(module.partition(".")[0]) for module in each.requires),
            "install": each.install,
            "summary": each.summary,
        }
        for each in sorted(registry.backends.values(), key=lambda each: each.name)
    ]
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        absent = {row["name"]: f" Not installed: {row['install']}" for row in rows if not row["installed"]}
        cells = ((row["name"], row["kind"], f"{row['summary']}{absent.get(row['name'], '')}") for row in rows)
        _print_table(("backend", "kind", ""), cells)
    return _warn(registry)


def list_requirements(only: Sequence[str], as_json: bool) -> int:
    from graphcert.suite.catalog import load_requirements, select

    registry = Registry()
    chosen = select(load_requirements(registry.suites).values(), only, "ci")
    if as_json:
        rows = [
            {
                "id": each.id,
                "family": each.family,
                "rule": each.rule,
                "needs": sorted(each.needs),
                "smoke": each.in_smoke,
            }
            for each in chosen
        ]
        print(json.dumps(rows, indent=1))
        return _warn(registry)
    console = Console(highlight=False)
    for name, members in groupby(chosen, lambda each: rule_id(each.id)):
        group = list(members)
        console.print(Text(printable(name), "bold"))
        console.print(Text(printable(f"  {group[0].rule}")))
        if parameters := " ".join(each.id.removeprefix(name) for each in group).strip():
            console.print(Text(printable(f"  {parameters}"), "dim"))
    return _warn(registry)


def list_passes(given: Mapping[str, Any], as_json: bool) -> int:
    from graphcert.driver.target import Target
    from graphcert.interface.spec import parse_spec
    from graphcert.suite.settings import load_settings

    registry, listed = Registry(), {}
    for spec in map(parse_spec, load_settings(given, Path.cwd()).backend):
        with closing(Target.start(spec, registry.backend(spec.name))) as backend:
            listed[backend.name] = backend.passes
    if as_json:
        print(json.dumps(listed, indent=1))
        return _warn(registry)
    for label, names in listed.items():
        heading = f"{label} can do without:" if names else f"{label} has no pass that can be disabled."
        print(printable("\n  ".join([heading, *names])))
    return _warn(registry)


def list_claims(as_json: bool) -> int:
    registry = Registry()
    if as_json:
        print(json.dumps([asdict(claim) for claim in registry.claims()], indent=1))
        return _warn(registry)
    rows = (
        (
            f"{claim.name}@{claim.version}",
            "as declared" if claim.follows_declaration else len(claim.requirements),
            "native" if claim.native else "any",
            claim.summary,
        )
        for claim in sorted(registry.claims(), key=lambda each: (each.name, each.version))
    )
    _print_table(("claim", "requirements", "route", ""), rows)
    return _warn(registry)


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(clipped(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def _warn(registry: Registry) -> int:
    warn(registry.broken.values())
    return ExitStatus.OK
