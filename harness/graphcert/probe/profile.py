"""The profile that a probe writes: each declaration, under a comment with its evidence."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from graphcert.driver.target import Target
from graphcert.interface.numerics import Numerics
from graphcert.interface.profile import in_toml, read_profile
from graphcert.probe.compile_time import pack_size
from graphcert.probe.coverage import coverage
from graphcert.probe.survey import Agreement, Measured
from graphcert.results.text import clipped, listed

_WIDTH = 116


def profile_text(backend: Target, fields: Sequence[Measured]) -> str:
    """Write a profile for a backend from its measured numerics, and from trials of what it takes."""
    record = backend.record()
    parts = [_comment(f"{record.backend} {record.version} on {record.device}, as `graphcert probe` measured it")]
    parts += [_comment(f"No declaration allows this: {text}") for each in fields for text in each.undeclarable]
    # A default is written too where it takes the place of what the adapter declares.
    changed = [x for x in fields if {str(x.value), str(x.declared)} != {str(getattr(Numerics(), x.name))}]
    entries = [(x.name, x.value, _evidence(x)) for x in changed if x.name != "functions" and x.value is not None]
    entries += [*coverage(backend), *pack_size(backend)]
    # A SPEC takes one profile, so the new one must keep what the old one says and the probe does not.
    given = read_profile(backend.spec.profile) if backend.spec.profile else {}
    probed = {each.name for each in fields} | {key for key, _, _ in entries}
    entries += [(key, value, "Kept from the earlier profile") for key, value in given.items() if key not in probed]
    parts += [f"{_comment(why)}\n{_entry(key, value)}" for key, value, why in entries]
    for functions in (each for each in changed if each.name == "functions"):
        parts.append("\n".join(["[functions]", *_function_lines(functions)]))
    return "\n\n".join(parts) + "\n"


def _evidence(measured: Measured) -> str:
    if measured.agreement is Agreement.UNKNOWN:
        return "Not measured, and kept as the adapter declares it"
    return f"Seen in {listed(measured.evidence, 4)}"


def _function_lines(functions: Measured) -> Iterator[str]:
    for at, (op, error) in enumerate(functions.value.items()):
        yield from map(_comment, functions.evidence[at : at + 1])
        yield _entry(op, error)


def _comment(text: str) -> str:
    return textwrap.fill(clipped(text, 1000) + ".", _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _entry(key: str, value: Any) -> str:
    line = f"{key} = {in_toml(value)}"
    return (
        textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False) if isinstance(value, list) else line
    )
