"""Joining the results of shards and matrix jobs.

`merge` refuses, with status 2, parts that overlap, that do not verify, or that differ in seed, effort, suite, the
versions of graphcert, Hypothesis, NumPy and onnx, or in anything about one backend: what it declares, its options, and
the text of its adapter's file. Only `label`, `lease_wait`, `self_check`, `python`, `ssh` and `ssh_config` may differ.
`--resume` compares the same. A missing shard leaves the result incomplete. Otherwise its status is that of the whole
run, and claims are settled.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from graphcert.interface.errors import SetupError
from graphcert.interface.publishing import HOST_OPTIONS
from graphcert.interface.spec import split_options
from graphcert.results.records import BackendRecord, Results
from graphcert.results.text import listed

_NO_MATTER = ("label", "lease_wait", "self_check", "profile", *HOST_OPTIONS)  # options that change no verdict
_NOT_COMPARED = ("spec", "configuration", "device", "devices")  # as they stand in a backend's record


def merged(parts: Mapping[Path, Results]) -> Results:
    """Merge the results of several parts. What no part has run stays planned and missing.

    Raises `SetupError` if they overlap, or were not run alike.
    """
    for (one, first), (other, second) in combinations(parts.items(), 2):
        if objection := _objection(first, second):
            raise SetupError(f"{one} and {other} cannot be merged: {objection}")
    runs: dict[str, list[BackendRecord]] = {}
    for run in (run for part in parts.values() for run in part.runs):
        runs.setdefault(run.backend, []).append(run)
    first, everything = next(iter(parts.values())), parts.values()
    return replace(
        first,
        only=sorted({prefix for part in everything for prefix in part.only}) if all(p.only for p in everything) else [],
        skip=sorted({prefix for part in everything for prefix in part.skip}),
        inference_only=all(part.inference_only for part in everything),
        shard=None,
        complete=all(part.complete for part in everything),
        started=min(part.started for part in everything),
        versions=first.versions | {"python": ", ".join(sorted({p.versions.get("python", "") for p in everything}))},
        runs=list(map(_joined, runs.values())),
    )


def backend_difference(one: BackendRecord, other: BackendRecord) -> str | None:
    """Say why the results of the two cannot count as one backend's. Only the host and the device may differ."""
    ours, theirs = _identity(one), _identity(other)
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            return f"{one.backend} has {key} {ours.get(key)} in one and {theirs.get(key)} in the other"
    if one.configuration != other.configuration:
        return f"{one.backend} differs in the value of a private option, or in its adapter's file"
    return None


def joined_devices(parts: Iterable[BackendRecord]) -> str:
    """Name each device that has run a part, since a certificate must not speak for one alone."""
    names = list(dict.fromkeys(part.device for part in parts))
    return ", ".join(name for name in names if not any(name != x and f", {name}, " in f", {x}, " for x in names))


def _identity(run: BackendRecord) -> dict[str, object]:
    name, options = split_options(run.spec, "backend")
    described = {key: value for key, value in run.heading().items() if key not in _NOT_COMPARED}
    chosen = {f"the option {key}": text.replace(".../", "") for key, text in options.items() if key not in _NO_MATTER}
    return {"the name": name, **chosen, **described}


def _objection(first: Results, second: Results) -> str | None:
    if difference := first.difference(second):
        return difference
    for one, other in product(first.runs, second.runs):
        if one.backend != other.backend:
            continue
        if difference := backend_difference(one, other):
            return f"{difference}; tell them apart with label=NAME"
        if first.effort == "hunt" and first.shard and second.shard:  # whose results have the same ids
            if first.shard == second.shard:
                return f"they overlap on {one.backend}: both are shard {first.shard[0]} of {first.shard[1]}"
        elif first.effort == "hunt":
            return f"they overlap on {one.backend}: of hunts on one backend, only shards can be merged"
        elif shared := sorted({result.id for result in one.results} & {result.id for result in other.results}):
            return f"they overlap on {one.backend}: both have {listed(shared, 1)}"
        for ours, theirs in product(one.claims, other.claims):
            if ours.title == theirs.title and ours != theirs:
                return f"they define claim {ours.title} differently"
        is_same_suite = one.planned == other.planned
        if first.shard and second.shard and not (is_same_suite and first.shard[1] == second.shard[1]):
            return f"they are shards of different runs on {one.backend}, in the requirements or the number of shards"
    return None


def _joined(parts: list[BackendRecord]) -> BackendRecord:
    results = [result for part in parts for result in part.results]
    used = {waiver.source for result in results for waiver in result.all_waivers}
    lapsed = {waiver.source: waiver for part in parts for waiver in part.lapsed_waivers if waiver.source not in used}
    planned = dict.fromkeys(name for part in parts for name in part.planned)
    return replace(
        parts[0],
        device=joined_devices(parts),
        results=results,
        lapsed_waivers=list(lapsed.values()),
        claims=list({(claim.name, claim.version): claim for part in parts for claim in part.claims}.values()),
        planned=list(planned),
        skipped=list(dict.fromkeys(name for part in parts for name in part.skipped if name not in planned)),
    )
