"""Writing a first waiver file from the failures of a run.

Each draft is for this version and later ones, and for the backend's label if it was given one or shares its name with
another of the run.

A draft adds a tenth to the largest error, and rounds that up to 1, 1.5, 2, 3, 5 or 7 times a power of ten. An error
over 4 depends only on the data, so it is doubled and rounded up to a power of ten. An `unstable` error, and one in the
statistics of random draws, is doubled first. Any other that varies between runs, as in a race, gets no `max_error`, and
only its severity bounds it.
"""

import errno
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from graphcert.interface.errors import SetupError
from graphcert.interface.spec import split_options
from graphcert.results.files import write_whole
from graphcert.results.records import PLACEHOLDER, BackendRecord, Occurrence, Results
from graphcert.results.text import clipped
from graphcert.results.waiver_file import FORMAT
from graphcert.results.waivers import Limits, release_of

_MARGIN, _STEPS = 1.1, (1, 1.5, 2, 3, 5, 7, 10)
_LEAST_LIMIT = 1e-7  # which takes in any underflow
_WILD = 4  # an error beyond this depends on the data alone, so its limit is the next power of ten


def limit_for(error: float) -> float:
    """Round an error up to the limit that a draft sets on it."""
    wanted = max(error * (2 if error > _WILD else _MARGIN), _LEAST_LIMIT)
    if wanted > 1e308:
        return sys.float_info.max
    exponent = math.floor(math.log10(wanted))
    limits = (float(f"{step}e{exponent}") for step in ((10,) if error > _WILD else _STEPS))
    return next(limit for limit in limits if limit >= wanted)


def limit_on(found: Occurrence) -> float:
    """Give a draft's limit on one error, with more room if that varies between runs."""
    return limit_for((found.error or 0) * (2 if found.varies else 1))


def limits_for(found: Sequence[Occurrence]) -> Limits:
    """Give the narrowest limits, in round numbers, that take in these failures."""
    errors: dict[str, float] = {}
    for each in (each for each in found if each.error is not None):
        errors[each.severity] = max(limit_on(each), errors.get(each.severity, 0))
    most: float | dict[str, float] = errors if len(errors) > 1 else max(errors.values(), default=0)
    return Limits(
        max_error=most if errors and not any(each.varies and each.severity for each in found) else None,
        types=sorted({name for each in found for name in each.types}),
        attributes=sorted({name for each in found for name in each.attributes}),
        passes=found[0].passes or None,
    )


def merged(occurrences: Iterable[Occurrence]) -> list[Occurrence]:
    """Join the occurrences that differ only in their errors, types and attributes."""
    groups: dict[object, list[Occurrence]] = {}
    for each in occurrences:
        groups.setdefault((each.signature, *(each.passes or ()), each.is_waived), []).append(each)
    return [
        replace(
            max(group, key=lambda each: each.error or 0),
            varies=any(each.varies for each in group),
            types=sorted({name for each in group for name in each.types}),
            attributes=sorted({name for each in group for name in each.attributes}),
        )
        for group in groups.values()
    ]


def require_new(path: Path) -> None:
    if path.exists() or not path.parent.is_dir():
        why = "it exists, and its reasons would be lost" if path.exists() else f"there is no {path.parent}"
        raise SetupError(f"cannot write waivers to {path}: {why}")


def write_waivers(path: Path, results: Results) -> None:
    """Write a waiver for each failure of the run, and for each kind of refusal that stands in a claim's way."""
    heading = "# Replace each reason with what is wrong, and delete the waivers of what you mean to fix."
    if path.exists():
        raise FileExistsError(errno.EEXIST, "it has been made since the run began", str(path))
    write_whole(path, "\n\n".join([f"{heading}\nformat = {FORMAT}", *_entries(results)]).encode() + b"\n")


def _entries(results: Results) -> Iterator[str]:
    for run in results.runs:
        scope = f"backend = {_quoted(_name(run, results.runs))}\nversions = {_quoted(_from_now_on(run.version))}"
        for result in (result for result in run.results if not result.is_provisional):
            # Each bug gets limits of its own.
            bugs: dict[object, list[Occurrence]] = {}
            for each in (each for each in result.occurrences if not each.is_waived):
                subject = each.signature.replace(f" ({each.severity})", "", 1)
                bugs.setdefault((subject, not each.severity, *(each.passes or ())), []).append(each)
            for found in bugs.values():
                signatures = list(dict.fromkeys(each.signature for each in found))
                message = signatures[0] if result.holds_users_model else result.message  # which names its tensors
                yield _entry(scope, [result.id], signatures, message, limits_for(found))
        strict = {member for claim in run.claims if claim.is_strict for member in claim.requirements}
        refusing: dict[str, list[str]] = {}
        for result in (result for result in run.results if result.id in strict):
            for signature in result.unwaived_refusals:
                refusing.setdefault(signature, []).append(result.id)
        yield from (_entry(scope, ids, [signature], "a refusal", Limits()) for signature, ids in refusing.items())


def _entry(scope: str, requirements: Sequence[str], signatures: Sequence[str], message: str, limits: Limits) -> str:
    lines = [
        "[[waiver]]",
        scope,
        f"requirement = {_one_or_list(requirements)}",
        f"signature = {_one_or_list(signatures)}",
        *(f"{key} = {_limit(value)}" for key, value in limits.stated().items()),
        f"reason = {_quoted(f'{PLACEHOLDER}: {clipped(message, 200)}')}",
    ]
    return "\n".join(lines)


def _limit(value: float | Mapping[str, float] | Sequence[str]) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key.replace(' ', '-')} = {size!r}" for key, size in value.items()) + " }"
    return f"[{', '.join(map(_quoted, value))}]" if isinstance(value, Sequence) else repr(value)


def _one_or_list(texts: Sequence[str]) -> str:
    return _quoted(texts[0]) if len(texts) == 1 else "[" + "".join(f"\n  {_quoted(each)}," for each in texts) + "\n]"


def _name(run: BackendRecord, runs: Sequence[BackendRecord]) -> str:
    """Choose the name by which a drafted waiver refers to a backend.

    A label that holds options ties a waiver to them, so it is used only if another backend has the same name.
    """
    name, options = split_options(run.spec, "backend")
    is_shared = sum(each.spec.partition(":")[0] == name for each in runs) > 1
    return name if name and "label" not in options and not is_shared else run.backend


def _from_now_on(version: str) -> str:
    """Return the range from this version on, as a bug outlives its version. Once fixed, it leaves a stale waiver."""
    release = release_of(version)
    return f">={release}" if release else "*"


def _quoted(text: str) -> str:
    """Quote text as a TOML string. TOML takes JSON's escapes, but neither surrogates nor a bare DEL."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace("\x7f", "\\u007f")
