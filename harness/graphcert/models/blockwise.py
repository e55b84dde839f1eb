"""Evaluating a large node block by block, with its results in files."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from graphcert.interface.arrays import Array, Arrays, are_identical, shape_and_type
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.mapped import in_a_file, in_parts
from graphcert.ops.blocks import AFFORDABLE, Block, Blocks
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Node
from graphcert.ops.registry import has_trait, is_random
from graphcert.ops.traits import Trait
from graphcert.oracle.large import result_forms
from graphcert.tensors.types import type_of

LEAST_IN_A_FILE = 2**23  # elements
VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_ROUNDED_ONCE = ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Relu", "Sqrt", "Where", "Concat")


def blocks_of(node: Node, operands: Sequence[Array | None], forms: Arrays) -> list[Block]:
    """Split a node, whose results have these `forms`, into parts that each take little memory, as far as it can be."""
    given = {name: shape_and_type(x) for name, x in zip(node.inputs, operands, strict=True) if x is not None}
    return list(Blocks([node], {**given, **forms}, list(forms)).split(finest=AFFORDABLE))


def wants_blocks(node: Node, operands: Sequence[Array | None], forms: Arrays) -> bool:
    """Tell whether a node has large results, or large weights that it would widen. A view takes no memory."""
    is_view = node.op in VIEWS and operands[0] is not None and operands[0].flags.c_contiguous
    narrow = [x for x in operands if x is not None and x.itemsize == 2 and has_trait(node.op, Trait.SUMS_PRODUCTS)]
    is_large = any(x.size >= LEAST_IN_A_FILE for x in (*forms.values(), *narrow))
    return is_large and bool(forms) and not is_view and not is_random(node.op)


def _results(node: Node, operands: Sequence[Array | None], blocks: Iterable[Block]) -> Iterator[tuple[Block, Arrays]]:
    given = {name: x for name, x in zip(node.inputs, operands, strict=True) if x is not None}
    return ((block, Evaluator().outputs(block.graph, block.take(given, block.graph.inputs))) for block in blocks)


def in_blocks(node: Node, operands: Sequence[Array | None], forms: Arrays, blocks: Sequence[Block]) -> list[Array]:
    whole = {
        name: (in_a_file if x.size >= LEAST_IN_A_FILE else np.empty)(x.shape, x.dtype) for name, x in forms.items()
    }
    for block, results in _results(node, operands, blocks):
        for name, part in results.items():
            whole[name][block.index(name)] = part
    return [whole.get(name, np.zeros(0)) for name in node.outputs]


def is_plain_result(node: Node, values: Arrays) -> bool:
    """Tell whether a node that moves floats or rounds once has given the very bits that we compute, all finite.

    Those are right under every declaration, and comparing with them takes a tenth of the time that bounds do.
    """
    names = [name for name in (*node.inputs, *node.outputs) if name]
    if not (node.op in _ROUNDED_ONCE or has_trait(node.op, Trait.MOVES)) or not all(name in values for name in names):
        return False
    operands = [values[name] if name else None for name in node.inputs]
    actual = {name: values[name] for name in node.outputs if name}
    try:
        forms = result_forms(node, operands)
        if not all(
            type_of(x).is_float and name in forms and x.shape == forms[name].shape for name, x in actual.items()
        ):
            return False
        if node.op in VIEWS:
            return _are_same_and_finite(Evaluator().node(node, operands)[0], actual[node.outputs[0]])
        blocks = Blocks([node], {name: shape_and_type(values[name]) for name in names}, list(forms)).split(AFFORDABLE)
        return all(
            _are_same_and_finite(x, actual[name][block.index(name)])
            for block, results in _results(node, operands, blocks)
            for name, x in results.items()
        )
    except (CannotJudge, InvalidGraph):
        return False


def _are_same_and_finite(ours: Array, theirs: Array) -> bool:
    return all(are_identical(a, b) and np.isfinite(a).all() for a, b in in_parts(ours, theirs))
