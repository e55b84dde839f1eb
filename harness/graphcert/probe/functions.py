"""Measuring the error of single functions, where it is more than our budgets allow."""

from itertools import product
from typing import NamedTuple

import numpy as np

from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array
from graphcert.interface.numerics import FUNCTION_FLOOR
from graphcert.ops import schema
from graphcert.ops.evaluate import Evaluator
from graphcert.oracle.case_bounds import bounds_of
from graphcert.probe.bench import Bench, builder_for
from graphcert.tensors.rounding import as_float64, round_to, spacing
from graphcert.tensors.types import FLOAT16, FLOAT32, FLOAT64, ElementType

_STANDARD = (0, 1e-6, 1e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 7.5e-3)
_MARGIN = 1.25  # for the operands between those that were tried
_POINTS = 4096
_RELATIVE_ONLY = ("Reciprocal", "Sqrt", "Pow")  # an absolute error would excuse a zero for any small result


class FunctionError(NamedTuple):
    """The error to declare for one function, if any, and the evidence. `gross` describes one too large to declare."""

    declared: dict[str, float]
    evidence: str = ""
    gross: str = ""


class _Sample(NamedTuple):
    x: Array
    y: Array
    true: Array
    excess: Array  # the error beyond one rounding
    is_allowed: Array


def function_error(bench: Bench, op: str) -> FunctionError | None:
    """Measure one function in float32 and float16. Return None if the backend runs it in neither."""
    samples = [sample for type_ in (FLOAT32, FLOAT16) if (sample := _sampled(bench, op, type_))]
    if not samples:
        return None
    x, y, true, excess, is_allowed = map(np.concatenate, zip(*samples, strict=True))
    shares = np.nan_to_num(excess / (1 + np.abs(true)), nan=np.inf)
    is_gross, worst = ~is_allowed & (shares > FUNCTION_FLOOR), int(np.argmax(np.where(is_allowed, -1, shares)))
    gross = f"{op} gives {y[worst]:.6g} for {x[worst]:.6g}, and not {true[worst]:.6g}" * bool(is_gross.any())
    # Beside a gross error lie smaller ones, which must not be taken for those of a lookup table.
    if (is_allowed | is_gross).all() or (gross and shares[~is_gross].max() > FUNCTION_FLOOR / 4):
        return FunctionError({}, gross=gross)
    excess, size = excess[~is_gross], np.abs(true[~is_gross])
    pairs = sorted(product(_STANDARD, repeat=2), key=lambda pair: (max(pair), sum(pair), pair))
    pairs = [pair for pair in pairs if not (pair[0] and op in _RELATIVE_ONLY)]
    fitting = next(((a, r) for a, r in pairs if (_MARGIN * excess <= a + r * size).all()), None)
    worst = int(np.argmax(shares[~is_gross]))
    evidence = f"{op}({x[~is_gross][worst]:.6g}) is {true[~is_gross][worst]:.4g}"
    evidence += f", and was missed by {excess[worst]:.2g} more than a rounding"
    if fitting is None:
        return FunctionError({}, gross=gross or evidence)
    declared = {kind: size for kind, size in zip(("absolute", "relative"), fitting, strict=True) if size}
    return FunctionError(declared or {"relative": 0.0}, evidence, gross)


@np.errstate(all="ignore")
def _sampled(bench: Bench, op: str, type_: ElementType) -> _Sample | None:
    working, builder = bench.working(type_), builder_for(bench.backend)
    if not schema.exists(op, builder.opset):
        return None
    rng, sizes = np.random.default_rng(0), 2 ** np.linspace(-14, 14, _POINTS // 2)
    values = [np.concatenate([np.linspace(-10, 10, _POINTS), sizes, -sizes])]
    if op.endswith("Softmax"):
        values = [rng.standard_normal((_POINTS // 16, 16)) * rng.uniform(0, 4, (_POINTS // 16, 1))]
    elif op == "Pow":
        values = [rng.uniform(0.05, 8, _POINTS), rng.uniform(-3, 3, _POINTS)]
    operands = [round_to(each, working).astype(type_.dtype) for each in values]
    x = operands[0]
    if (y := bench.run(f"{op} in {type_}", type_, lambda first, *rest: first.op(op, *rest), *operands)) is None:
        return None
    first, *rest = (builder.input(f"x{at}", each) for at, each in enumerate(operands))
    case = graph_case(first.op(op, *rest).named("y"))
    bounds, graph = bounds_of(case).of_run(bench.backend.numerics)["y"], bounds_of(case).graph
    true = Evaluator(FLOAT64, lambda result, _: as_float64(result)).outputs(graph, case.inputs)["y"]
    kept = (np.abs(true) < working.highest / 8) & (np.abs(as_float64(x)) < working.highest / 8) & ~bounds.undefined
    is_flushed = (y == 0) & (np.abs(true) < working.smallest_normal) & bench.backend.numerics.flushes_subnormals
    excess = np.where(is_flushed, 0, np.maximum(np.abs(y - true) - spacing(true, working), 0))
    return _Sample(*(each[kept] for each in (as_float64(x), y, true, excess, bounds.contains(y.astype(type_.dtype)))))
