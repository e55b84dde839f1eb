"""If, Loop, Scan and SequenceMap, as the nodes of their subgraphs that run on the values at hand."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops.builder import Builder, Tensor, stacked
from graphcert.ops.composite import composite
from graphcert.ops.custom import captured
from graphcert.ops.families import control_flow_draws as draws
from graphcert.ops.families.sequences import SEQUENCED, elements, sequence_of
from graphcert.ops.graph import Graph, Node, TensorType
from graphcert.ops.operator import Operator
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import SUMMED
from graphcert.tensors.types import UNTYPED

MOST_TRIPS = 4096


def _single(x: Tensor) -> int:
    if x.example.size != 1:
        raise InvalidGraph("a condition or a trip count has one element")
    return int(x.builder.assume(x).item())


def _called(builder: Builder, body: Graph, outer: Mapping[str, Tensor | None], *arguments: Tensor) -> list[Tensor]:
    if len(arguments) != len(body.inputs):
        raise InvalidGraph(f"a subgraph takes {len(body.inputs)} inputs, and is given {len(arguments)}")
    return builder.inline(body, {**outer, **dict(zip(body.inputs, arguments, strict=True))})


def _gathered(builder: Builder, parts: Sequence[Tensor], declared: TensorType, axis: int = 0) -> Tensor:
    """Stack the parts of a scan output. After no trip at all, only the body's declaration gives its shape and type."""
    if len({part.shape for part in parts}) > 1:
        raise InvalidGraph("a scan output changes its shape")
    if parts:
        return stacked(parts, axis % (len(parts[0].shape) + 1))
    if declared.type is UNTYPED or declared.shape is None or not all(isinstance(n, int) for n in declared.shape):
        raise CannotJudge("ONNX does not say what shape a scan output has after no trips")
    return builder.constant(np.expand_dims(declared.zeros(), axis).take([], axis))


def _if(node: Node, *tensors: Tensor) -> tuple[Tensor, ...]:
    branch = node.get("then_branch" if _single(tensors[0]) else "else_branch")
    return tuple(_called(tensors[0].builder, branch, captured(node, tensors)))


def _loop(node: Node, *tensors: Tensor | None) -> tuple[Tensor, ...]:
    if not any(node.operands[:2]):
        raise CannotJudge("this Loop has no trip count and no condition, so it never ends")
    body, builder, outer = node.get("body"), next(filter(None, tensors)).builder, captured(node, tensors)
    limit, given = (*tensors[: len(node.operands)], None)[:2]
    carried, rows = list(filter(None, tensors[2 : len(node.operands)])), []
    condition = given or builder.constant(np.array(True))
    for trip in count():
        if (limit and trip >= _single(limit)) or (given and not _single(condition)):
            break
        if trip >= MOST_TRIPS:
            raise CannotJudge(f"there is no rule for a Loop of more than {MOST_TRIPS} trips")
        condition, *results = _called(builder, body, outer, builder.constant(np.array(trip)), condition, *carried)
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    declared = list(body.outputs.values())[1 + len(carried) :]
    return *carried, *(_gathered(builder, [row[at] for row in rows], each) for at, each in enumerate(declared))


def _carried_fit(node: Node, *arrays: Array | None) -> bool:
    """Tell whether the initial carried values have the shapes that the body declares. ONNX's checker skips this."""
    return all(
        x is None
        or shape is None
        or type_.nesting
        or (len(shape) == x.ndim and all(n == m or not isinstance(n, int) for n, m in zip(shape, x.shape, strict=True)))
        for x, (type_, shape) in zip(arrays[2:], list(node.get("body").inputs.values())[2:], strict=False)
    )


def _scanned(
    node: Node,
    outer: Mapping[str, Tensor | None],
    operands: Sequence[Tensor],
    directions: str = "scan_input_directions",
) -> tuple[Tensor, ...]:
    body, builder, width = node.get("body"), operands[0].builder, node.get("num_scan_inputs")
    state, scanned, rows = list(operands[:-width]), operands[-width:], []
    axes = [axis % len(x.shape) for x, axis in zip(scanned, node.get("scan_input_axes", [0] * width), strict=True)]
    if len(lengths := {x.shape[axis] for x, axis in zip(scanned, axes, strict=True)}) != 1:
        raise InvalidGraph("the scan inputs differ in length")
    (length,), ways = lengths, list(zip(scanned, axes, node.get(directions, [0] * width), strict=True))
    for trip in range(length):
        slices = (x.at(axis, length - 1 - trip if is_reversed else trip) for x, axis, is_reversed in ways)
        results = _called(builder, body, outer, *state, *slices)
        if any(new.shape != old.shape for new, old in zip(results, state, strict=False)):
            raise InvalidGraph("a state of a Scan changes its shape")
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    declared = list(body.outputs.values())[len(state) :]
    settings = (node.get(f"scan_output_{name}", [0] * len(declared)) for name in ("axes", "directions"))
    return *state, *(
        _gathered(builder, [row[at] for row in rows][:: -1 if prepends else 1], each, axis)
        for at, (each, axis, prepends) in enumerate(zip(declared, *settings, strict=True))
    )


def _scan(node: Node, *tensors: Tensor) -> tuple[Tensor, ...]:
    return _scanned(node, captured(node, tensors), tensors[: len(node.operands)])


def _batched_scan(node: Node, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Expand a Scan of opset 8, which has a batch axis in front of everything."""
    lengths, *operands = tensors[: len(node.operands)]
    if lengths and (lengths.builder.assume(lengths) != operands[-1].shape[1]).any():
        raise CannotJudge("ONNX leaves the padding of a Scan's shorter sequences undefined")
    outer, batch = captured(node, tensors), range(operands[0].shape[0])
    rows = [_scanned(node, outer, [x.at(0, index) for x in operands], "directions") for index in batch]
    return tuple(stacked(parts) for parts in zip(*rows, strict=True))


def _map(node: Node, *tensors: Tensor) -> tuple[Tensor, ...]:
    body, builder, length = node.get("body"), tensors[0].builder, tensors[0].shape[0]
    columns = [elements(x) if x.type.nesting else [x] * length for x in tensors[: len(node.operands)]]
    if any(len(column) != length for column in columns):
        raise InvalidGraph("the sequences differ in length")
    rows = [_called(builder, body, captured(node, tensors), *arguments) for arguments in zip(*columns, strict=True)]
    declared = enumerate(body.outputs.values())
    return tuple(sequence_of(builder, [row[at] for row in rows], each.type) for at, each in declared)


def _unrolled(operator: Operator) -> Operator:
    return operator.having(Trait.HAS_BODY | Trait.UNROLLS, rounds=False)


_VALUES = Subject(range(4), SUMMED, position=None, empty=False, unless=draws.lacks_arithmetic)

OPERATORS = [
    _unrolled(composite("If", _if, draw=draws.branches, subject=_VALUES)),
    _unrolled(composite("Loop", _loop, draw=draws.loop, subject=_VALUES, constraint=_carried_fit)),
    _unrolled(
        composite(
            "Scan",
            _scan,
            draw=draws.scan,
            subject=Subject(range(1, 4), SUMMED, position=None, empty=False, unless=draws.lacks_arithmetic),
            since=9,
            earlier=_unrolled(composite("Scan", _batched_scan, since=8, draw=draws.batched_scan)),
        )
    ),
    _unrolled(
        composite(
            "SequenceMap",
            _map,
            draw=draws.sequence_map,
            subject=Subject(
                range(4), SUMMED, unless=lambda *key: SEQUENCED.unless(*key) or draws.lacks_arithmetic(*key)
            ),
            traits=Trait.CONTAINS,
        )
    ),
]
