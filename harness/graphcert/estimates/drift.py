"""Results that worst-case bounds allow, but that are far from the float64 result. This is an estimate, and no proof."""

from dataclasses import replace

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.thresholds import FINE, MOST_DRIFT, NEAR
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import operator_for
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation, points
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.case_judge import judge_case
from graphcert.oracle.distance import rms
from graphcert.oracle.error_size import largest_error
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.oracle.observed import Decided, Piece
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64, type_of

SUMS = ("ReduceSum", "ReduceMean", "GlobalAveragePool")
_NOISE = 64  # roundings of its operands, below which a gradient that cancels to nothing is only noise
_NUDGED_RUNS, _MARGIN = 3, 8
_LARGEST_OPERAND = 1e15  # beyond it, no implementation keeps a square from overflowing


def judge_stability(case: GraphCase, answers: Answers, numerics: Numerics) -> Evidence:
    """Judge a case like `judge_case`, but allow no numerically poor formula, and no drift of a single node."""
    evidence = judge_case(case, answers, numerics, deviation=Deviation.ACCURATE)
    bounds, numerics = bounds_of(case), allowing_double_rounding(numerics)
    graph, estimated = bounds.graph, Evidence()
    if len(graph.nodes) != 1 or (name := graph.nodes[0].outputs[0]) not in graph.outputs:
        return evidence
    for run, (inputs, outputs) in enumerate(zip(case.runs, answers, strict=True)):
        if not (large := bounds.large_run(numerics, run)):
            estimated += _judge_last_node(graph, inputs, outputs, bounds.of_run(numerics, run)[name], numerics)
            continue
        for block, operands in large.blocks(name):
            part = Bounder(numerics).graph(block.graph, points(operands))[name]
            estimated += _judge_last_node(block.graph, operands, block.take(outputs, [name]), part, numerics)
    return best_decided(evidence, estimated)


def _judge_last_node(graph: Graph, inputs: Arrays, outputs: Arrays, bounds: Interval, numerics: Numerics) -> Evidence:
    """Check the last node's result against float64, where its bounds are loose."""
    values, name = Evaluator().tensors(replace(graph, nodes=graph.nodes[:-1]), inputs), graph.nodes[-1].outputs[0]
    piece = Piece(graph, {**values, **outputs}, name, bounds, shown := Evidence.of(bounds))
    return replace(shown, decided=estimate_node(numerics, piece).elements)


def estimate_node(numerics: Numerics, piece: Piece) -> Decided:
    """Decide the result of a node whose operands were observed. Raises `Failure` if it has drifted."""
    node, shown = piece.graph.nodes[-1], piece.shown
    if piece.bounds.type.is_float and not _is_wide(piece.bounds, _most_drift(node, piece.bounds)):
        return Decided(shown.elements)
    if not (piece.bounds.type.is_float and piece.values.keys() >= set(filter(None, node.inputs))):
        return Decided(shown.decided)
    return Decided(max(shown.decided, _judge_drift(piece, numerics)), is_estimate=True)


def estimate_in_training(piece: Piece) -> Decided:
    """Decide a tensor of a training step by its distance from float64. Several nodes may lie on the way to it."""
    actual, shown = piece.values[piece.name], piece.shown
    if not piece.bounds.type.is_float:  # any mask is a right one
        return Decided(shown.elements)
    if (finite := int(np.count_nonzero(np.isfinite(actual)))) < actual.size:  # nearly any mistake gives NaN too
        return Decided(min(shown.decided, finite))
    if shown.decided == shown.elements or not _is_wide(piece.bounds, MOST_DRIFT):
        return Decided(shown.elements)
    operands = {name: piece.values[name] for name in piece.graph.inputs}
    right = as_float64(Evaluator(FLOAT64).outputs(piece.graph, operands)[piece.name])
    terms = (rms(as_float64(x)) for name, x in operands.items() if name.startswith(names.GRADIENT))
    noise = _NOISE * piece.bounds.type.epsilon * max(terms, default=0)
    is_near = rms(as_float64(actual) - right) <= NEAR * rms(right) + noise
    return Decided(shown.elements if is_near else shown.decided, is_estimate=True)


def _most_drift(node: Node, bounds: Interval) -> float:
    return FINE if node.op in SUMS and not bounds.type.is_coarse else MOST_DRIFT


@np.errstate(all="ignore")
def _is_wide(bounds: Interval, drift: float) -> bool:
    """Tell whether the bounds are so loose that a relative error of `drift` could hide in them."""
    if not bounds.type.is_float:
        return False
    judged = ~(bounds.undefined | bounds.is_point)
    least = np.nan_to_num(np.maximum(np.maximum(bounds.lo, -bounds.hi), 0), posinf=0)
    return bool(judged.any()) and not rms(np.where(judged, bounds.hi - bounds.lo, 0)) < drift * rms(least)


@np.errstate(all="ignore")
def _judge_drift(piece: Piece, numerics: Numerics) -> int:
    """Check a result against float64, and count what that decides. What its operands' last bits explain is no error."""
    node, name, bounds = piece.graph.nodes[-1], piece.name, piece.bounds
    operator, operands = operator_for(node), {key: piece.values[key] for key in node.inputs if key}
    floats = {key: as_float64(x) for key, x in operands.items() if type_of(x).is_float and type_of(x).bits > 8}
    is_moderate = all((np.abs(x[np.isfinite(x)]) < _LARGEST_OPERAND).all() for x in floats.values())
    if (
        operator.random
        or operator.traits & (Trait.JUMPS | Trait.UNROLLS | Trait.CONTAINS)
        or bounds.type.bits <= 8
        or not is_moderate
    ):
        return 0

    def result(values: Arrays) -> Array:
        given = {**operands, **values}
        evaluator = Evaluator(FLOAT64, lambda x, _: as_float64(x))
        return as_float64(evaluator.node(node, [given.get(key) for key in node.inputs])[node.outputs.index(name)])

    generator, type_ = np.random.default_rng(0), bounds.type
    step = max(type_.epsilon, 2.0 ** (1 - (numerics.product_bits or 53)))
    # Scales, limits and the like may set the result's shape.
    data = {key: x for key, x in floats.items() if key == node.inputs[0] or Trait.TAKES_SETTINGS not in operator.traits}
    right, actual = result(floats), as_float64(piece.values[name])
    nudged = (
        {key: x * (1 + step * generator.uniform(-1, 1, x.shape)) for key, x in data.items()}
        for _ in range(_NUDGED_RUNS)
    )
    sensitivity = np.max([np.abs(result(values) - right) for values in nudged], axis=0)
    judged = (np.abs(right) < type_.highest / 2) & np.isfinite(sensitivity) & ~bounds.undefined
    if operator.weakness != "variance":  # a partial sum may overflow in any order
        judged &= np.isfinite(actual)
    right, actual, sensitivity = (np.where(judged, each, 0) for each in (right, actual, sensitivity))
    excused = _MARGIN * np.maximum(sensitivity, rms(sensitivity)) + 2 * type_.smallest_normal
    excess, size = np.maximum(np.nan_to_num(np.abs(actual - right), nan=np.inf) - excused, 0), rms(right)
    if rms(excess) > _most_drift(node, bounds) * size or (excess > (np.abs(right) + size) / 2).any():
        worst = np.unravel_index(np.argmax(excess), excess.shape)
        place = f"{name}{[int(index) for index in worst] or ''}"
        summary = f"{place} is {actual[worst]:.6g}, and {right[worst]:.6g} in float64, which is legal but poor"
        raise Failure(Cause.WRONG_VALUE, summary, tensor=name, errors={"gross": largest_error(actual, right)})
    return int(np.count_nonzero(judged & (excused <= MOST_DRIFT * size)))
