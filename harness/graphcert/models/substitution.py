"""Finding out whether a model takes other values for an integer input, by running only the nodes that read them."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from graphcert.interface.arrays import Array, overlaid
from graphcert.interface.containers import are_all_identical, nesting_of
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError
from graphcert.models.decoders import is_mask
from graphcert.models.limited import LimitedEvaluator, Operands
from graphcert.models.rehearsal import Rehearsal, is_whole
from graphcert.ops.graph import Node
from graphcert.ops.registry import operator_for
from graphcert.ops.traits import Trait
from graphcert.ops.validity import require_valid
from graphcert.oracle.bounds import ANY_NUMERICS, Bounder, points
from graphcert.tensors.types import type_of

REFUSALS = (CannotJudge, InvalidGraph, SetupError)


def is_in_range(run: Rehearsal, name: str, value: Array) -> bool:
    """Tell whether the nodes can be evaluated on this value, with results of the same shapes."""
    try:
        return _new_carriers(run, name, value, is_strict=False) is not None
    except REFUSALS:
        return False


def substituted(run: Rehearsal, name: str, value: Array, is_thorough: bool) -> Rehearsal:
    """Return the rehearsal with this value. Raises one of `REFUSALS` unless ONNX defines what the model does on it.

    The whole model runs again if that `is_thorough`, or if shapes change. Otherwise its floats are the old ones.
    """
    carriers = _new_carriers(run, name, value, is_strict=True)
    if carriers is not None and not is_thorough:
        other = copy(run)
        other.inputs, other.values = run.inputs | {name: value}, overlaid(carriers, run.values)
        other.is_current = False
        return other
    other = Rehearsal(run.graph, run.inputs | {name: value}, run.integers)
    if not is_as_good(other, run):
        raise CannotJudge("the model's results are worse on these values")
    if carriers is None:
        if any(each and each not in other.sizes for node in run.graph.nodes for each in node.outputs):
            raise CannotJudge("a node without a rule may meet other shapes")
        _new_carriers(other, name, value, is_strict=True)
    return other


def is_as_good(new: Rehearsal, old: Rehearsal) -> bool:
    """Tell whether other inputs leave the model valid, as finite, with no more empty tensors, and not far larger."""
    # A mask may rightly put infinities into an output.
    is_masked = any(_is_switch(name, x) and not np.array_equal(x, old.inputs[name]) for name, x in new.inputs.items())
    return (
        bool(old.objection or not new.objection)
        and new.doubted <= old.doubted
        and new.finite_share >= old.finite_share * (0.5 if is_masked else 1)
        and all(new.sizes.get(name) for name, size in old.sizes.items() if size)
        and sum(new.sizes.values()) <= 16 * sum(old.sizes.values()) + 2**16
    )


def _is_switch(name: str, x: Array) -> bool:
    return x.dtype == bool or (is_mask(name) and x.ndim > 1 and x.dtype.kind in "iu")


def _new_carriers(run: Rehearsal, name: str, value: Array, is_strict: bool) -> dict[str, Array] | None:
    """Return the integers and booleans that this value gives, or None if some result gets another shape."""
    new, evaluator = {name: value}, LimitedEvaluator()

    def free_of_doubt(x: Array) -> bool:
        """Tell whether even a node without a rule can be trusted to take a tensor: bytes, booleans and masks."""
        return x.itemsize == 1 or bool(_is_switch(name, value) and x.shape == value.shape and np.isin(x, (0, 1)).all())

    def inspect(node: Node, operands: Operands) -> None:
        doubtful = [x for x in new.values() if any(x is each for each in operands) and not free_of_doubt(x)]
        if doubtful or node.outputs not in run.doubted:
            _require_defined(node, operands, doubtful)

    if is_strict:
        evaluator.inspect = inspect
    for node in (node for node in run.readers if not new.keys().isdisjoint(node.inputs)):
        if run.sizes.keys().isdisjoint(node.outputs):
            changed = (each for each in node.inputs if each in new and _differs(new[each], run.values[each]))
            if not all(free_of_doubt(new[each]) for each in changed):
                raise CannotJudge(f"there is no telling which values {node.op} takes")
            continue
        results = evaluator.node(node, [new[each] if each in new else run.values.get(each) for each in node.inputs])
        for output, x in ((output, x) for output, x in zip(node.outputs, results, strict=False) if output):
            if x.shape != run.values[output].shape:
                return None
            if output in run.carriers and (is_strict or _differs(x, run.values[output])):
                new[output] = x
    return new


def _differs(first: Array, second: Array) -> bool:
    return not are_all_identical({"": first}, {"": second})


def _require_defined(node: Node, operands: Operands, doubtful: Sequence[Array]) -> None:
    """Raise unless all right backends take a node and agree on its integers. `doubtful` operands were made up."""
    operator = operator_for(node)
    given = {name: x for name, x in zip(node.inputs, operands, strict=True) if x is not None}
    if not node.is_read or not given or Trait.UNROLLS in operator.traits or any(map(nesting_of, given.values())):
        return
    require_valid(node, operands)
    first, *_ = given.values()
    is_arithmetic = all(map(is_whole, given.values())) or (is_whole(first) and node.op == "Pow")
    overwrites = node.op.startswith("Scatter") and node.get("reduction", "none") == "none"
    if overwrites or (is_arithmetic and not operator.traits & (Trait.MOVES | Trait.PICKS)):
        for bounds in Bounder(ANY_NUMERICS).node(node, points(given)).values():
            if np.any(bounds.undefined) or ((overwrites or not bounds.type.is_float) and not np.all(bounds.is_point)):
                raise CannotJudge(f"ONNX leaves the result of {node.op} open")
    for x in doubtful:
        if node.op == "Resize" and x is not first:
            raise CannotJudge("many backends resize only the axes of an image")
        # Our formulas index with Gather, and so count from the end where the operator itself does not.
        is_formula = operator.expand is not None and not all(map(is_whole, given.values()))
        is_old_index = node.opset < 11 and node.op in ("Gather", "Scatter", "OneHot")
        if (is_formula or is_old_index) and np.any(x < 0):
            raise CannotJudge(f"{node.op} may refuse a negative index")
        if is_formula and _takes_anything(node, operands, x):
            raise CannotJudge(f"our rule for {node.op} does not say which values it takes")


def _takes_anything(node: Node, operands: Operands, x: Array) -> bool:
    """Tell whether our rule lets an operand count or index beyond all the axes that the node has."""
    beyond = 1 + sum(sum(each.shape) for each in operands if each is not None)
    other = np.full_like(x, min(beyond, type_of(x).highest))
    try:
        LimitedEvaluator().node(node, [other if each is x else each for each in operands])
    except REFUSALS:
        return False
    return True
