"""The fused activations and normalisations."""

from functools import partial

import numpy as np

from graphcert_backends.microsoft.writing import Body, Choices, Example, example, operator

_EPSILON = 1e-12


def _gelu(approximate: str, b: Body) -> None:
    b.attributes()
    b.require(bias=b.shapes["x"][-1:])
    b.op("Gelu", b.plus("x", "bias"), out="y", approximate=approximate)


def _bias_gelu(b: Body) -> None:
    b.require(x=[*b.shapes["x"][:-1], *b.shapes["bias"]])
    _gelu("none", b)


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
    b.require(**dict.fromkeys(("beta", "bias"), b.shapes["gamma"]), gamma=shape[-1:])
    if len(shape) not in (2, 3) or b.shapes["skip"] not in (shape, shape[-2:], [1, *shape[-2:]]):
        raise ValueError("the skip does not fit the input")
    b.op("Identity", b.plus(b.op("Add", "x", "skip"), "bias"), out="sum")
    b.op(op, "sum", "gamma", *{"beta"} & b.shapes.keys(), out="y", epsilon=epsilon)


def _draw_skip_norm(has_beta: bool, c: Choices) -> Example:
    shape = _rows(c)
    skip = c.floats(*c.one(shape, shape, (1, *shape[1:]), shape[1:]))
    parameters = [c.floats(shape[-1]), *(c.perhaps(shape[-1]) for _ in range(1 + has_beta))]
    outputs = c.one(["y"], ["y", "", "", "sum"])
    return example([c.floats(*shape), skip, *parameters], outputs, epsilon=c.one(None, 1e-5, 0.25))


def _embed_norm(b: Body) -> None:
    epsilon, _ = b.attributes(epsilon=_EPSILON, mask_index_type=1)
    (_, length), (_, width) = b.shapes["ids"], b.shapes["words"]
    b.require(segment_ids=b.shapes["ids"], mask=b.shapes["ids"], gamma=[width], beta=[width])
    b.require(places=[b.shapes["places"][0], width])
    places = "place_ids" if "place_ids" in b.shapes else b.counting(0, length)
    total = b.op("Add", b.op("Gather", "words", "ids"), b.op("Gather", "places", places))
    if "segment_ids" in b.shapes:
        b.require(segments=[b.shapes["segments"][0], width])
        total = b.op("Add", total, b.op("Gather", "segments", "segment_ids"))
    b.op("LayerNormalization", b.op("Identity", total, out="sum"), "gamma", "beta", out="y", epsilon=epsilon)
    b.op("ReduceSum", "mask" if "mask" in b.shapes else b.op("Sub", "ids", "ids"), b.ints(1), out="lengths", keepdims=0)


def _draw_embed_norm(c: Choices) -> Example:
    (batch, length, width), has_segments = _rows(c), c.one(True, False)
    ids, segment_ids, place_ids = (c.rng.integers(0, count, (batch, length), np.int32) for count in (9, 2, 6))
    mask = (np.arange(length) < c.rng.integers(1, length + 1, (batch, 1))).astype(np.int32)
    tables = c.floats(9, width), c.floats(6, width), c.floats(2, width) if has_segments else None
    arrays = [ids, segment_ids if has_segments else None, *tables, c.floats(width), c.floats(width)]
    outputs = ["y", "lengths", "sum"][: c.one(2, 3)]
    return example([*arrays, c.one(None, mask), c.one(None, place_ids)], outputs, epsilon=c.one(None, 0.25))


OPERATORS = [
    operator("Gelu", "x", "y", partial(_gelu, "none"), lambda c: example([c.floats(*_rows(c), scale=2)])),
    operator("FastGelu", "x bias", "y", partial(_gelu, "tanh"), partial(_draw_biased, True)),
    operator("BiasGelu", "x bias", "y", _bias_gelu, partial(_draw_biased, False)),
    operator("QuickGelu", "x", "y", _quick_gelu, lambda c: example([c.floats(*_rows(c))], alpha=c.one(None, 1.0, 0.5))),
    operator(
        "SkipLayerNormalization",
        "x skip gamma beta bias",
        "y mean inverse sum",
        partial(_skip_norm, "LayerNormalization"),
        partial(_draw_skip_norm, True),
    ),
    operator(
        "SkipSimplifiedLayerNormalization",
        "x skip gamma bias",
        "y mean inverse sum",
        partial(_skip_norm, "RMSNormalization"),
        partial(_draw_skip_norm, False),
    ),
    operator(
        "EmbedLayerNormalization",
        "ids segment_ids words places segments gamma beta mask place_ids",
        "y lengths sum",
        _embed_norm,
        _draw_embed_norm,
    ),
]
