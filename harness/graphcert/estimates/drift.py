"""Results that worst-case bounds allow, but that are far from the float64 result. This is an estimate, and no proof."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphcert.estimates.ensemble import percent
from graphcert.estimates.scaling import DEVIATIONS, require_right_scale
from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.thresholds import FINE, GROSS, MOST_DRIFT, NEAR, SLIGHT
from graphcert.models.unrolling import spelled_out
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import ANY_TENSOR, Graph, Node
from graphcert.ops.registry import has_trait, operator_for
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
from graphcert.tensors.rounding import as_float64, round_to
from graphcert.tensors.types import FLOAT64, as_computed, type_of

SUMS = ("ReduceSum", "ReduceMean", "GlobalAveragePool")
_NOISE = 64  # roundings of its operands, below which a gradient that cancels to nothing is only noise
_NUDGED_RUNS, _MARGIN = 3, 8
_SAMPLE = 1000
_LARGEST_OPERAND = 1e15  # beyond it, no implementation keeps a square from overflowing


def judge_stability(
    case: GraphCase, answers: Answers, numerics: Numerics, deviation: Deviation = Deviation.ACCURATE
) -> Evidence:
    """Judge a case like `judge_case`, but allow no drift of a single node, and by default no poor formula."""
    evidence = judge_case(case, answers, numerics, deviation=deviation)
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
    if piece.bounds.deviation is not None and len(piece.graph.nodes) == 1:
        return Decided(max(shown.decided, _judge_noise(piece, piece.bounds.deviation)), is_estimate=True)
    if not piece.bounds.type.is_float:
        return Decided(shown.decided)
    if not _is_wide(piece.bounds, _most_drift(node, piece.bounds)):
        return Decided(shown.elements)
    if not piece.values.keys() >= set(filter(None, node.inputs)):
        return Decided(shown.decided)
    return Decided(max(shown.decided, _judge_drift(piece, numerics)), is_estimate=True)


@np.errstate(all="ignore")
def error_and_allowance(piece: Piece) -> tuple[float, float] | None:
    """Measure on a sample how far a float result is from the middle of its bounds, and how far it may be."""
    bounds, actual = piece.bounds, piece.values[piece.name]
    if not (bounds.type.is_float and actual.size and (actual.shape, actual.dtype) == (bounds.shape, bounds.type.dtype)):
        return None
    sample = np.linspace(0, actual.size - 1, min(actual.size, _SAMPLE)).astype(int)
    lo, hi, actual = (as_float64(each.flat[sample]) for each in (bounds.lo, bounds.hi, actual))
    middle, allowed = (lo + hi) / 2, (hi - lo) / 2 if bounds.deviation is None else 2.5 * bounds.deviation.flat[sample]
    counts = np.isfinite(middle + actual + allowed)
    size = rms(middle[counts])
    return (rms((actual - middle)[counts]) / size, rms(allowed[counts]) / size) if size else None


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


@np.errstate(all="ignore")
def _judge_noise(piece: Piece, deviation: Array) -> int:
    """Hold a result to the noise that rounding an operand gives it, and count what that decides."""
    name, bounds = piece.name, piece.bounds
    counts = np.isfinite(bounds.hi - bounds.lo) & np.isfinite(deviation) & ~bounds.nan
    right, actual, deviation = (each[counts] for each in ((bounds.lo + bounds.hi) / 2, piece.values[name], deviation))
    error, allowed = as_float64(actual) - right, DEVIATIONS * deviation + SLIGHT * np.abs(right)
    require_right_scale(name, error, right, deviation)
    # An operand that is truncated has twice the noise of one that is rounded to nearest.
    if (np.abs(error) > allowed).any() or rms(error / deviation) > 2.5 + DEVIATIONS / np.sqrt(error.size):
        off, usual = (percent(rms(each) / (rms(right) or 1)) for each in (error, deviation))
        summary = f"{name} is off by {off} of its RMS, and by up to {np.max(np.abs(error) / deviation):.0f} standard"
        summary += f" deviations, where rounding its operand explains about {usual}"
        raise Failure(Cause.WRONG_VALUE, summary, tensor=name, errors={"gross": largest_error(actual, right)})
    return int(np.count_nonzero(allowed < GROSS * np.maximum(rms(right), np.abs(right))))


def unrounded_node(node: Node, operands: Arrays, numerics: Numerics | None = None) -> Callable[[Arrays], Arrays]:
    """Return a function that computes a node's results in float64, with other values for some of its operands.

    With `numerics`, the constants of its formula are first rounded to the types that those compute in.
    """
    if numerics or (node.domain and has_trait(node.op, Trait.HAS_BODY)):  # a body may not take float64
        builder = spelled_out(node, operands)
        nodes, constants = tuple(builder.nodes), builder.constants
        if numerics:
            constants = {name: _as_held(x, numerics) for name, x in constants.items()}
    else:
        nodes, constants = (node,), {}
    graph = Graph({}, constants, nodes, dict.fromkeys(filter(None, node.outputs), ANY_TENSOR))
    return lambda changed: Evaluator(FLOAT64, lambda x, _: as_float64(x)).outputs(graph, {**operands, **changed})


def _as_held(values: Array, numerics: Numerics) -> Array:
    type_ = as_computed(type_of(values), numerics)
    return values if type_ is type_.stored else round_to(values, type_).astype(values.dtype)


def _most_drift(node: Node, bounds: Interval) -> float:
    return FINE if node.op in SUMS and not bounds.type.is_coarse else MOST_DRIFT


@np.errstate(all="ignore")
def _is_wide(bounds: Interval, drift: float) -> bool:
    """Tell whether the bounds on floats are so loose that a relative error of `drift` could hide in them."""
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
    is_smooth = not (operator.random or operator.traits & (Trait.JUMPS | Trait.UNROLLS | Trait.CONTAINS))
    if not (is_smooth and is_moderate and bounds.type.bits > 8):
        return 0

    unrounded = unrounded_node(node, operands)

    def result(values: Arrays) -> Array:
        return as_float64(unrounded(values)[name])

    generator, type_ = np.random.default_rng(0), bounds.type
    step = max(type_.epsilon, 2.0 ** (1 - (numerics.product_bits or 53)))
    # Scales, limits and the like may set the result's shape.
    data = {key: x for key, x in floats.items() if key == node.inputs[0] or Trait.TAKES_SETTINGS not in operator.traits}
    right, actual = result(floats), as_float64(piece.values[name])
    nudged = (
        {key: x * (1 + step * generator.uniform(-1, 1, x.shape)) for key, x in data.items()}
        for _ in range(_NUDGED_RUNS)
    )
    others = [result(values) for values in nudged]
    if node.domain and operator.expand and type_ is not type_.stored:  # where Adam's 0.999, say, may become 1
        others.append(as_float64(unrounded_node(node, operands, numerics)(floats)[name]))
    sensitivity = np.max([np.abs(each - right) for each in others], axis=0)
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
