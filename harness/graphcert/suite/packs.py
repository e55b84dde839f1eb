"""Independent cases side by side in one model, which a slow compiler takes in less time than one by one."""

from collections.abc import Sequence

from onnx import GraphProto, ModelProto, compose

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import Case, GraphCase
from graphcert.ops.registry import OPERATORS
from graphcert.ops.traits import Trait
from graphcert.tensors.types import FLOATS

_FLOAT_CODES = {each.code for each in FLOATS}


def pack_kind(case: Case) -> tuple[int, int] | None:
    """Return what cases must have in common to share a model, or None if this one cannot share any.

    A random node cannot, since its rule may compile it again on purpose.
    """
    if not isinstance(case, GraphCase) or len(case.model.opset_import) != 1 or case.model.functions:
        return None
    operators = [OPERATORS.get(node.op_type) for node in case.model.graph.node]
    is_plain = all(
        operator and not (operator.random or operator.traits & (Trait.UNROLLS | Trait.CONTAINS))
        for operator in operators
    )
    return (case.model.ir_version, case.model.opset_import[0].version) if is_plain else None


def whole_graph_traits(case: GraphCase) -> tuple[bool, ...]:
    """Tell whether a case has inputs, weights, floats and results with elements.

    A compiler may take another path for a graph that lacks one of these, and a mixed pack would lack none.
    """
    graph = case.model.graph
    types = [value.type.tensor_type for value in (*graph.input, *graph.output)]
    lengths = ([dim.dim_value for dim in x.type.tensor_type.shape.dim if not dim.dim_param] for x in graph.output)
    has_floats = any(each.elem_type in _FLOAT_CODES for each in types)
    return bool(graph.input), bool(graph.initializer), has_floats, any(0 not in shape for shape in lengths)


def packed(cases: Sequence[GraphCase]) -> GraphCase:
    """Join cases into one, with as many runs as the longest. One that has no more gets its first inputs again."""
    first = cases[0].model
    model = ModelProto(ir_version=first.ir_version, opset_import=first.opset_import, producer_name="graphcert")
    runs: list[dict[str, Array]] = [{} for _ in range(max(len(case.runs) for case in cases))]
    for position, case in enumerate(cases):
        model.graph.MergeFrom(_prefixed(case.model.graph, _prefix(position)))
        for number, run in enumerate(runs):
            inputs = case.runs[number if number < len(case.runs) else 0]
            run.update((_prefix(position) + name, values) for name, values in inputs.items())
    model.graph.name = "pack"
    return GraphCase(model, runs[0], runs[1:])


def answers_to(case: GraphCase, position: int, answers: Sequence[Arrays]) -> list[Arrays]:
    """Return one case's part of what its pack returned."""
    prefix = _prefix(position)
    return [
        {name.removeprefix(prefix): values for name, values in outputs.items() if name.startswith(prefix)}
        for outputs in answers[: len(case.runs)]
    ]


def _prefix(position: int) -> str:
    return f"c{position}_"


def _prefixed(graph: GraphProto, prefix: str) -> GraphProto:
    graph = compose.add_prefix_graph(graph, prefix)
    # One symbol is one length throughout a model.
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
    return graph
