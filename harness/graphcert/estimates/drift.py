"""Results that worst-case bounds allow, but that are far from the float64 result. This is an estimate, and no proof."""

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Node
from graphcert.ops.registry import operator_for
from graphcert.ops.traits import Trait
from graphcert.oracle.distance import rms
from graphcert.oracle.error_size import largest_error
from graphcert.oracle.evidence import Evidence
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64, type_of

# Of the result's RMS. Summing 4,608 products one by one in float16 costs a sixth of this.
MOST_DRIFT = 1 / 8
# A plain sum in float32 or better is expected to keep three digits, as one by pairs or in blocks does at any length.
SUMS, _MOST_DRIFT_OF_SUMS = ("ReduceSum", "ReduceMean", "GlobalAveragePool"), 2.0**-10
_NUDGED_RUNS, _MARGIN = 3, 8
_LARGEST_OPERAND = 1e15  # beyond it, no implementation keeps a square from overflowing


def most_drift(node: Node, bounds: Interval) -> float:
    return _MOST_DRIFT_OF_SUMS if node.op in SUMS and bounds.type.bits > 16 else MOST_DRIFT


@np.errstate(all="ignore")
def is_wide(bounds: Interval, drift: float = MOST_DRIFT) -> bool:
    """Tell whether the bounds are so loose that a relative error of `drift` could hide in them."""
    if not bounds.type.is_float:
        return False
    judged = ~(bounds.undefined | bounds.is_point)
    least = np.nan_to_num(np.maximum(np.maximum(bounds.lo, -bounds.hi), 0), posinf=0)
    return bool(judged.any()) and not rms(np.where(judged, bounds.hi - bounds.lo, 0)) < drift * rms(least)


@np.errstate(all="ignore")
def judge_drift(
    node: Node, operands: Arrays, results: Arrays, bounds: Interval, numerics: Numerics, name: str = ""
) -> Evidence:
    """Check the named result, or the first, against float64. What its operands' last bits explain is no error."""
    operator, name = operator_for(node), name or node.outputs[0]
    floats = {key: as_float64(x) for key, x in operands.items() if type_of(x).is_float and type_of(x).bits > 8}
    is_moderate = all((np.abs(x[np.isfinite(x)]) < _LARGEST_OPERAND).all() for x in floats.values())
    if (
        operator.random
        or operator.traits & (Trait.JUMPS | Trait.UNROLLS | Trait.CONTAINS)
        or bounds.type.bits <= 8
        or not is_moderate
    ):
        return Evidence()

    def result(values: Arrays) -> Array:
        given = {**operands, **values}
        evaluator = Evaluator(FLOAT64, lambda x, _: as_float64(x))
        return as_float64(evaluator.node(node, [given.get(key) for key in node.inputs])[node.outputs.index(name)])

    generator, type_ = np.random.default_rng(0), bounds.type
    step = max(type_.epsilon, 2.0 ** (1 - (numerics.product_bits or 53)))
    # Scales, limits and the like may set the result's shape.
    data = {key: x for key, x in floats.items() if key == node.inputs[0] or Trait.TAKES_SETTINGS not in operator.traits}
    right, actual = result(floats), as_float64(results[name])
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
    if rms(excess) > most_drift(node, bounds) * size or (excess > (np.abs(right) + size) / 2).any():
        worst = np.unravel_index(np.argmax(excess), excess.shape)
        place = f"{name}{[int(index) for index in worst] or ''}"
        summary = f"{place} is {actual[worst]:.6g}, and {right[worst]:.6g} in float64, which is legal but poor"
        raise Failure(Cause.WRONG_VALUE, summary, tensor=name, errors={"gross": largest_error(actual, right)})
    return Evidence(right.size, int(np.count_nonzero(judged & (excused <= MOST_DRIFT * size))))
