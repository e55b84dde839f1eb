"""How large a model from outside may be. Each limit is checked before the memory is taken."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto

from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph, SetupError
from graphcert.interface.room import require_room
from graphcert.models.cutting import label
from graphcert.ops.graph import Node, nested_nodes, nodes_with_functions, subgraphs
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.ops.validity import inferred_results

MOST_BYTES = 2_000_000_000  # backends are given a model as one protobuf message
MOST_ELEMENTS = 2**28  # in all computed tensors that are needed at one time
MOST_JUDGED = 2**26  # in one of them
MOST_NESTING = 24
MOST_NODES = 1_000_000
MOST_REPEATS = 2**16  # the trips of a loop, times those of the loops around it
_SCALAR_TO_SCALAR = Trait.ELEMENTWISE | Trait.BROADCASTS


def require_few_bytes(count: int, source: Path) -> None:
    if count > MOST_BYTES:
        raise SetupError(f"{source} holds {count / 1e9:,.1f} GB, and the limit is {MOST_BYTES / 1e9:g} GB")


def require_modest_model(model: ModelProto, source: Path) -> None:
    """Check a model's limits. Call this before external data is loaded or ONNX's checker expands any function."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > MOST_NESTING:
            raise SetupError(f"{source} nests subgraphs and functions more than {MOST_NESTING} deep")
        return sum(
            called((node.domain, node.op_type, node.overload), depth)
            + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            for node in nodes
        )

    @cache
    def called(key: tuple[str, str, str], depth: int) -> int:
        return max(count(functions[key].node, depth + 1), 1) if key in functions else 1

    if (nodes := count(model.graph.node, 0)) > MOST_NODES:
        raise SetupError(f"{source} has {nodes:,} nodes once functions are expanded, and the limit is {MOST_NODES:,}")
    require_few_bytes(sum(_stored_bytes(tensor, source.parent) for tensor in all_tensors(model)), source)


def all_tensors(model: ModelProto) -> list[TensorProto]:
    tensors = list(model.graph.initializer)
    for node in nested_nodes(nodes_with_functions(model)):
        for attribute in node.attribute:
            tensors += [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in subgraphs(node):
            tensors += graph.initializer
    return tensors


def require_modest_results(node: Node, operands: Sequence[Array | None], held: int) -> None:
    """Check that a node's results fit the limits. `held` counts the elements of computed tensors still needed."""
    if has_trait(node.op, Trait.UNROLLS):
        return  # the nodes that run inside it are checked one by one
    if has_trait(node.op, _SCALAR_TO_SCALAR) and all(x is None or not x.ndim for x in operands):
        return  # inference would take most of the time of a loop's counting
    try:
        results = inferred_results(node, operands)
    except InvalidGraph:
        return  # evaluating the node says what is wrong with it
    for result in results.values():
        count = math.prod(shape := [dim.dim_value for dim in result.tensor_type.shape.dim])
        if count > MOST_JUDGED:
            raise SetupError(f"{label(node)} would have shape {shape}, and the limit is {MOST_JUDGED:,} elements")
        if held + count > MOST_ELEMENTS:
            raise SetupError(
                f"with {label(node)}, the live tensors come to more than the limit of {MOST_ELEMENTS:,} elements"
            )
        require_room(8 * held + 24 * count, f"computing {label(node)} of shape {shape}")


def _stored_bytes(tensor: TensorProto, folder: Path) -> int:
    if tensor.data_location != TensorProto.EXTERNAL:
        return len(tensor.raw_data)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if length := int(entries.get("length", 0)):
        return abs(length)
    path = folder / entries.get("location", "")
    return max(path.stat().st_size - int(entries.get("offset", 0)), 0) if path.is_file() else 0
