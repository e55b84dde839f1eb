"""From a backend's measurements to the declaration that covers them all."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from graphcert.driver.target import Target
from graphcert.interface.numerics import FUNCTIONS, SCALES, Numerics, is_looser
from graphcert.probe.bench import Bench
from graphcert.probe.functions import function_error
from graphcert.probe.measurements import MEASUREMENTS, Beyond
from graphcert.tensors.types import FLOAT32

_FIRST = ("float32_in", "float64_in")  # on which the operands of all other measurements depend
_BEFORE_FUNCTIONS = (*_FIRST, "flushes_subnormals", "finite_only", "accumulator")


class Agreement(StrEnum):
    AGREES = "agrees"
    NOT_KEPT = "not kept"
    LOOSER = "looser than needed"
    UNKNOWN = "not measured"


@dataclass(frozen=True)
class Measured:
    """The measurement of one field of `Numerics`. If nothing ran, its `value` is the declared one.

    `seen_in` names the models that broke the declaration, and `evidence` those that showed the value. For `functions`,
    `evidence` has one entry for each function in the value.
    """

    name: str
    declared: Any
    value: Any
    agreement: Agreement
    seen_in: list[str]
    undeclarable: list[str]
    gaps: dict[str, str]
    evidence: list[str] = field(default_factory=list)


class Survey:
    """The measurements of one backend, each made once."""

    def __init__(self, backend: Target) -> None:
        self._backend, self._known = backend, dict[str, Measured]()

    def all(self) -> list[Measured]:
        return [self.of(each.name) for each in fields(Numerics)]

    def of(self, name: str) -> Measured:
        """Measure one field of `Numerics`."""
        if name not in self._known:
            before = () if name in _FIRST else _BEFORE_FUNCTIONS if name == "functions" else _FIRST
            bench = Bench(self._backend.declaring(functions={}, **{key: self.of(key).value for key in before}))
            declared = getattr(self._backend.numerics, name)
            self._known[name] = _functions(bench, declared) if name == "functions" else _scaled(bench, name, declared)
        return self._known[name]


def _scaled(bench: Bench, name: str, declared: Any) -> Measured:
    observed = list(MEASUREMENTS[name](bench))
    beyond = list(dict.fromkeys(f"{what} {each.what}" for what, each in observed if isinstance(each, Beyond)))
    observed = [(what, each) for what, each in observed if not isinstance(each, Beyond)]
    if not observed:
        return Measured(name, declared, declared, Agreement.UNKNOWN, [], beyond, bench.gaps)
    values = {each for _, each in observed}
    value = next((each for each in values if not any(is_looser(name, each, other) for other in values)), None)
    if value is None and None not in values:  # none of the observed values covers all the others
        value = "either" if "either" in SCALES[name].values else declared
    if name == "accumulator" and value == "float32" and bench.answered == {FLOAT32}:
        is_moot = declared == "same" and bench.backend.numerics.float32_in == "float32"
        value = "same" if is_moot else value  # without 16-bit floats, the two say the same
    seen_in = list(dict.fromkeys(what for what, each in observed if is_looser(name, declared, each)))
    evidence = list(dict.fromkeys(what for what, each in observed if each == value)) or seen_in
    return Measured(name, declared, value, _agreement(name, declared, value), seen_in, beyond, bench.gaps, evidence)


def _functions(bench: Bench, declared: dict[str, dict[str, float]]) -> Measured:
    found = {op: error for op in sorted(FUNCTIONS) if (error := function_error(bench, op))}
    if not found:
        return Measured("functions", declared, declared, Agreement.UNKNOWN, [], [], bench.gaps)
    value = {op: error.declared for op, error in found.items() if error.declared}
    broken = [op for op in value if op not in declared or is_looser("functions", {op: declared[op]}, {op: value[op]})]
    agreement = Agreement.NOT_KEPT if broken else Agreement.AGREES if value == declared else Agreement.LOOSER
    gross, evidence = [each.gross for each in found.values() if each.gross], [found[op].evidence for op in value]
    return Measured("functions", declared, value, agreement, broken, gross, bench.gaps, evidence)


def _agreement(name: str, declared: Any, value: Any) -> Agreement:
    if value == declared:
        return Agreement.AGREES
    return Agreement.NOT_KEPT if is_looser(name, declared, value) else Agreement.LOOSER
