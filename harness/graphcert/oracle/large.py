"""Judging large tensors: by equality where they are exact, and otherwise block by block."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import helper

from graphcert.interface.arrays import Array, Arrays, are_identical
from graphcert.interface.errors import InvalidGraph, SetupError
from graphcert.interface.failure import Failure, FailureLog
from graphcert.interface.numerics import Numerics
from graphcert.interface.room import require_room
from graphcert.ops.blocks import AFFORDABLE, Block, Blocks, Index
from graphcert.ops.graph import Graph, Node, needed_for
from graphcert.ops.registry import FOREIGN, OPERATORS, is_random
from graphcert.ops.validity import inferred_results
from graphcert.oracle.bounds import Deviation
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.exact import evaluate
from graphcert.oracle.judge import judge_graph, judge_tensor
from graphcert.oracle.wrong_values import joined
from graphcert.tensors.form import require_form_and_values, require_names
from graphcert.tensors.interval import Interval

LARGE = 2**18  # elements in all tensors of a graph, from which it is judged in this way
_BYTES = 200  # for each element of a node's operands and results, while its bounds are worked out


class LargeRun:
    """A graph without random nodes, on one set of inputs."""

    def __init__(self, graph: Graph, inputs: Arrays, numerics: Numerics) -> None:
        self._graph, self._numerics = graph, numerics
        self._kept = evaluate(graph, inputs, numerics)
        self.exact, self.shapes_and_types = self._kept.outputs, self._kept.shapes_and_types

    def blocks(self, name: str) -> Iterator[tuple[Block, Arrays]]:
        """Yield the blocks of an output, each with its inputs. An exact output is its own only input."""
        operands = self._kept.operands
        if (known := self.exact.get(name, operands.get(name))) is not None:
            nodes, operands = [Node("Identity", (f"{name}/given",), (name,))], {f"{name}/given": known}
        else:
            unknown = (node for node in self._graph.nodes if not all(each in operands for each in node.outputs if each))
            nodes = needed_for(unknown, [name])[0]
        tensors = {f"{name}/given": self.shapes_and_types[name]} | self.shapes_and_types
        for block in Blocks(nodes, tensors, [name]).split():
            require_room_for(block, name)
            yield block, block.take(operands, block.graph.inputs)

    def judge(self, outputs: Arrays, strict_casts: bool = False, deviation: Deviation = Deviation.LEGAL) -> Evidence:
        require_names(outputs, self._graph.outputs)
        evidence = Evidence()
        with FailureLog() as log:
            for name in (name for name in self.shapes_and_types if name in self._graph.outputs):
                with log.going_on():
                    evidence += self._judge_output(name, outputs, strict_casts, deviation)
        return evidence

    def _judge_output(self, name: str, outputs: Arrays, strict_casts: bool, deviation: Deviation) -> Evidence:
        actual, expected = outputs[name], self.shapes_and_types[name]

        def judge_converted(values: Array) -> Evidence:
            return self._judge_output(name, {**outputs, name: values}, strict_casts, deviation)

        require_form_and_values(name, actual, expected.dtype, expected.shape, judge_converted)
        if name in self.exact and (are_identical(actual, self.exact[name]) or (actual == self.exact[name]).all()):
            return Evidence.checked(actual.size)

        def judged(block: Block, inputs: Arrays) -> Evidence:
            part = block.take(outputs, [name])
            if name in self.exact:
                return judge_tensor(name, part[name], Interval.point(*inputs.values()))
            return judge_graph(block.graph, inputs, part, self._numerics, strict_casts, deviation=deviation)

        parts = (Part(block.index, partial(judged, block, inputs)) for block, inputs in self.blocks(name))
        return judge_parts(outputs, parts)


class Part(NamedTuple):
    """The check of one block of some tensors. `place` says where the block lies in each of them."""

    place: Callable[[str], Index]
    judge: Callable[[], Evidence]


def judge_parts(tensors: Arrays, parts: Iterable[Part]) -> Evidence:
    """Judge tensors block by block. Go on past a wrong block, so the failure shows where all wrong elements lie."""
    evidence, failures = Evidence(), dict[str, list[tuple[Index, Failure]]]()
    for part in parts:
        try:
            evidence += part.judge()
        except Failure as failure:
            if failure.wrong_places is None or (name := failure.details["tensor"]) not in tensors:
                raise
            failures.setdefault(name, []).append((part.place(name), failure.with_traceback(None)))
            failure.__context__ = None  # whose frames hold the block's bounds
    for name, found in failures.items():
        raise joined(tensors[name].shape, found)
    return evidence


def result_forms(node: Node, operands: Sequence[Array | None]) -> dict[str, Array]:
    """Return stand-ins for a node's results, if its operands' shapes and settings give all their shapes and types."""
    forms = {}
    for name, result in inferred_results(node, operands).items():
        tensor = result.tensor_type
        if not (tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)):
            return {}
        shape = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
        if math.prod(shape) > 2**59:  # which NumPy could not even describe
            raise SetupError(f"a {node.op} would have shape {shape}, which is beyond every limit")
        forms[name] = np.broadcast_to(np.zeros((), helper.tensor_dtype_to_np_dtype(tensor.elem_type)), shape)
    names = [name for name in node.outputs if name]
    return {name: forms[name] for name in names} if forms.keys() >= set(names) else {}


def is_splittable(node: Node, tensors: Arrays) -> bool:
    """Tell whether a node is large, and can be judged in blocks. `tensors` has its operands and results."""
    names = [name for name in (*node.inputs, *node.outputs) if name]
    has_rule = (node.op in OPERATORS or node.op in FOREIGN) and not node.objection
    if sum(tensors[name].size for name in names) <= AFFORDABLE or not has_rule or is_random(node.op):
        return False
    try:
        # The operands give the shapes, since a backend's results may have any.
        forms = result_forms(node, [tensors[name] if name else None for name in node.inputs])
    except InvalidGraph:
        return False
    return bool(forms) and all(x.shape == tensors[name].shape for name, x in forms.items())


def require_room_for(block: Block, name: str) -> None:
    require_room(block.peak * _BYTES, f"the bounds of {name}, with {block.peak:,} elements that cannot be taken apart,")
