"""The fused activations and normalisations."""

from functools import partial

import numpy as np
from onnx import TensorProto

from graphcert_backends.microsoft.writing import FLOATS, Body, Choices, Example, example, operator, require

_EPSILON = 1e-12


def _gelu(approximate: str, b: Body) -> None:
    b.attributes()
    b.require("bias", b.shapes["x"][-1:])
    b.op("Gelu", b.plus("x", "bias"), out="y", approximate=approximate)


def _bias_gelu(approximate: str, b: Body) -> None:
    require(b.shapes["x"], "x must have an axis")
    _gelu(approximate, b)


def _quick_gelu(b: Body) -> None:
    (alpha,) = b.attributes(alpha=1.702)
    b.op("Mul", "x", b.op("Sigmoid", b.op("Mul", "x", b.number(alpha, "x"))), out="y")


def _rows(c: Choices) -> tuple[int, ...]:
    return c.one(1, 2), c.one(1, 3, 4), c.one(4, 8, 7, 16, 33)


def _draw_biased(is_optional: bool, c: Choices) -> Example:
    shape = _rows(c)
    return example([c.floats(*shape, scale=2), (c.perhaps if is_optional else c.floats)(shape[-1])])


def _skip_norm(op: str, b: Body) -> None:
    (epsilon,), shape = b.attributes(epsilon=_EPSILON), b.shapes["x"]
    b.without("mean", "inverse")  # which only training fills in
    require(len(shape) in (2, 3) and shape[-1], "x must have 2 or 3 axes, and the last cannot be empty")
    require(epsilon >= 0, "epsilon cannot be negative")
    b.require("gamma beta bias", shape[-1:])
    b.require("skip", shape, shape[-2:], [1, *shape[1:]] if len(shape) == 3 else shape)
    b.op("Identity", b.plus(b.op("Add", "x", "skip"), "bias"), out="sum")
    b.op(op, "sum", "gamma", *{"beta"} & b.shapes.keys(), out="y", epsilon=epsilon)


def _draw_skip_norm(has_beta: bool, c: Choices) -> Example:
    shape = _rows(c)
    skip = c.floats(*c.one(shape, shape, (1, *shape[1:]), shape[1:]))
    parameters = [c.floats(shape[-1]), *(c.perhaps(shape[-1]) for _ in range(1 + has_beta))]
    outputs = c.one(["y"], ["y", "", "", "sum"])
    return example([c.floats(*shape), skip, *parameters], outputs, epsilon=c.one(None, 1e-5, 0.25))


def _embed_norm(b: Body) -> None:
    epsilon, has_index = b.attributes(epsilon=_EPSILON, mask_index_type=1)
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
    (batch, length, width), has_segments = _rows(c), c.one(True, False)
    ids, segment_ids, place_ids = (c.rng.integers(0, count, (batch, length), np.int32) for count in (9, 2, 6))
    mask = (np.arange(length) < c.rng.integers(1, length + 1, (batch, 1))).astype(np.int32)
    tables = c.floats(9, width), c.floats(6, width), c.floats(2, width) if has_segments else None
    arrays = [ids, segment_ids if has_segments else None, *tables, c.floats(width), c.floats(width)]
    outputs = ["y", "lengths", "sum"][: c.one(2, 3)]
    return example([*arrays, c.one(None, mask), c.one(None, place_ids)], outputs, epsilon=c.one(None, 0.25))


_activation = partial(operator, floats=f"{FLOATS} double")

OPERATORS = [
    _activation("Gelu", "x", "y", partial(_gelu, "none"), lambda c: example([c.floats(*_rows(c), scale=2)])),
    _activation("FastGelu", "x bias?", "y", partial(_bias_gelu, "tanh"), partial(_draw_biased, True)),
    _activation("BiasGelu", "x bias", "y", partial(_bias_gelu, "none"), partial(_draw_biased, False)),
    _activation(
        "QuickGelu", "x", "y", _quick_gelu, lambda c: example([c.floats(*_rows(c))], alpha=c.one(None, 1.0, 0.5))
    ),
    operator(
        "SkipLayerNormalization",
        "x skip gamma beta? bias?",
        "y mean inverse sum",
        partial(_skip_norm, "LayerNormalization"),
        partial(_draw_skip_norm, True),
    ),
    operator(
        "SkipSimplifiedLayerNormalization",
        "x skip gamma bias?",
        "y mean inverse sum",
        partial(_skip_norm, "RMSNormalization"),
        partial(_draw_skip_norm, False),
    ),
    operator(
        "EmbedLayerNormalization",
        "ids:int32 segment_ids?:int32 words places segments? gamma beta mask?:int32 place_ids?:int32",
        "y lengths sum",
        _embed_norm,
        _draw_embed_norm,
        "float float16",
    ),
]
