"""FusedMatMul. MatMulNBits has a record in the harness, since its weights are too many for a function body."""

from typing import Any

import numpy as np

from graphcert_backends.microsoft.writing import FLOATS, Body, Choices, Example, example, operator, require


def _order(rank: int, swaps: int, moves_batch: int) -> list[int]:
    """Return the order of an operand's axes. With `moves_batch`, its rows come first, and the batch axes follow."""
    order = [*range(1, rank - 1), 0, rank - 1] if moves_batch and rank > 2 else list(range(rank))
    return [*order[:-2], *order[-2:][:: -1 if swaps else 1]]


def _fused(b: Body) -> None:
    alpha, *flags = b.attributes(alpha=1.0, transA=0, transBatchA=0, transB=0, transBatchB=0)
    ranks = {len(b.shapes["a"]), len(b.shapes["b"])}
    require(min(ranks) > 0, "it takes no scalar")
    require(not any(flags[1::2]) or min(ranks) == max(ranks) > 2, "transBatch needs operands of one rank, at least 3")
    left, right = (
        b.op("Transpose", name, perm=_order(len(b.shapes[name]), *own))
        for name, own in (("a", flags[:2]), ("b", flags[2:]))
    )
    b.op("Mul", b.op("MatMul", left, right), b.number(alpha, "a"), out="y")


def _draw_fused(c: Choices) -> Example:
    batch, (rows, depth, columns) = c.one((), (2,), (2, 3)), (c.one(1, 2, 3, 8, 17) for _ in range(3))
    arrays, flags = [], dict[str, Any]()
    for side, shape in (("A", (*batch, rows, depth)), ("B", (*batch, depth, columns))):
        swaps, moves = c.one(None, 0, 1), c.one(None, None, 1 if batch else 0)
        arrays.append(c.floats(*shape).transpose(np.argsort(_order(len(shape), swaps, moves))).copy())
        flags |= {f"trans{side}": swaps, f"transBatch{side}": moves}
    return example(arrays, alpha=c.one(None, 0.5, -3.0), **flags)


OPERATORS = [operator("FusedMatMul", "a b", "y", _fused, _draw_fused, f"{FLOATS} double")]
