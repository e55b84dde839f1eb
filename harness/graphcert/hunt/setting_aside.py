"""What a hunt need not report. An earlier hunt and a baseline act as waivers, with the limits that a draft has."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from graphcert.findings.counterexample import Counterexample
from graphcert.findings.fingerprint import symptom
from graphcert.findings.investigation import Investigation, WaiversFor
from graphcert.hunt.options import Options
from graphcert.interface.cases import GraphCase
from graphcert.interface.failure import Failure
from graphcert.results.records import Occurrence
from graphcert.results.waiver_drafts import limit_for, limits_for
from graphcert.results.waivers import Limits, Waiver, for_hunt

SINCE, BASELINE = "--since", "--baseline"
OnBaseline = Callable[[Counterexample[GraphCase]], Counterexample[GraphCase] | None]


def waivers_for(
    investigation: Investigation[GraphCase], name: str, group: str, options: Options, on_baseline: OnBaseline | None
) -> WaiversFor:
    """Give the waivers that may apply to a reduced failure with this id, in this group."""

    @cache
    def theirs() -> list[Failure]:
        """Return the baseline's failures on the reduced case, and on the case where the error was measured."""
        assert on_baseline
        cases = investigation.reduced, investigation.reduction.basis
        first = failures_like(cases[0], on_baseline)
        return first and first + (failures_like(cases[1], on_baseline) if cases[1] is not cases[0] else [])

    def waivers(found: Occurrence) -> list[Waiver]:
        listed = for_hunt(options.waivers, name, found)
        listed += [_stand_in(SINCE, "An earlier hunt found it.", found, x) for x in _earlier(found, group, options)]
        if on_baseline and theirs():
            limits = Limits(max_error=limit_among(theirs(), found.severity), types=found.types)
            listed.append(_stand_in(BASELINE, "The baseline fails this case too.", found, limits))
        return listed

    return waivers


def failures_like(ours: Counterexample[GraphCase], on_baseline: OnBaseline) -> list[Failure]:
    """Find the baseline's failures of a case that have the same cause: an error there excuses no wrong value here."""
    failures = found.failure.with_behind if (found := on_baseline(ours)) else []
    return [each for each in failures if symptom(each) == symptom(ours.failure)]


def limit_among(failures: Sequence[Failure], severity: str) -> float:
    """Return the largest error of this severity that a waiver drafted for these failures would allow."""
    errors = [error for each in failures for key, error in each.errors.items() if _takes_in(key, severity)]
    return limit_for(max(errors)) if errors else 0


def _earlier(found: Occurrence, group: str, options: Options) -> Iterator[Limits]:
    if found.signature in options.earlier.signatures:
        yield Limits()
    for known in options.earlier.found:
        if known.signature == found.signature or (known.group == group and _takes_in(known.severity, found.severity)):
            yield limits_for([known])


def _takes_in(known: str, severity: str) -> bool:
    """Tell whether a known severity covers another. A bug with gross errors makes slight ones too, not the reverse."""
    return severity == known or (known, severity) == ("gross", "slight")


def _stand_in(source: str, reason: str, found: Occurrence, limits: Limits) -> Waiver:
    return Waiver(source=source, signatures=[found.signature], reason=reason, limits=limits)
