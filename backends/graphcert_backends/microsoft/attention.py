"""Attention, MultiHeadAttention and GroupQueryAttention."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
from graphcert_backends.microsoft.writing import Body, Choices, Example, example, operator

_FILTER = -10000.0


def _by_head(b: Body, x: str, heads: int) -> str:
    return b.op("Transpose", b.reshaped(x, 0, 0, heads, -1), perm=[0, 2, 1, 3])


def _parts(b: Body, x: str, widths: Sequence[int]) -> list[str]:
    return [b.part(x, -1, end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def _scores(b: Body, query: str, key: str, scale: float) -> str:
    return b.op("Mul", b.op("MatMul", query, b.op("Transpose", key, perm=[0, 1, 3, 2])), b.number(scale, query))


def _masked(b: Body, scores: str, batch: int, keys: int, filter_: float) -> str:
    """By the number of keys in each sequence, or by a flag for each."""
    if "mask" not in b.shapes:
        return scores
    if b.shapes["mask"] == [batch]:
        is_seen = b.op("Less", b.op("CastLike", b.counting(0, keys), "mask"), b.reshaped("mask", batch, 1))
    elif b.shapes["mask"] == [batch, keys]:
        is_seen = b.op("Greater", "mask", b.number(0, "mask"))
    else:
        raise Unsupported("it has another kind of mask")
    added = b.op("Where", is_seen, b.number(0, scores), b.number(filter_, scores))
    return b.op("Add", scores, b.reshaped(added, batch, 1, 1, keys))


def _causal(b: Body, scores: str, queries: int, keys: int) -> str:
    is_seen = b.op("LessOrEqual", b.counting(0, keys), b.reshaped(b.counting(keys - queries, keys), -1, 1))
    return b.op("Where", is_seen, scores, b.op("Div", b.number(-1, scores), b.number(0, scores)))


def _attended(b: Body, scores: str, value: str) -> str:
    by_head = b.op("MatMul", b.op("Softmax", scores), value)
    return b.reshaped(b.op("Transpose", by_head, perm=[0, 2, 1, 3]), 0, 0, -1)


def _attention(b: Body) -> None:
    heads, is_causal, widths, scale, filter_ = b.attributes(
        num_heads=..., unidirectional=0, qkv_hidden_sizes=None, scale=0.0, mask_filter_value=_FILTER
    )
    (batch, queries, depth), (_, total) = b.shapes["x"], b.shapes["weights"]
    widths, past = widths or [total // 3] * 3, b.shapes.get("past", [0] * 5)[3]
    b.require(weights=[depth, sum(widths)], bias=[total], past=[2, batch, heads, past, widths[0] // heads])
    query, *pair = (
        _by_head(b, each, heads) for each in _parts(b, b.plus(b.op("MatMul", "x", "weights"), "bias"), widths)
    )
    if "past" in b.shapes:
        earlier = (b.op("Gather", "past", b.op("Constant", value_int=at)) for at in (0, 1))
        pair = [b.op("Concat", old, new, axis=2) for old, new in zip(earlier, pair, strict=True)]
    b.op("Concat", *(b.op("Unsqueeze", each, b.ints(0)) for each in pair), out="present", axis=0)
    scores = b.plus(_scores(b, query, pair[0], scale or (widths[0] // heads) ** -0.5), "added")
    scores = _masked(b, scores, batch, past + queries, filter_)
    b.op(
        "Identity", _attended(b, _causal(b, scores, queries, past + queries) if is_causal else scores, pair[1]), out="y"
    )


def _with_past(b: Body, key: str, value: str) -> list[str]:
    return [
        b.op("Concat", f"past_{name}", new, axis=2) if f"past_{name}" in b.shapes else new
        for name, new in (("key", key), ("value", value))
    ]


def _multi_head(b: Body) -> None:
    heads, is_causal, scale, filter_ = b.attributes(
        num_heads=..., unidirectional=0, scale=0.0, mask_filter_value=_FILTER
    )
    names = "query", "key", "value"
    if any(len(b.shapes.get(name, ())) != 3 for name in names):
        raise Unsupported("its operands are packed, or already split into heads")
    (batch, queries, width), widths = b.shapes["query"], [b.shapes[name][2] for name in names]
    keys = b.shapes["key"][1] + b.shapes.get("past_key", [0] * 4)[2]
    b.require(key=[batch, b.shapes["value"][1], width], bias=[sum(widths)])
    if is_causal and b.shapes["key"][1] != queries:
        raise Unsupported("it is causal, with another number of keys than queries")
    operands: Sequence[str] = names
    if "bias" in b.shapes:
        operands = [b.op("Add", *pair) for pair in zip(names, _parts(b, "bias", widths), strict=True)]
    query, *pair = (_by_head(b, each, heads) for each in operands)
    key, value = (
        b.op("Identity", x, out=f"present_{name}") for name, x in zip(names[1:], _with_past(b, *pair), strict=True)
    )
    scores = _masked(
        b, b.plus(_scores(b, query, key, scale or (width // heads) ** -0.5), "added"), batch, keys, filter_
    )
    b.op("Identity", _attended(b, _causal(b, scores, queries, keys) if is_causal else scores, value), out="y")


def _group_query(b: Body) -> None:
    heads, shared, scale, cap, rotates, interleaved, window, smooth, is_causal = b.attributes(
        num_heads=...,
        kv_num_heads=...,
        scale=0.0,
        softcap=0.0,
        do_rotary=0,
        rotary_interleaved=0,
        local_window_size=-1,
        smooth_softmax=-1,
        causal=1,
    )
    if window != -1 or smooth > 0 or not is_causal:
        raise Unsupported("it has a local window or a smooth softmax, or is not causal")
    (batch, queries, width), past = b.shapes["query"], b.shapes.get("past_key", [0] * 4)[2]
    size, counts = width // (heads if "key" in b.shapes else heads + 2 * shared), (heads, shared, shared)
    b.require(**dict.fromkeys(("key", "value"), (batch, queries, shared * size)))
    b.require(**dict.fromkeys(("past_key", "past_value"), (batch, shared, past, size)))
    operands = ["query", "key", "value"] if "key" in b.shapes else _parts(b, "query", [n * size for n in counts])
    query, key, value = (_by_head(b, each, n) for each, n in zip(operands, counts, strict=True))
    if rotates:
        places = b.op("Expand", b.counting(past, past + queries), b.ints(batch, queries))
        turned = {"interleaved": interleaved, "rotary_embedding_dim": 2 * b.shapes["cosines"][1]}
        query, key = (b.op("RotaryEmbedding", each, "cosines", "sines", places, **turned) for each in (query, key))
    pair, groups = _with_past(b, key, value), b.ints(*(head // (heads // shared) for head in range(heads)))
    key, value = (b.op("Gather", each, groups, axis=1) for each in pair)
    scores = _scores(b, query, key, scale or size**-0.5)
    if cap:
        scores = b.op("Mul", b.op("Tanh", b.op("Div", scores, b.number(cap, scores))), b.number(cap, scores))
    # Padded sequences and a cache with room to spare leave parts unspecified. Dividing by zero makes all undefined.
    is_full = b.op("Equal", b.op("ReduceMin", "last_places", keepdims=0), b.number(past + queries - 1, "last_places"))
    guard = b.op("CastLike", b.op("Div", b.number(0, "total"), b.op("Cast", is_full, to=TensorProto.INT32)), "query")
    b.op("Add", _attended(b, _causal(b, scores, queries, past + queries), value), guard, out="y")
    length = b.op("Max", b.op("Cast", b.reshaped("total", 1), to=TensorProto.INT64), b.ints(past))
    for name, cache in zip(("key", "value"), pair, strict=True):
        b.op("Add", b.op("Slice", cache, b.ints(0), length, b.ints(2)), guard, out=f"present_{name}")


def _sizes(c: Choices) -> tuple[int, int, int, int]:
    """The batch size, the numbers of queries and of heads, and the size of a head."""
    return c.one(1, 2), c.one(1, 3, 4), c.one(1, 2, 4), c.one(4, 8)


def _draw_mask(c: Choices, batch: int, keys: int) -> Any:
    lengths = c.rng.integers(1, keys + 1, batch, np.int32)
    return c.one(None, lengths, (np.arange(keys) < lengths[:, None]).astype(np.int32))


def _draw_attention(c: Choices) -> Example:
    (batch, queries, heads, size), past, depth = _sizes(c), c.one(0, 0, 2), c.one(4, 6)
    widths = c.one(None, None if past else [heads * size, heads * size, heads * 2])
    total, keys = sum(widths or [3 * heads * size]), past + queries
    arrays = [
        c.floats(batch, queries, depth),
        c.floats(depth, total, scale=0.5),
        c.floats(total),
        _draw_mask(c, batch, keys),
    ]
    arrays += [c.floats(2, batch, heads, past, size), None] if past else [None, c.perhaps(batch, heads, queries, keys)]
    attributes = {"unidirectional": c.one(None, 1), "qkv_hidden_sizes": widths, "scale": c.one(None, 0.25)}
    return example(arrays, ["y", "present"][: 1 + bool(past)], num_heads=heads, **attributes)


def _draw_multi_head(c: Choices) -> Example:
    (batch, queries, heads, size), past, is_causal = _sizes(c), c.one(0, 0, 2), c.one(None, 1)
    new, width = queries if is_causal else c.one(queries, 5), heads * size
    arrays = [*(c.floats(batch, count, width) for count in (queries, new, new)), c.perhaps(3 * width)]
    arrays += [_draw_mask(c, batch, past + new), c.perhaps(batch, heads, queries, past + new)]
    arrays += [c.floats(batch, heads, past, size) for _ in range(2 * bool(past))]
    outputs = ["y", "key", "value"][: 3 if past else 1]
    return example(arrays, outputs, num_heads=heads, unidirectional=is_causal, scale=c.one(None, 0.25))


def _draw_group_query(c: Choices) -> Example:
    (batch, queries, heads, _), past, size, rotates = _sizes(c), c.one(0, 3), 16, c.one(None, 1)
    queries, shared = 1 if past and batch > 1 else queries, c.one(1, heads, max(heads // 2, 1))
    operands = [c.floats(batch, queries, count * size) for count in (heads, shared, shared)]
    arrays = c.one(operands, [np.concatenate(operands, 2), None, None])
    arrays += [c.floats(batch, shared, past, size) if past else None for _ in range(2)]
    arrays += [np.full(batch, past + queries - 1, np.int32), np.array(past + queries, np.int32)]
    arrays += [turn(c.floats(8, size // 2)) for turn in (np.cos, np.sin) if rotates]
    attributes = {"scale": c.one(None, 0.5), "softcap": c.one(None, 2.0), "rotary_interleaved": rotates and c.one(0, 1)}
    return example(arrays, ["y", "key", "value"], num_heads=heads, kv_num_heads=shared, do_rotary=rotates, **attributes)


_CACHED = "y present_key present_value"

OPERATORS = [
    operator("Attention", "x weights bias mask past added", "y present", _attention, _draw_attention),
    operator(
        "MultiHeadAttention",
        "query key value bias mask added past_key past_value",
        _CACHED,
        _multi_head,
        _draw_multi_head,
    ),
    operator(
        "GroupQueryAttention",
        "query key value past_key past_value last_places total cosines sines",
        _CACHED,
        _group_query,
        _draw_group_query,
    ),
]
