"""`graphcert probe`."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.text import Text

from graphcert.cli.output import new_console
from graphcert.findings.hints import as_arguments
from graphcert.interface.errors import SetupError
from graphcert.interface.numerics import Numerics
from graphcert.interface.registry import Registry
from graphcert.probe.profile import profile_text
from graphcert.probe.survey import Agreement, Measured, Survey
from graphcert.results.files import write_whole
from graphcert.results.records import ExitStatus
from graphcert.results.text import clipped, listed
from graphcert.suite.certification import Certification
from graphcert.suite.settings import Settings, load_settings

_STYLES = {
    Agreement.AGREES: "green",
    Agreement.NOT_KEPT: "bold red",
    Agreement.LOOSER: "cyan",
    Agreement.UNKNOWN: "yellow",
}


def probe_backends(given: Mapping[str, Any], as_json: bool, out: Path | None) -> int:
    certification = Certification(Settings(load_settings(given, Path.cwd()).backend), Registry())
    if out and (out.exists() or len(certification.specs) > 1):
        raise SetupError(f"{out} exists; choose another file" if out.exists() else "--write takes one backend")
    with contextlib.ExitStack() as stack:
        stack.callback(certification.stop_backends)
        backends = {label: certification.target(label).for_large_cases() for label in certification.specs}
        surveys = {label: Survey(backend).all() for label, backend in backends.items()}
        if out:
            (label,) = backends
            write_whole(out, profile_text(backends[label], surveys[label]).encode())
    if as_json:
        records = [
            {"backend": label, "declaration": _declaration(fields), "fields": list(map(asdict, fields))}
            for label, fields in surveys.items()
        ]
        print(json.dumps(records, indent=1))
    else:
        console = new_console()
        for line in (line for label, fields in surveys.items() for line in _lines(label, fields)):
            console.print(line, soft_wrap=True)
        if out:
            console.print(Text(clipped(f"Wrote {out}. Use it with profile={out} in the SPEC.")), soft_wrap=True)
    measured = [each for fields in surveys.values() for each in fields]
    if any((each.agreement is Agreement.NOT_KEPT and not out) or each.undeclarable for each in measured):
        return ExitStatus.FAILED
    is_blind = any(all(each.agreement is Agreement.UNKNOWN for each in fields) for fields in surveys.values())
    return ExitStatus.INCONCLUSIVE if is_blind else ExitStatus.OK


def _declaration(fields: list[Measured]) -> str:
    changes = {each.name: each.value for each in fields if each.value != getattr(Numerics(), each.name)}
    return f"graphcert.Numerics({as_arguments(changes)})"


def _lines(label: str, fields: list[Measured]) -> Iterator[Text]:
    yield Text(f"{clipped(label)}\n  {'':23}{'declared':14}measured", "bold")
    for each in fields:
        declared, measured = (str(len(x) if isinstance(x, dict) else x) for x in (each.declared, each.value))
        measured = "" if each.agreement is Agreement.UNKNOWN else measured
        line = Text(f"  {each.name:23}{declared:14}{measured:14}").append(each.agreement, _STYLES[each.agreement])
        if each.agreement is Agreement.NOT_KEPT:
            line.append(f": see {listed(each.seen_in)}")
        elif each.agreement is Agreement.UNKNOWN and each.gaps:
            line.append(": " + clipped(" ".join(next(iter(each.gaps.items()))), 120))
        yield line
    yield from (
        Text(f"No declaration allows this: {text}.", "bold red") for each in fields for text in each.undeclarable
    )
    if gaps := list(dict.fromkeys(what for each in fields for what in each.gaps)):
        yield Text(f"Left out, since they did not run: {listed(gaps, 6)}. --json has the reasons.", "dim")
    yield Text(f"\nFor the adapter's Description:\n  numerics={_declaration(fields)}\n")
