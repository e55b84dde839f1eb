"""The pages of docs/reference, which are made from the code. Run this file to bring them up to date.

A docstring is printed as Markdown. A field is described by the comment at the end of its line, or on the lines above.
"""

import ast
import inspect
import re
from dataclasses import is_dataclass
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby, takewhile
from pathlib import Path
from pkgutil import iter_modules, resolve_name

import click

import graphcert
import graphcert_backends
import graphcert_conformance
from graphcert import strategies, testing
from graphcert.cli import cli
from graphcert.interface import hooks
from graphcert.results.records import rule_id
from graphcert.suite.catalog import load_requirements
from operator_tables import coverage
from pages import ROOT

FOLDER = ROOT / "docs/reference"
RENEW = "python harness/tests/support/reference_pages.py"
_LISTED = 7  # parameters of a rule, beyond which they are only counted
# The modules whose docstrings have the details of a command.
_DETAILS = {
    "check": "models.testdata models.repairs models.input_files models.inputs models.lengths models.ranges "
    "models.decoders modelcheck.dumps modelcheck.references models.trainable models.limits",
    "report": "reports",
    "verify": "results.verifying",
    "diff": "results.changes",
    "merge": "results.merging",
}
# Of these classes, only the named members are public.
_PUBLIC = {
    "Evidence": ("elements", "decided", "exact", "checked"),
    "Failure": ("cause", "summary"),
    "GraphCase": ("model", "inputs", "later"),
    "Numerics": tuple(graphcert.Numerics.__dataclass_fields__),
}


def _table(heading, rows):
    lines = [heading, ["---"] * len(heading), *([str(cell).replace("|", r"\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _doc(name):
    return inspect.getdoc(resolve_name(name))


def _fields(record):
    lines, rows = inspect.getsource(record).splitlines(), []
    for node in ast.parse("\n".join(lines)).body[0].body:
        if isinstance(node, ast.AnnAssign) and node.target.id != "_":
            above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: node.lineno - 1]))
            words = " ".join(line.partition("# ")[2] for line in [*reversed([*above]), lines[node.lineno - 1]]).strip()
            rows.append((f"`{node.target.id}`", f"`{ast.unparse(node.annotation)}`", words[:1].upper() + words[1:]))
    return _table(("Field", "Type", "Meaning"), rows)


def _call(name, function):
    parameters = inspect.signature(function).parameters.values()
    public = (each for each in parameters if each.name != "self" and each.name in _PUBLIC.get(name, [each.name]))
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in public])
    return f"`{name}{signature}`".replace("<factory>", "...")


def _described(name, thing):
    yield f"### {name}"
    if inspect.isfunction(thing) or is_dataclass(thing) or name in _PUBLIC:
        yield _call(name, thing)
    yield inspect.getdoc(thing)
    if inspect.isclass(thing):
        if issubclass(thing, Enum):
            yield ", ".join(f"`{each}`" for each in thing)
        elif name in ("Numerics", "Program", "Backend"):
            yield _fields(thing)
        for key, value in vars(thing).items():
            member = getattr(thing, key) if isinstance(value, classmethod | staticmethod) else value
            is_method = inspect.isroutine(member)
            is_public = not key.startswith("_") and key in _PUBLIC.get(name, [key])
            if is_public and (is_method or isinstance(member, property)) and member.__doc__:
                yield f"- {_call(key, member) if is_method else f'`{key}`'}: {' '.join(member.__doc__.split())}"


def api():
    yield "# Python API"
    for module in (graphcert, testing, strategies):
        yield f"## {module.__name__}"
        for name in module.__all__:
            if name != "hookimpl":
                yield from _described(name, getattr(module, name))
    yield "## Hooks\n\nA plugin marks each with `graphcert.hookimpl`."
    for name, hook in vars(hooks).items():
        if re.match("graphcert_(?!private)", name):
            yield from _described(name, hook)


def _option(option):
    choices = "|".join(getattr(option.type, "choices", ()))
    usage = f"{', '.join([*option.opts, *option.secondary_opts])} {option.metavar or choices}".strip()
    default = f" [default: {option.default}]" if option.show_default else " [required]" if option.required else ""
    return f"`{usage}`", option.help + default


def commands():
    yield "# Commands"
    for name, command in cli.commands.items():
        arguments = [each.name.upper() for each in command.params if isinstance(each, click.Argument)]
        yield f"## {name}\n\n`{' '.join(['graphcert', name, *arguments])}`\n\n{command.help}"
        yield _table(("Option", "Meaning"), (_option(x) for x in command.params if isinstance(x, click.Option)))
        for module in _DETAILS.get(name, "").split():
            summary, _, details = _doc(f"graphcert.{module}").partition("\n\n")
            yield f"### {summary.rstrip('.')}\n\n{details}" if name == "check" else details


def formats():
    def records(module, *names):
        for name in names:
            record = resolve_name(f"graphcert.{module}:{name}")
            yield from (f"### {name}", inspect.getdoc(record), _fields(record))

    yield "# File formats\n\nFiles of an earlier `format` always open, and a later release may add keys."
    yield "## results.json"
    yield from records(
        "results.records", "Results", "BackendRecord", "Result", "Occurrence", "UsedWaiver", "LapsedWaiver", "Claimed"
    )
    yield from ("## A finding", _doc("graphcert.findings.writing"))
    yield from ("## A waiver", _doc("graphcert.results.waivers:Waiver"))
    yield from ("### Limits", _doc("graphcert.results.waivers:Limits"))
    yield from ("### Drafts", _doc("graphcert.results.waiver_drafts"))
    yield from ("## The certificate", _doc("graphcert.results.certificate"))
    yield from ("### The scope of a declared claim", _doc("graphcert.results.scope"))
    yield from ("## An export's manifest.json", *records("offline.manifest", "Manifest", "Entry"))
    yield from ("## Private values", _doc("graphcert.interface.publishing"))


def backends():
    """Each adapter is parsed and not imported, since its compiler may not be installed."""
    yield "# Options of the built-in backends"
    for backend in graphcert_backends.graphcert_backends():
        module, _, name = backend.factory.partition(":")
        source = ast.parse(Path(find_spec(module).origin).read_text())
        (adapter,) = (node for node in source.body if getattr(node, "name", "") == name)
        yield from (f"## {backend.name}", backend.summary)
        for method in adapter.body:
            if getattr(method, "name", "") == "__init__":
                options = re.sub(r"^self,? ?|,? ?dump_folder[^,]*|: \w+", "", ast.unparse(method.args))
                yield f"`{options}`" if options else ""
        yield ast.get_docstring(adapter)
    yield from ("## Names of devices", _doc("graphcert_backends._devices"))


def _rule(rule):
    names = list(dict.fromkeys(rule_id(each.id) for each in rule))
    parameters = [each.id.partition("[")[2].removesuffix("]") for each in rule]
    name = f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
    listed = ", ".join(parameters) if len(rule) <= _LISTED else f"{len(rule)}, such as {parameters[1]}"
    return name, rule[0].rule, listed, ", ".join(sorted(frozenset.intersection(*(each.needs for each in rule))))


def requirements():
    yield "# Requirements"
    yield "A rule that needs `sessions` is unsupported on the lowered route. Some parameters need further features."
    package = graphcert_conformance.__name__
    for module in (each.name for each in iter_modules(graphcert_conformance.__path__) if each.name.startswith("test_")):
        members = load_requirements([f"{package}.{module}"]).values()
        yield f"## {module.removeprefix('test_').replace('_', '-')}"
        yield inspect.getdoc(import_module(f"{package}.{module}"))
        rules = (_rule(list(rule)) for _, rule in groupby(members, lambda each: each.rule))
        yield _table(("Rule", "States", "Parameters", "Needs"), rules)


def claims():
    def row(claim):
        route, refusals = "native" if claim.native else "any", "count" if claim.is_strict else "do not count"
        return f"`{claim.name}@{claim.version}`", claim.summary, route, refusals

    listed = sorted(graphcert_conformance.graphcert_private_claims(), key=lambda each: (each.name, each.version))
    yield from ("# Claims", _table(("Claim", "Covers", "Route", "Refusals"), map(row, listed)))


def operators():
    yield "# Operators"
    yield from ("## Budgets", _doc("graphcert.tensors.budgets"))
    yield from ("## What ONNX leaves open", _doc("graphcert.ops.families.catalog").partition("\n\n")[2])
    names = ", ".join(each.name for each in graphcert_backends.graphcert_operators())
    yield from ("## com.microsoft", f"{names}.", _doc("graphcert_backends.microsoft"))
    yield from ("## Coverage", "\n".join(coverage()))


def faults():
    written = [each for each in graphcert_backends.graphcert_private_faults() if not each.kind]
    yield from ("# Planted faults", _doc("graphcert_backends.simulator.faults"))
    yield _table(("Written fault", "What is wrong"), ((f"`{each.name}`", each.summary) for each in written))
    uncaught = (each for each in graphcert_backends.graphcert_private_faults() if each.survives_because)
    rows = ((f"`{each.name}`", "yes" if each.is_equivalent else "no", each.survives_because) for each in uncaught)
    yield _table(("Mechanical fault that is not caught", "Equivalent", "Why"), rows)


GENERATED = {
    FOLDER / f"{page.__name__}.md": page
    for page in (api, backends, claims, commands, faults, formats, operators, requirements)
}


def current(path):
    return "\n\n".join([f"<!-- Generated from the code: {RENEW} -->", *filter(None, GENERATED[path]())]) + "\n"


if __name__ == "__main__":
    for path in GENERATED:
        path.write_text(current(path))
