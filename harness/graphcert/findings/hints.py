"""Declarations of numerics under which a failure, or a loose verdict, would go away."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from graphcert.driver.counts import is_tight
from graphcert.driver.source import Source
from graphcert.driver.target import Target
from graphcert.findings.counterexample import C, Counterexample
from graphcert.findings.fingerprint import element_types
from graphcert.interface.cases import Case, GraphCase, TrainingCase, model_of
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import FUNCTION_FLOOR, FUNCTIONS, SCALES, Numerics, is_looser
from graphcert.ops.graph import nested_nodes
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.restarts import is_deep
from graphcert.probe.survey import Survey
from graphcert.tensors.types import FLOAT16, FLOAT32, FLOAT64, INT64, UINT64

Changes = Mapping[str, Any]

# These are given up in this order, so the least usual is named only if nothing else will do.
_LOOSEST = {name: scale.loosest for name, scale in sorted(SCALES.items(), key=lambda each: -each[1].rarity)}
_LOOSEST = {"functions": {op: {"absolute": FUNCTION_FLOOR, "relative": FUNCTION_FLOOR} for op in FUNCTIONS}} | _LOOSEST
_SURVEYS: WeakKeyDictionary[Source, Survey] = WeakKeyDictionary()


def as_arguments(changes: Changes) -> str:
    return ", ".join(
        f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}" for key, value in changes.items()
    )


def excusing_declaration(reduced: Counterexample[Any], original: Counterexample[Any]) -> Changes:
    """Find the fewest changes, among those that a probe of the backend bears out, with which both cases pass."""
    backend, numerics = reduced.backend, reduced.backend.numerics
    outcomes = [_rechecking(backend, each.check, each.case) for each in (reduced, original)]

    # A deep graph takes long to judge, so it only confirms what is found.
    is_slow = isinstance(original.case, GraphCase) and is_deep(original.case.model.graph.node)

    def passes(changes: Changes, is_final: bool = False) -> bool:
        has_original = original.case is not reduced.case and (is_final or not is_slow)
        return all(outcome(changes) is not None for outcome in outcomes[: 1 + has_original])

    fields = _fields_for(reduced.case, reduced.failure)
    # Saturation rules out infinities that the other fields allow, so it is tried apart.
    for tried in (fields - {"saturates_float16"}, fields & {"saturates_float16"}):
        left = {key: value for key, value in _LOOSEST.items() if key in tried}
        while changes := _fewest(numerics, left, passes):
            found = {key: _measured(backend, key) for key in changes}
            unproven = {key for key, value in found.items() if not is_looser(key, getattr(numerics, key), value)}
            if not unproven:
                # The failure may also have come from an estimate, or by chance.
                return found if passes(found, is_final=True) and not passes({}) else {}
            left = {key: value for key, value in left.items() if key not in unproven}
    return {}


def _fields_for(case: Case, failure: Failure) -> set[str]:
    """Find the fields of `Numerics` that say something about these operators and types."""
    if not failure.is_measured_value:
        return set()
    types, ops = element_types(case), {node.op_type for node in nested_nodes(model_of(case).graph.node)}
    fields = {"integer_bits"} if types & {INT64, UINT64} else set()
    fields |= {"requantization"} if ops & {"QuantizeLinear", "QLinearConv", "QLinearMatMul"} else set()
    if not any(each.is_float for each in types):
        return fields
    fields |= {"functions"} if ops.intersection(FUNCTIONS) else set()
    fields |= {"flushes_subnormals", "finite_only", *["saturates_float16"] * (FLOAT16 in types or "Cast" in ops)}
    fields |= {f"{each}_in" for each in types & {FLOAT32, FLOAT64}}
    if isinstance(case, TrainingCase) or ops & {"Cast", "CastLike"}:
        fields |= {"cast_rounding", "float_to_int", "casts_via_float32"}
    # Another order of a sum, or shorter operands, may widen a bound to infinity, but explain no wrong infinity.
    if "not finite" not in failure.errors:
        fields |= {"accumulator", "product_bits"} if any(not op.startswith("QLinear") for op in ops) else set()
        fields |= {"transform_convolution"} if ops & {"Conv", "ConvTranspose"} else set()
    return fields


def _measured(backend: Target, field: str) -> Any:
    """Probe one field, once for each backend. If nothing ran, or no value describes it, the declared one stands."""
    found = _SURVEYS.setdefault(backend.source, Survey(backend)).of(field)
    return found.declared if found.undeclarable and field != "functions" else found.value


def deciding_declaration(backend: Target, check: Callable[[Target, C], Evidence], case: C) -> str:
    """Return a clause that names a declaration which decides this loosely passed case, or an empty string."""
    outcome = _rechecking(backend, check, case)

    def decides(changes: Changes) -> bool:
        evidence = outcome(changes)
        return isinstance(evidence, Evidence) and is_tight(evidence)

    changes = tighter(backend.numerics, decides)
    return f"; the loosest case is decided, and passes, with Numerics({as_arguments(changes)})" if changes else ""


def tighter(numerics: Numerics, helps: Callable[[Changes], bool]) -> dict[str, Any]:
    """Find the fewest tightening changes that help, among those that a usual backend could declare."""
    usual = {name: scale.usual for name, scale in SCALES.items() if scale.widens}
    return _fewest(numerics, {key: x for key, x in usual.items() if is_looser(key, x, getattr(numerics, key))}, helps)


def _fewest(numerics: Numerics, most: Changes, helps: Callable[[Changes], bool]) -> dict[str, Any]:
    changes = {key: value for key, value in most.items() if getattr(numerics, key) != value}
    if not (changes and helps(changes)):
        return {}
    for key in list(changes):
        if (others := {name: value for name, value in changes.items() if name != key}) and helps(others):
            changes = others
    return changes


def _rechecking(backend: Target, check: Callable[[Target, C], object], case: C) -> Callable[[Changes], object]:
    """Make a function that gives what a check returns under other declarations, or None. A graph runs only once."""
    answered = backend.answering(case) if isinstance(case, GraphCase) else backend

    def outcome(changes: Changes) -> object:
        with contextlib.suppress(Failure, Unsupported, CannotJudge, InvalidGraph):
            return backend.attempt(lambda: check(answered.declaring(**changes), case))
        return None

    return outcome
