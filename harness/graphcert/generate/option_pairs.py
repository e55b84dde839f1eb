"""Nodes that between them have every pair of an operator's options that its draw can combine."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import TypeAlias

import numpy as np

from graphcert.interface.arrays import Arrays
from graphcert.interface.containers import are_all_identical
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.mutations import DroppedInput, IgnoredAttribute, choices
from graphcert.ops.operands import operand_names

Drawn: TypeAlias = tuple[Graph, Arrays]  # one node, and the values of all its tensors
Pair: TypeAlias = tuple[str, str]


def has_option_pairs(op: str, opset: int) -> bool:
    return len(schema.attributes(op, opset)) + len(schema.optional_inputs(op, opset)) > 1


def covering(drawn: Callable[[], Drawn | None], is_usable: Callable[[Drawn], bool], patience: int) -> Iterator[Drawn]:
    """Draw nodes until so many in a row have no new pair, and yield a few usable ones that have all the pairs."""
    candidates, seen, idle = list[tuple[set[Pair], Drawn]](), set[Pair](), 0
    while (idle := idle + 1) <= patience:
        if node := drawn():
            candidates.append((pairs := option_pairs(*node), node))
            idle, seen = idle if pairs <= seen else 0, seen | pairs
    while candidates := [(pairs & seen, node) for pairs, node in candidates if pairs & seen]:
        pairs, node = candidates.pop(max(range(len(candidates)), key=lambda at: len(candidates[at][0])))
        if is_usable(node):
            seen -= pairs
            yield node


def option_pairs(graph: Graph, values: Arrays) -> set[Pair]:
    return set(combinations(sorted(_options(graph, values)), 2))


def _options(graph: Graph, values: Arrays) -> Iterator[str]:
    """Describe each option of the last node: by its value if it has few, or else by whether it changes the result.

    A whole number of 0 is the end of most ranges, and so counts as an option of its own.
    """
    node = graph.nodes[-1]
    attributes = [IgnoredAttribute(node.op, name) for name in schema.attributes(node.op, node.opset)]
    for mistake in (*attributes, *(DroppedInput(node.op, x) for x in schema.optional_inputs(node.op, node.opset))):
        if choices(node.op, mistake.name) and mistake.name in node.attributes:
            yield f"{mistake.name}={node.get(mistake.name)}"
        elif not schema.has_attribute(node.op, node.opset, mistake.name) or not schema.is_required(
            node.op, node.opset, mistake.name
        ):
            other = mistake.applied_to(node)
            yield mistake.name if other and _differs(node, other, values) else f"no {mistake.name}"
    operands = zip(operand_names(node.op, node.opset)[1:], map(values.get, node.inputs[1:]), strict=False)
    for name, value in (*node.attributes.items(), *operands):
        is_whole = isinstance(value, int | list | np.ndarray) and np.asarray(value).dtype in (np.int32, np.int64)
        if is_whole and not choices(node.op, name) and 0 in np.asarray(value):
            yield f"{name} has 0"


def _differs(node: Node, other: Node, values: Arrays) -> bool:
    try:
        results = Evaluator().node(other, [values[name] if name else None for name in other.inputs])
    except (CannotJudge, InvalidGraph):
        return True
    theirs = {name: array for name, array in zip(node.outputs, results, strict=False) if name}
    return not are_all_identical(theirs, {name: values[name] for name in theirs})
