"""Results, arranged for the report's tables."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from graphcert.results.records import BackendRecord, Result, Results, Verdict
from graphcert.results.scope import PAIR
from graphcert.tensors.types import ALL_TYPES

_BINS = 10
_TIGHTEST = 8
_ABOUT_ONE_OPERATOR = re.compile(r"(?:op|large)\.([A-Z]\w*)\[|(?:opset\.node|domain\.operator)\[(.+)-")


@dataclass(frozen=True)
class Coverage:
    types: list[str]
    operators: dict[str, dict[str, Result]]


@dataclass(frozen=True)
class Usage:
    """How many passed requirements used each tenth of their bounds, and those that came closest to the edge."""

    bins: list[int]
    tightest: list[Result]


def totals(results: Iterable[Result]) -> dict[str, int]:
    counts = Counter(result.verdict for result in results)
    return {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}


def by_family(results: Results) -> dict[str, list[dict[str, int]]]:
    families = dict.fromkeys(result.family for result in results.all_results)
    return {name: [totals(r for r in run.results if r.family == name) for run in results.runs] for name in families}


def matrix(results: Results) -> dict[str, list[Result | None]]:
    """Map each requirement to its result on each backend. One that was skipped or has not run is there too."""
    columns = [{result.id: result for result in run.results} for run in results.runs]
    missing = (name for run in results.runs for name in (*run.missing(results.shard), *run.skipped))
    names = dict.fromkeys([*(name for column in columns for name in column), *missing])
    return {name: [column.get(name) for column in columns] for name in names}


def coverage(run: BackendRecord) -> Coverage | None:
    operators: dict[str, dict[str, Result]] = {}
    for result in run.results:
        if match := PAIR.fullmatch(result.id):
            operators.setdefault(match[1], {})[match[2]] = result
    types = [type_.name for type_ in ALL_TYPES if any(type_.name in row for row in operators.values())]
    return Coverage(types, operators) if operators else None


def by_operator(results: Results) -> dict[str, list[dict[str, int]]]:
    """Count the verdicts of the requirements that are about one operator alone, in any type, size or version."""
    found: dict[str, list[list[Result]]] = {}
    for column, run in enumerate(results.runs):
        for result in run.results:
            if match := _ABOUT_ONE_OPERATOR.match(result.id):
                found.setdefault(match[1] or match[2], [[] for _ in results.runs])[column].append(result)
    return {name: list(map(totals, found[name])) for name in sorted(found)}


def usage(run: BackendRecord) -> Usage | None:
    measured = [result for result in run.results if result.verdict == Verdict.PASS and result.bound_used is not None]
    shares = (result.bound_used or 0 for result in measured)
    counts = Counter(min(int(share * _BINS), _BINS - 1) for share in shares if 0 <= share <= 1)
    measured.sort(key=lambda result: -(result.bound_used or 0))
    return Usage([counts[index] for index in range(_BINS)], measured[:_TIGHTEST]) if counts else None
