"""Checking that a result folder is whole, and is what its certificate describes.

`graphcert verify` checks that every requirement that was asked for has one result; that each verdict agrees with its
cause, counts, findings and waivers; that each built-in claim has the members of its installed definition; and that the
certificate follows from the files. `declared` grows with the suite, so another suite takes its list of requirements on
trust, and warns of that.

- Status 0: The folder is intact and complete, and its claims hold. One without claims may still record failures.
- Status 1: It is rejected, or a claim fails.
- Status 2: It cannot be read.
- Status 3: It is intact, but incomplete or a single shard.

A folder of an earlier format is verified by its own rules, with a note. In format 1 any waivers would do for a claim,
and in format 2 a placeholder for a reason.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from graphcert.interface.errors import SetupError
from graphcert.results.certificate import certificate_of
from graphcert.results.files import CERTIFICATE_FILE, FINDING_FILE, RESULTS_FILE, as_json, read_json
from graphcert.results.records import (
    FORMAT,
    LEAST_DECIDED,
    UNTESTED,
    BackendRecord,
    Claimed,
    Result,
    Results,
    Verdict,
    in_shard,
)


def flaws(results: Results, folder: Path, claims: Mapping[str, Claimed]) -> Iterator[str]:
    """Yield each flaw of a result folder. `claims` has each installed claim, by its title."""
    if results.complete and results.digest != results.case_digest():
        yield "the digest of the cases is not that of the results"
    for run in results.runs:
        yield from (f"{run.backend}: {flaw}" for flaw in _of_run(run, results, claims))
        for result in run.results:
            found = (*_of_result(result, results.started), *_of_findings(result, run, folder))
            yield from (f"{run.backend}: {result.id} {flaw}" for flaw in found)
    if (folder / CERTIFICATE_FILE).exists():
        stored = read_json(folder / CERTIFICATE_FILE, FORMAT, "certificate")
        yield from _of_certificate(stored, json.loads(as_json(certificate_of(results, folder))))
    elif results.complete:
        yield f"there is no {CERTIFICATE_FILE}"


def _of_run(run: BackendRecord, results: Results, claims: Mapping[str, Claimed]) -> Iterator[str]:
    counts = Counter(result.id for result in run.results)
    yield from (f"{name} has {count} results" for name, count in counts.items() if count > 1)
    if results.complete:
        yield from (f"{name} has no result, though the run is marked complete" for name in run.missing(results.shard))
    if run.planned:
        for name in sorted(counts.keys() - in_shard(run.planned, results.shard)):
            yield f"{name} was not asked for"
    for claim in run.claims:
        if claim.rules != results.format:
            yield f"claim {claim.title} is not held to the rules of the results' format"
        # A custom claim is its own definition, on the terms that they all have.
        is_custom = claim.is_custom and claim.author
        defined = replace(claim, is_strict=True, follows_declaration=False) if is_custom else claims.get(claim.title)
        if defined is None:
            yield f"no installed plugin defines claim {claim.title}"
        elif differing := sorted(set(defined.requirements) ^ set(claim.requirements)):
            yield f"claim {claim.title} differs from its definition in {differing[0]}"
        elif set(claim.conditional) != set(defined.conditional):
            yield f"claim {claim.title} differs from its definition in which of its members are conditional"
        elif (claim.is_strict, claim.follows_declaration) != (defined.is_strict, defined.follows_declaration):
            yield f"claim {claim.title} differs from its definition in what it makes of refusals"


def _of_result(result: Result, started: str) -> Iterator[str]:
    is_waived = result.verdict == Verdict.WAIVED or bool(result.verdict == Verdict.UNSUPPORTED and result.waivers)
    has_failed = is_waived or result.verdict == Verdict.FAIL
    if has_failed and not (result.cause and result.findings):
        yield f"is marked {result.verdict}, but has no cause or finding"
    if not has_failed and (result.cause or result.findings or result.waivers):
        yield f"is marked {result.verdict}, but records a failure"
    if result.is_undeclared and (result.unsupported_cases or result.verdict not in UNTESTED):
        yield "is marked as outside the declaration, but the backend has answered or refused it"
    if result.verdict == Verdict.PASS and not (result.cases and result.decided >= LEAST_DECIDED):
        yield "is marked pass, but decided too little"
    covered = result.waived_signatures
    is_covered = covered and covered.issuperset(result.signatures) and all(x.is_waived for x in result.occurrences)
    if is_waived and not is_covered:
        yield f"is marked {result.verdict}, but no waiver covers its failure"
    for waiver in result.all_waivers:
        with suppress(OverflowError, ValueError):
            # A day's grace, since a waiver's date is local and the run's is in UTC.
            if waiver.expires and date.fromisoformat(waiver.expires) + timedelta(1) < date.fromisoformat(started[:10]):
                yield f"rests on a waiver that had expired on {waiver.expires}"


def _of_findings(result: Result, run: BackendRecord, folder: Path) -> Iterator[str]:
    for finding in result.findings:
        try:
            record = read_json(folder / finding / FINDING_FILE, sys.maxsize, "finding")
        except SetupError as error:
            yield f"has lost its finding: {error}"
        else:
            backend = record.get("backend")
            if not isinstance(backend, dict) or backend.get("backend") != run.backend:
                yield f"has a finding of another backend: {finding}"


def _of_certificate(stored: dict[str, Any], expected: dict[str, Any]) -> Iterator[str]:
    files = stored["files"] if isinstance(stored.get("files"), dict) else {}
    for name in files | expected["files"]:
        if name not in expected["files"]:
            yield f"{name} is missing"
        elif files.get(name) != expected["files"][name]:
            yield f"{name} has changed since the certificate was written"
    if files.get(RESULTS_FILE) == expected["files"][RESULTS_FILE]:
        for key in (key for key in expected if key != "files" and stored.get(key) != expected[key]):
            yield f"the certificate's `{key}` does not follow from the results"
