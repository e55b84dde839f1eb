"""From a backend's measurements to the declaration that covers them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from graphcert.driver.target import Target
from graphcert.interface.numerics import is_looser
from graphcert.probe.bench import Bench
from graphcert.probe.measurements import MEASUREMENTS, Beyond


class Agreement(StrEnum):
    AGREES = "agrees"
    NOT_KEPT = "not kept"
    LOOSER = "looser than needed"
    UNKNOWN = "not measured"


@dataclass(frozen=True)
class Measured:
    """One field of `Numerics`. Its `value` is the declared one if nothing ran, and `seen_in` is what broke that."""

    name: str
    declared: Any
    value: Any
    agreement: Agreement
    seen_in: list[str]
    undeclarable: list[str]
    gaps: dict[str, str]


def survey(backend: Target) -> Iterator[Measured]:
    yield from (measured(backend.for_large_cases(), name) for name in MEASUREMENTS)


def measured(backend: Target, name: str) -> Measured:
    """Measure one field of `Numerics`."""
    bench, declared = Bench(backend), getattr(backend.numerics, name)
    observed = list(MEASUREMENTS[name](bench))
    beyond = list(dict.fromkeys(f"{what} {each.what}" for what, each in observed if isinstance(each, Beyond)))
    observed = [(what, each) for what, each in observed if not isinstance(each, Beyond)]
    if not observed:
        return Measured(name, declared, declared, Agreement.UNKNOWN, [], beyond, bench.gaps)
    values = {each for _, each in observed}
    value = next((each for each in values if not any(is_looser(name, each, other) for other in values)), "either")
    if name == "accumulator" and value == "float32" and all("float32" in what for what, _ in observed):
        value = "same" if declared == "same" else value  # without 16-bit floats, the two say the same
    agreement = Agreement.NOT_KEPT if is_looser(name, declared, value) else Agreement.LOOSER
    seen_in = list(dict.fromkeys(what for what, each in observed if is_looser(name, declared, each)))
    agreement = Agreement.AGREES if value == declared else agreement
    return Measured(name, declared, value, agreement, seen_in, beyond, bench.gaps)
