"""Embeddings of words and of positions."""

import math

import ml_dtypes
import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
from graphcert_backends.microsoft.writing import Body, Choices, Example, example, operator, require

_CODES = "uint8|int4|uint4"


def _embed_norm(b: Body) -> None:
    epsilon, has_index = b.attributes(epsilon=1e-12, mask_index_type=1)
    (batch, length), (_, width) = b.shape("ids", 2), b.shape("words", 2)
    require(width and epsilon >= 0, "an embedding cannot be empty, nor epsilon negative")
    require("lengths" in b.wanted or "sum" in b.wanted or not has_index, "mask_index_type asks for a second output")
    b.require("segment_ids mask", [batch, length])
    b.require("place_ids", [batch, length], [1, length])
    b.require("gamma beta", [width])
    b.require_together("segment_ids", "segments")

    def rows(table: str, ids: str) -> str:
        count, _ = b.shape(table, 2)
        b.require(table, [count, width])
        return b.op("Gather", table, b.within(ids, 0, count - 1) if ids in b.shapes else b.counting(0, length))

    total = b.op("Add", rows("words", "ids"), rows("places", "place_ids"))
    if "segments" in b.shapes:
        total = b.op("Add", total, rows("segments", "segment_ids"))
    b.op("LayerNormalization", b.op("Identity", total, out="sum"), "gamma", "beta", out="y", epsilon=epsilon)
    # The schema says "position of first 0 in mask, or number of words". They differ if a 1 follows a 0.
    if "mask" in b.shapes:
        mask = b.within("mask", 0, 1)
        zeros_so_far = b.op("CumSum", b.op("Sub", b.number(1, mask), mask), b.op("Constant", value_int=1))
        counted = [b.op("Cast", b.op("Equal", zeros_so_far, b.number(0, mask)), to=TensorProto.INT32), mask]
    else:  # of which it says nothing
        counted = [b.op("Expand", b.number(flag, "ids"), b.ints(batch, length)) for flag in (0, 1)]
    first_zero, words = (b.op("ReduceSum", each, b.ints(1), keepdims=0) for each in counted)
    b.either(first_zero, words, out="lengths")


def _draw_embed_norm(c: Choices) -> Example:
    (batch, length, width), has_segments = (c.one(1, 2), c.one(1, 3, 4), c.one(4, 8, 7, 16, 33)), c.one(True, False)
    ids, segment_ids, place_ids = (c.rng.integers(0, count, (batch, length), np.int32) for count in (9, 2, 6))
    mask = (np.arange(length) < c.rng.integers(1, length + 1, (batch, 1))).astype(np.int32)
    tables = c.floats(9, width), c.floats(6, width), c.floats(2, width) if has_segments else None
    arrays = [ids, segment_ids if has_segments else None, *tables, c.floats(width), c.floats(width)]
    outputs = ["y", "lengths", "sum"][: c.one(2, 3)]
    return example([*arrays, c.one(None, mask), c.one(None, place_ids)], outputs, epsilon=c.one(None, 0.25))


def _rotary(b: Body) -> None:
    heads, turned, interleaved, scale = b.attributes(num_heads=0, rotary_embedding_dim=0, interleaved=0, scale=1.0)
    shape, (positions, angles) = b.shapes["x"], b.shape("cosines", 2)
    require(len(shape) in (3, 4) and angles, "x must have 3 or 4 axes, and cosines cannot be empty")
    require(heads or not turned, "rotary_embedding_dim needs num_heads")
    batch, length = shape[0], shape[-2]
    size = shape[3] if len(shape) == 4 else shape[2] // heads if heads else 2 * angles
    require(2 * angles <= size and shape[-1] % size == 0 and length <= positions, "cosines do not fit x")
    require(turned or 2 * angles == size, "cosines must cover half of a head")
    if scale != 1 or turned not in (0, 2 * angles) or 0 in shape:
        raise Unsupported("it has a scale, more cosines than it uses, or no elements")
    b.require("sines", [positions, angles])
    b.require("places", [batch, length], [1], [])
    if b.shapes["places"] == [batch, length]:
        places = b.within("places", 0, positions - 1)
    else:  # that of the first token
        places = b.op("Add", b.within("places", 0, positions - length), b.counting(0, length))
    settings = {"interleaved": interleaved, "rotary_embedding_dim": 2 * angles, "num_heads": shape[-1] // size}
    b.op("RotaryEmbedding", "x", "cosines", "sines", b.op("Expand", places, b.ints(batch, length)), out="y", **settings)


def _draw_rotary(c: Choices) -> Example:
    batch, heads, length, size = c.one(1, 2), c.one(1, 2, 3), c.one(1, 3, 4), c.one(4, 8, 16, 20, 64)
    turned = c.one(None, None, size, size // 2)
    x = c.floats(*c.one((batch, length, heads * size), (batch, heads, length, size)))
    count = 4100 if c.long("table") else 9
    places = c.one(c.rng.integers(0, count, (batch, length)), c.rng.integers(0, count + 1 - length, 1))
    attributes = {"num_heads": turned and heads, "rotary_embedding_dim": turned, "interleaved": c.one(None, 0, 1)}
    return example([x, places, *c.angles(count, (turned or size) // 2)], **attributes)


def _quantized_rows(b: Body) -> None:
    bits, size, gathered, blocked = b.attributes(bits=4, block_size=128, gather_axis=0, quantize_axis=1)
    shape, ids, is_bytes = list(b.shapes["table"]), b.shapes["ids"], b.types["table"] == "uint8"
    require(size >= 16 and size.bit_count() == 1, "block_size must be a power of two, at least 16")
    require(all(axis in range(-len(shape), len(shape)) for axis in (gathered, blocked)), "it has no such axis")
    require(bits in ((2, 4, 8) if is_bytes else (4,)), "bits must be 4, or with uint8 also 2 or 8")
    require(b.types.get("zeros", b.types["table"]) == b.types["table"], "zeros must have the type of the table")
    gathered, blocked, in_a_byte = gathered % len(shape), blocked % len(shape), 8 // bits if is_bytes else 1
    require(not (is_bytes and gathered), "a table of uint8 must be gathered along its first axis")
    if 0 in (*shape, *ids) or (is_bytes and not 0 < blocked == len(shape) - 1):
        raise Unsupported("it is empty, or its blocks do not lie along its packed axis")
    shape[-1] *= in_a_byte
    blocks = [math.ceil(n / size) if axis == blocked else n for axis, n in enumerate(shape)]
    b.require("scales", blocks)
    b.require("zeros", [*blocks[:-1], math.ceil(blocks[-1] / in_a_byte)])  # each row is padded to a whole byte
    # The schema gives zeros for an index beyond the table, where older kernels refuse it.
    rows = b.op("Mod", b.within("ids", -shape[gathered], shape[gathered] - 1), b.number(shape[gathered], "ids"))

    def taken(name: str) -> str:
        is_by_block = name != "table"
        places = b.op("Div", rows, b.number(size, rows)) if is_by_block and gathered == blocked else rows
        x = b.op("Gather", name, places, axis=gathered)
        if name != "scales":
            x = b.codes(x, bits, "scales", *ids, *shape[1:-1]) if is_bytes else b.op("CastLike", x, "scales")
        if not is_by_block or gathered == blocked:
            return x
        block_of = b.op("Div", b.counting(0, shape[blocked]), b.ints(size))
        return b.op("Gather", x, block_of, axis=blocked + (len(ids) - 1) * (blocked > gathered))

    zeros = taken("zeros") if "zeros" in b.shapes else b.number(2 ** (bits - 1) * is_bytes, "scales")
    b.op("Mul", b.op("Sub", taken("table"), zeros), taken("scales"), out="y")


def _draw_quantized_rows(c: Choices) -> Example:
    dtype, size = c.one(np.uint8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4), c.one(16, 32, 128)
    bits = c.one(4, 4, 8, 2) if dtype is np.uint8 else 4
    in_a_byte, gathered, blocked = (8 // bits, 0, 1) if dtype is np.uint8 else (1, c.one(0, 0, 1), c.one(1, 1, 0))
    shape = [c.one(5, 8), size * c.one(1, 2, 3, 5) - c.one(0, 0, 8)][:: 1 if blocked else -1]
    if c.long("table"):
        shape, size = [1100, 16] if blocked else [16, 1100], 16
    blocks = [math.ceil(n / size) if axis == blocked else n for axis, n in enumerate(shape)]
    table, zeros = (c.codes(rows, math.ceil(count / in_a_byte)).astype(dtype) for rows, count in (shape, blocks))
    ids = c.rng.integers(
        c.one(0, 0, -shape[gathered]), shape[gathered], c.one((4,), (2, 3), (1, 1)), c.one(np.int64, np.int32)
    )
    attributes = {"bits": bits, "block_size": size, "gather_axis": gathered, "quantize_axis": blocked}
    return example([table, ids, c.floats(*blocks), c.one(None, zeros)], **attributes)


OPERATORS = [
    operator(
        "EmbedLayerNormalization",
        "ids:int32 segment_ids?:int32 words places segments? gamma beta mask?:int32 place_ids?:int32",
        "y lengths sum",
        _embed_norm,
        _draw_embed_norm,
        "float float16",
    ),
    operator("RotaryEmbedding", "x places:int64 cosines sines", "y", _rotary, _draw_rotary),
    operator(
        "GatherBlockQuantized",
        f"table:{_CODES} ids:int32|int64 scales zeros?:{_CODES}",
        "y",
        _quantized_rows,
        _draw_quantized_rows,
        constants=(0, 2, 3),
    ),
]
