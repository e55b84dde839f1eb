"""Joining the shards of a hunt, so that each cause has one result, as if one hunt had found it all."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from graphcert.findings.fingerprint import Fingerprint, symptom
from graphcert.findings.reading import read_finding
from graphcert.findings.rules import LARGE_FINDING
from graphcert.hunt.groups import CASES_LINE, MOST_FINDINGS, Groups, Known
from graphcert.interface.errors import SetupError
from graphcert.interface.failure import Cause, Failure
from graphcert.results.records import FAILED, Result, Results, Verdict
from graphcert.results.text import listed


def regroup(whole: Results, parts: Mapping[Path, Results]) -> None:
    """Join the results that the shards have brought into `whole`. A missing shard leaves it incomplete."""
    for run in whole.runs:
        groups, others, shards = Groups(), dict[str, list[Result]](), dict[int, int]()
        for folder, part in parts.items():
            if part.shard and (own := next((each for each in part.runs if each.backend == run.backend), None)):
                shards[part.shard[0]] = part.shard[1]
                for result in own.results:
                    if result.verdict in FAILED and not result.is_provisional:
                        groups.add(*_as_found(result, folder), result.cases)
                    else:
                        others.setdefault(result.id, []).append(result)
        count = max(shards.values(), default=0)
        if missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in shards]:
            whole.complete, message = False, f"these shards are missing: {listed(missing)}"
            gap = Result(id="hunt.skipped", verdict=Verdict.UNDECIDED, route="direct", message=message)
            others.setdefault(gap.id, []).insert(0, gap)
        if shards:
            causes = [replace(each, findings=each.findings[:MOST_FINDINGS]) for each in groups.results()]
            run.results[:] = [*causes, *map(_added, others.values())]


def _as_found(result: Result, folder: Path) -> tuple[Known, Result]:
    """Turn a stored cause back into what a job reports, with the fingerprint of its first finding."""
    name = re.sub(r"\[\d+]$|,\d+(?=]$)", "", result.id)  # without the number that tells namesakes apart
    failure = Failure(Cause(str(result.cause)), result.message.partition("\n")[0])
    fingerprint = Fingerprint(symptom(failure, result.group if result.family == "hunt" else name))
    if result.family == "hunt":
        with contextlib.suppress(SetupError):  # a huge case is not stored, and goes by its group alone
            case = read_finding(folder / result.findings[0])[1]
            fingerprint = Fingerprint.of(case, failure, name.startswith(LARGE_FINDING))
    error = max((each.error or 0 for each in result.occurrences), default=0)
    known = Known(fingerprint, error, result.verdict is Verdict.WAIVED, result.group, tuple(result.passes or ()))
    return known, replace(result, id=name, message=result.message.rsplit(CASES_LINE, 1)[0])


def _added(results: list[Result]) -> Result:
    """Add up the shards' results that have one id. The sum passes only if each of them does."""
    fired, refusals = Counter[str](), Counter[str]()
    for each in results:
        fired.update(each.fired)
        refusals.update(each.refusals)
    return replace(
        results[0],
        verdict=Verdict.UNDECIDED if len({each.verdict for each in results}) > 1 else results[0].verdict,
        cases=sum(each.cases for each in results),
        exact_cases=sum(each.exact_cases for each in results),
        unsupported_cases=refusals.total(),
        refusals=dict(refusals.most_common()),
        fired=dict(fired),
        decided=min(each.decided for each in results),
        bound_used=max((each.bound_used for each in results if each.bound_used is not None), default=None),
        message="\n".join(dict.fromkeys(each.message for each in results if each.message)),
        traceback="\n".join(each.traceback for each in results if each.traceback),
    )
