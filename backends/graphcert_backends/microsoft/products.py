"""FusedMatMul and MatMulNBits."""

import itertools
import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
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


def _codes(b: Body, packed: str, bits: int, rows: int) -> str:
    """Unpack the codes of each row, taking those of each byte from its low bits up."""
    shifts = b.op("Cast", b.ints(*range(0, 8, bits)), to=TensorProto.UINT8)
    shifted = b.op("BitShift", b.reshaped(packed, rows, -1, 1), shifts, direction="RIGHT")
    return b.reshaped(b.op("CastLike", b.op("BitwiseAnd", shifted, b.number(2**bits - 1, packed)), "a"), rows, -1)


def _n_bits(b: Body) -> None:
    depth, columns, bits, size, accuracy = b.attributes(K=..., N=..., bits=4, block_size=..., accuracy_level=0)
    require(bits in (2, 4, 8), "bits must be 2, 4 or 8")
    require(size >= 16 and size.bit_count() == 1, "block_size must be a power of two, at least 16")
    blocks, rows, is_packed = math.ceil(depth / size), b.shapes["a"][:-1], b.types.get("zeros") == "uint8"
    b.require("a", [*rows, depth])
    b.require("b", *itertools.product((columns, 0), (blocks, 0), (size * bits // 8, 0)))
    b.require("bias", [columns])
    if 0 in b.shapes["b"]:  # an omitted projection, which uses none of the other operands' values
        b.op("Identity", b.plus(b.op("Expand", b.number(0, "a"), b.ints(*rows, columns)), "bias"), out="y")
        return
    if accuracy > 1:
        raise Unsupported("its accuracy_level lets it round its first operand")
    b.without("groups")
    for name, count in (("scales", blocks), ("zeros", math.ceil(blocks * bits / 8) if is_packed else blocks)):
        b.require(name, [columns, count], [columns * count])  # older exporters write them flat
    zeros = "zeros" if "zeros" in b.shapes else b.number(2 ** (bits - 1), "a")
    if is_packed:
        zeros = b.part(_codes(b, "zeros", bits, columns), 1, 0, blocks)
    if "zeros" in b.shapes:
        zeros = b.reshaped(zeros, columns, blocks, 1)
    steps = b.op("Sub", b.reshaped(_codes(b, "b", bits, columns), columns, blocks, size), zeros)
    weights = b.reshaped(b.op("Mul", steps, b.reshaped("scales", columns, blocks, 1)), columns, -1)
    product = b.op("MatMul", "a", b.op("Transpose", b.part(weights, 1, 0, depth)))
    b.op("Identity", b.plus(product, "bias"), out="y")


def _draw_n_bits(c: Choices) -> Example:
    depth, columns, bits, size = c.one(16, 32, 40, 64), c.one(1, 4, 9), c.one(4, 4, 8), c.one(16, 32)
    blocks = math.ceil(depth / size)
    packed, zeros = (
        c.rng.integers(0, 256, shape, np.uint8)
        for shape in ((columns, blocks, size * bits // 8), (columns, math.ceil(blocks * bits / 8)))
    )
    scales = c.floats(columns, blocks, scale=2.0**-bits)
    arrays = [c.floats(*c.one((1,), (3,), (2, 2)), depth), packed, scales, c.one(None, zeros), None, c.perhaps(columns)]
    return example(arrays, K=depth, N=columns, bits=bits, block_size=size)


OPERATORS = [
    operator("FusedMatMul", "a b", "y", _fused, _draw_fused, f"{FLOATS} double"),
    operator("MatMulNBits", "a b:uint8 scales zeros?:uint8|T groups?:int32 bias?", "y", _n_bits, _draw_n_bits),
]
