"""Recurrent layers as wide and as long as real ones, where a compiler takes other kernels than for a few elements."""

import numpy as np

from graphcert.generate.compositions import first_fit, valid_graph
from graphcert.generate.validation import ValidGraph
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Builder
from graphcert.ops.families.recurrent import GATES
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.tensors.draw import Draw


def wide_layer(draw: Draw, op: str) -> ValidGraph | None:
    return first_fit(lambda: _layer(draw, op), 3)


def _layer(draw: Draw, op: str) -> ValidGraph:
    size, width = draw.choice((16, 33, 64, 128, 257)), draw.choice((8, 17, 64, 130))
    steps, batch = draw.choice((2, 9, 40 if size > 64 else 130)), draw.choice((1, 3, 9))
    direction = draw.choice(("forward", "bidirectional", "reverse"))
    directions, rows, rng = 1 + (direction == "bidirectional"), GATES[op] * size, draw.rng()

    def uniform(limit: float, *shape: int) -> Array:
        return rng.uniform(-limit, limit, shape).astype(np.float32)

    builder = Builder(min(draw.opset, DEFAULT_OPSET))
    x = builder.input("x", uniform(1, steps, batch, width))
    # A row of the recurrent weights sums to well under 1, so that errors die down and the bounds stay tight.
    weights = uniform(width**-0.5, directions, rows, width), uniform(0.5 / size, directions, rows, size)
    bias = uniform(0.5, directions, 2 * rows)
    lengths = builder.input("lengths", rng.integers(1, steps + 1, batch, np.int32)) if draw.boolean(0.3) else None
    names = ("h", "c")[: 1 + (op == "LSTM")]
    states = [builder.input(name, uniform(1, directions, batch, size)) for name in names] * draw.boolean()
    options = {"linear_before_reset": draw.integer(0, 1)} if op == "GRU" else {}
    results = builder.op_with_outputs(
        1 + len(names), op, x, *weights, bias, lengths, *states, hidden_size=size, direction=direction, **options
    )
    return valid_graph(results)
