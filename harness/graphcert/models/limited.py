"""An interpreter that holds a user's model to the limits, also inside its branches, loops and functions."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph, SetupError
from graphcert.interface.mapped import is_mapped
from graphcert.models import limits
from graphcert.models.blockwise import VIEWS, blocks_of, in_blocks, wants_blocks
from graphcert.models.cutting import label
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Node, needed_for
from graphcert.ops.operator import several
from graphcert.ops.registry import OPERATORS, has_trait, is_random, operator_for
from graphcert.ops.traits import Trait
from graphcert.oracle.large import result_forms

Operands = Sequence[Array | None]


@dataclass
class LimitedEvaluator(Evaluator):
    """An evaluator that raises `SetupError` for a node that would go past a limit, before that node runs."""

    held: int = 0  # the elements of the computed tensors that are still kept
    repeats: int = 1  # the trips of the loops around the nodes, multiplied
    inspect: Callable[[Node, Operands], None] = lambda node, operands: None  # sees each node that ran, at any depth

    def node(self, node: Node, inputs: Operands) -> list[Array]:
        forms = _forms(node, inputs)
        is_refused = any(x.size > limits.MOST_JUDGED for x in forms.values())
        blocks = blocks_of(node, inputs, forms) if wants_blocks(node, inputs, forms) and not is_refused else []
        is_view = node.op in VIEWS and inputs[0] is not None and is_mapped(inputs[0]) and not blocks
        limits.require_modest_results(
            node, forms, self.held, blocks[0].peak if blocks else limits.MOST_JUDGED * (not is_view)
        )
        results = in_blocks(node, inputs, forms, blocks) if blocks else super().node(node, inputs)
        self.inspect(node, inputs)
        return results

    def trips(self, node: Node, inputs: Operands) -> int:
        """Return how often a node runs its body, or 1 if that is not known. An operand that is not known is None."""
        count: float = 1
        if node.op == "Loop":
            count = self._loop_trips(node, inputs)
        elif node.op == "SequenceMap" and inputs[0] is not None:
            count = inputs[0].size
        elif node.op == "Scan" and (x := inputs[len(node.operands) - 1]) is not None and x.ndim:
            axis = node.get("scan_input_axes", [0])[-1] % x.ndim
            count = x.shape[axis] if node.opset > 8 else math.prod(x.shape[:2])
        if count * self.repeats > limits.MOST_REPEATS:
            around = ", counting those of the loops around it" * (self.repeats > 1)
            raise SetupError(f"{label(node)} would make more than the limit of {limits.MOST_REPEATS:,} trips{around}")
        return max(int(count), 1)

    def _results(self, node: Node, inputs: Operands) -> list[Array]:
        operator = operator_for(node)
        if Trait.HAS_BODY not in operator.traits or operator.expand is None:
            return super()._results(node, inputs)
        body = _Body(node.opset, replace(self, repeats=self.repeats * self.trips(node, inputs)))
        tensors = [None if x is None else body.input(body.fresh_name(), x) for x in inputs]
        try:
            return [result.example for result in several(operator.expand(node, *tensors))]
        except SetupError as error:
            raise SetupError(f"in {label(node)}, {error}") from error

    def _loop_trips(self, node: Node, inputs: Operands) -> float:
        """Count a Loop's trips, up to just past the limit, by running only what its condition depends on."""
        body, (limit, condition, *carried) = node.get("body"), [*inputs[: len(node.operands)], None, None]
        has_limit, has_condition = map(bool, (*node.operands, "", "")[:2])
        if has_limit and (limit is None or limit.size != 1):
            return 1
        most = math.inf if limit is None else limit.item()
        if has_limit and not has_condition:
            return most
        if not 2 <= len(body.inputs) <= len(body.outputs) + 1:
            return 1
        counter, go_on, *others = body.inputs
        following, needed, used = dict(zip((go_on, *others), body.outputs, strict=False)), set[str](), {go_on}
        while more := (used & following.keys()) - needed:
            needed |= more
            nodes, used = needed_for(body.nodes, [following[name] for name in needed])
        given = dict(zip(node.captures, inputs[len(node.operands) :], strict=True))
        given |= zip(following, (condition if has_condition else np.array(True), *carried), strict=False)
        if any(given.get(name, 0) is None for name in used | needed) or any(is_random(each.op) for each in nodes):
            return 1
        values, inner, trip = {**given, **body.constants}, replace(self), 0
        while trip < most and values[go_on].all() and inner.repeats <= limits.MOST_REPEATS:
            if trip and needed == {go_on} and counter not in used:
                return most  # nothing that the condition reads changes any more
            values[counter], inner.repeats = np.array(trip), self.repeats * (trip := trip + 1)
            for each in nodes:
                results = inner.node(each, [values[name] if name else None for name in each.inputs])
                values.update(zip(each.outputs, results, strict=False))
            values |= {name: values[following[name]] for name in needed}
        return trip


def _forms(node: Node, operands: Operands) -> dict[str, Array]:
    if has_trait(node.op, Trait.UNROLLS):
        return {}  # the nodes that run inside it are checked one by one
    if has_trait(node.op, Trait.ELEMENTWISE | Trait.BROADCASTS) and all(x is None or not x.ndim for x in operands):
        return {}  # inference would take most of the time of a loop's counting
    if node.objection or (node.op not in OPERATORS and not node.domain):
        operator_for(node)  # which says that there is no rule
    try:
        return result_forms(node, operands)
    except InvalidGraph:
        return {}  # evaluating the node says what is wrong with it


def held_elements(arrays: Iterable[Array]) -> int:
    return sum(x.size for x in arrays if not is_mapped(x))


class _Body(Builder):
    """A builder for a node's body. It keeps the tensors of all trips, so all count as held until the node is done."""

    _evaluator: LimitedEvaluator

    def __init__(self, opset: int, evaluator: LimitedEvaluator) -> None:
        super().__init__(opset, prefix="")
        self._evaluator = evaluator

    def add(self, node: Node) -> list[Tensor]:
        results = super().add(node)
        first = self[node.inputs[0]].example if any(node.inputs[:1]) else ()
        self._evaluator.held += held_elements(x.example for x in results if not np.may_share_memory(x.example, first))
        return results
