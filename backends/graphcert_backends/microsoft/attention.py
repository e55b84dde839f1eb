"""Attention, MultiHeadAttention and GroupQueryAttention."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
from graphcert_backends.microsoft.writing import Body, Choices, Example, example, operator, require

_FILTER = -10000.0


def _by_head(b: Body, x: str, heads: int) -> str:
    return b.op("Transpose", b.reshaped(x, 0, 0, heads, -1), perm=[0, 2, 1, 3])


def _parts(b: Body, x: str, widths: Sequence[int]) -> list[str]:
    return [b.part(x, -1, end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def _queries(b: Body, name: str) -> list[int]:
    if 0 in b.shape(name, 3)[:2]:
        raise Unsupported("it has no queries")
    return b.shapes[name]


def _head_size(width: int, heads: int) -> int:
    require(heads > 0 and width > 0 and width % heads == 0, f"a width of {width} does not split into {heads} heads")
    return width // heads


def _scores(b: Body, query: str, key: str, scale: float) -> str:
    return b.op("Mul", b.op("MatMul", query, b.op("Transpose", key, perm=[0, 1, 3, 2])), b.number(scale, query))


def _masked(b: Body, scores: str, batch: int, keys: int, filter_: float) -> str:
    """Mask the scores, by the number of keys in each sequence or by a flag for each key."""
    if "mask" not in b.shapes:
        return scores
    if b.shapes["mask"] == [batch]:
        is_seen = b.op(
            "Less", b.op("CastLike", b.counting(0, keys), "mask"), b.reshaped(b.within("mask", 0, keys), batch, 1)
        )
    elif b.shapes["mask"] == [batch, keys]:
        is_seen = b.op("Greater", b.within("mask", 0, 1), b.number(0, "mask"))
    else:
        raise Unsupported("it has another kind of mask")
    added = b.op("Where", is_seen, b.number(0, scores), b.number(filter_, scores))
    return b.op("Add", scores, b.reshaped(added, batch, 1, 1, keys))


def _causal(b: Body, scores: str, queries: int, keys: int) -> str:
    is_seen = b.op("LessOrEqual", b.counting(0, keys), b.reshaped(b.counting(keys - queries, keys), -1, 1))
    return b.masked(is_seen, scores)


def _attended(b: Body, scores: str, value: str) -> str:
    return _heads_joined(b, b.op("MatMul", b.op("Softmax", scores), value))


def _heads_joined(b: Body, x: str) -> str:
    return b.reshaped(b.op("Transpose", x, perm=[0, 2, 1, 3]), 0, 0, -1)


def _attention(b: Body) -> None:
    heads, is_causal, widths, scale, filter_ = b.attributes(
        num_heads=..., unidirectional=0, qkv_hidden_sizes=None, scale=0.0, mask_filter_value=_FILTER
    )
    (batch, queries, depth), (_, total) = _queries(b, "x"), b.shape("weights", 2)
    widths, past = widths or [total // 3] * 3, b.shape("past", 5)[3]
    require(len(widths) == 3 and widths[0] == widths[1], "qkv_hidden_sizes must be three, of which the first two agree")
    size, _, value_size = (_head_size(width, heads) for width in widths)
    require(size == value_size or "past" not in b.shapes, "with a past, the values must be as wide as the keys")
    b.require("weights", [depth, sum(widths)])
    b.require("bias", [total])
    b.require("past", [2, batch, heads, past, size])
    b.require("added", *product((batch, 1), (heads, 1), [queries], [past + queries]))
    b.require_together("past", "present")
    query, *pair = (
        _by_head(b, each, heads) for each in _parts(b, b.plus(b.op("MatMul", "x", "weights"), "bias"), widths)
    )
    if "past" in b.shapes:
        earlier = (b.at("past", at) for at in (0, 1))
        pair = [b.op("Concat", old, new, axis=2) for old, new in zip(earlier, pair, strict=True)]
    b.op("Concat", *(b.op("Unsqueeze", each, b.ints(0)) for each in pair), out="present", axis=0)
    scores = b.plus(_scores(b, query, pair[0], scale or size**-0.5), "added")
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
    (batch, queries, width), widths = _queries(b, "query"), [b.shapes[name][2] for name in names]
    new, past = b.shapes["key"][1], b.shape("past_key", 4)[2]
    keys = past + new
    for name, own in (("key", width), ("value", widths[2])):
        b.require(name, [batch, new, own])
        b.require(f"past_{name}", [batch, heads, past, _head_size(own, heads)])
    b.require("bias", [sum(widths)])
    b.require("added", *product((batch, 1), (heads, 1), [queries], [keys]))
    b.require_together("past_key", "past_value")
    b.require_together("present_key", "present_value")
    if is_causal and new != queries:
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


def _lengths(b: Body, batch: int, queries: int, past: int, positions: int) -> tuple[str, str]:
    """Check GroupQueryAttention's lengths. Return the total, and the place of each sequence's last token."""
    b.require("seqlens_k", [batch], [batch, 1])
    b.require("total_sequence_length", [], [1])
    longest = queries if batch > 1 and queries > 1 else past + queries  # only a single prompt can be continued
    why = "cosines has no more rows" if 0 < positions < longest else "only a single sequence goes on by several tokens"
    most = min(longest, positions or longest)
    meaning = f"at most {most}, since {why}, and take in the {queries} new tokens" * (most < past + queries)
    total = b.within("total_sequence_length", queries, most, meaning)
    # The cache either grows by all the new tokens, or has room for them.
    grows = b.op("Equal", total, b.number(past + queries, total))
    room = b.op("Where", grows, total, b.number(past, total))
    total = b.within("total_sequence_length", queries, room, "that of the past and the new tokens, or fit in the past")
    # Only a first prompt may be padded.
    is_first = b.op("Equal", total, b.number(queries, total))
    least = b.op("Where", is_first, b.number(0, total), b.number(queries - 1, total))
    final = b.op("Sub", total, b.number(1, total))
    last = b.within("seqlens_k", least, final, "below total_sequence_length, and take in the new tokens")
    total, last = (b.op("Cast", each, to=TensorProto.INT64) for each in (total, last))
    return b.reshaped(total, 1), b.reshaped(last, batch, 1)


def _group_query(b: Body) -> None:
    heads, shared, scale, cap, rotates, interleaved, window, smooth, is_causal, epsilon, *cached = b.attributes(
        num_heads=...,
        kv_num_heads=...,
        scale=0.0,
        softcap=0.0,
        do_rotary=0,
        rotary_interleaved=0,
        local_window_size=-1,
        smooth_softmax=-1,
        causal=1,
        qk_norm_epsilon=1e-6,
        k_quant_type=b"NONE",
        v_quant_type=b"NONE",
    )
    if set(cached) != {b"NONE"} or not window or (cap and "added" in b.shapes):
        raise Unsupported("it has a quantised cache, a window of 0, or both a cap and a bias, whose order is open")
    require(is_causal or window < 0, "a window needs causal attention")
    (batch, queries, width), past = _queries(b, "query"), b.shape("past_key", 4)[2]
    size, counts = _head_size(width, heads if "key" in b.shapes else heads + 2 * shared), (heads, shared, shared)
    require(0 < shared <= heads and heads % shared == 0, "num_heads must be a multiple of kv_num_heads")
    require(size % 8 == 0, "the size of a head must be a multiple of 8")
    b.require("key value", [batch, queries, shared * size])
    b.require("past_key past_value", [batch, shared, past, size])
    for names in (("key", "value"), ("past_key", "past_value"), ("present_key", "present_value"), ("cosines", "sines")):
        b.require_together(*names)
    positions, angles = b.shape("cosines", 2)
    if rotates or "cosines" in b.shapes:
        require(size % 16 == 0, "the size of a head that is rotated must be a multiple of 16")
        require(angles in range(8, size // 2 + 1, 8), "cosines must cover a multiple of 8, up to half of a head")
        b.require("sines", [positions, angles])
    b.require("places", [batch, queries])
    b.require("sinks", [heads])
    b.require("query_gain key_gain", [size])
    b.require_together("query_gain", "key_gain")
    total, last = _lengths(b, batch, queries, past, positions)
    earlier = b.op("Max", b.op("Sub", last, b.ints(queries - 1)), b.ints(0))  # the tokens in each sequence's cache
    places = b.op("Add", earlier, b.counting(0, queries))
    operands = ["query", "key", "value"] if "key" in b.shapes else _parts(b, "query", [n * size for n in counts])
    query, key, value = (_by_head(b, each, n) for each, n in zip(operands, counts, strict=True))
    if "query_gain" in b.shapes:
        query = b.op("RMSNormalization", query, "query_gain", epsilon=epsilon)
        key = b.op("RMSNormalization", key, "key_gain", epsilon=epsilon)
    if rotates:
        turns = _given_places(b, queries, total, positions) if "places" in b.shapes else places
        turned = {"interleaved": interleaved, "rotary_embedding_dim": 2 * angles}
        query, key = (b.op("RotaryEmbedding", each, "cosines", "sines", turns, **turned) for each in (query, key))
    # The new tokens follow the earlier ones of their own sequence. What lies after them is left open.
    start, step = (b.op("Constant", value_int=each) for each in (0, 1))
    rows = b.op("Range", start, b.at(b.op("Max", total, b.ints(past)), 0), step)
    new = b.op("Min", b.op("Add", b.op("Sub", rows, earlier), b.ints(past)), b.ints(past + queries - 1))
    sources = b.reshaped(b.op("Where", b.op("Less", rows, earlier), rows, new), batch, -1, 1)
    is_filled, caches = b.reshaped(b.op("LessOrEqual", rows, last), batch, 1, -1, 1), []
    for name, joined in zip(("key", "value"), _with_past(b, key, value), strict=True):
        by_token = b.op("GatherND", b.op("Transpose", joined, perm=[0, 2, 1, 3]), sources, batch_dims=1)
        b.only_where(is_filled, cache := b.op("Transpose", by_token, perm=[0, 2, 1, 3]), out=f"present_{name}")
        used = b.op("Slice", cache, b.ints(0), total, b.ints(2))
        caches.append(b.op("Gather", used, b.ints(*(head // (heads // shared) for head in range(heads))), axis=1))
    scores = _scores(b, query, caches[0], scale or size**-0.5)
    if cap:
        scores = b.op("Mul", b.op("Tanh", b.op("Div", scores, b.number(cap, scores))), b.number(cap, scores))
    keys, own = b.op("Slice", rows, b.ints(0), total), b.reshaped(places, batch, 1, queries, 1)
    is_seen = b.op("LessOrEqual", keys, own if is_causal else b.reshaped(last, batch, 1, 1, 1))
    if window > 0:  # which counts the query's own token
        is_seen = b.op("And", is_seen, b.op("Greater", keys, b.op("Sub", own, b.ints(window))))
    if "added" in b.shapes:
        b.require("added", *product((batch, 1), (heads, 1), [queries], b.shapes["added"][-1:]))
        scores = b.op("Add", scores, b.op("Reshape", "added", b.op("Concat", b.ints(0, 0, 0), total, axis=0)))
    scores = b.masked(is_seen, scores)
    if "sinks" in b.shapes or smooth > 0:  # a further key, which has no value
        sinks = b.reshaped("sinks", heads, 1, 1) if "sinks" in b.shapes else b.number(0, scores)
        scores = b.op("Concat", scores, b.op("Expand", sinks, b.ints(batch, heads, queries, 1)), axis=3)
    shares = b.op("Slice", b.op("Softmax", scores), b.ints(0), total, b.ints(3))
    is_token = b.reshaped(b.op("LessOrEqual", places, last), batch, queries, 1)
    b.only_where(is_token, _heads_joined(b, b.op("MatMul", shares, caches[1])), out="y")


def _given_places(b: Body, queries: int, total: str, positions: int) -> str:
    """Return the positions by which tokens are rotated. A first prompt counts on from the very first of them."""
    given = b.within("places", 0, positions - 1)
    counted = b.op("Add", b.at(b.at(given, 0), 0), b.counting(0, queries))
    return b.op("Where", b.op("Equal", total, b.ints(queries)), counted, given)


def _sizes(c: Choices) -> tuple[int, int, int, int]:
    """Return the batch size, the numbers of queries and of heads, and the size of a head."""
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
    (batch, queries, heads, _), past, rotates = _sizes(c), c.one(0, 3, 3, 7), c.one(None, 1, 1)
    queries, shared = 1 if past and batch > 1 else queries, c.one(1, heads, max(heads // 2, 1))
    size, cap = c.one(16, 16, 32, 64) if rotates else c.one(8, 16, 24), c.one(None, None, 0.0, 2.0, 50.0)
    match c.long("heads", "past", "prompt"):
        case "heads":
            (heads, shared), size = c.one((7, 1), (16, 2)), c.one(80, 128, 256)
        case "past":
            heads, shared, queries, past, size = 2, 1, 1, 300, 16
        case "prompt":
            heads, shared, queries, past, size = 1, 1, 70, 0, 16
    total = past + queries
    room = c.one(past, past, total, total + 3)  # a cache that grows, or one that has its full length from the start
    lengths = np.full(batch, total, np.int32)
    lengths[1:] -= c.one(0, c.rng.integers(past or queries))  # a shorter sequence, or a padded prompt
    operands = [c.floats(batch, queries, count * size, scale=0.5) for count in (heads, shared, shared)]
    arrays = c.one(operands, [np.concatenate(operands, 2), None, None])
    arrays += [c.floats(batch, shared, room, size, scale=0.5) for _ in range(2)] if room or c.one(0, 1) else [None] * 2
    arrays += [lengths - 1, np.array(total, np.int32)]
    arrays += c.angles(total + 5, c.one(size // 2, size // 2, 8)) if rotates else [None, None]
    extra = c.one(*[""] * 6, "places", "added", "sinks", "smooth")
    arrays.append(np.tile(np.arange(past, total) + 2, (batch, 1)) if extra == "places" and rotates else None)
    arrays.append(c.floats(c.one(batch, 1), c.one(heads, 1), queries, total) if extra == "added" else None)
    arrays.append(c.floats(heads) if extra == "sinks" else None)
    attributes = {
        "scale": 16.0 if cap == 50 else c.one(None, 0.5),  # or no score would come near the cap
        "softcap": None if extra == "added" else cap,
        "rotary_interleaved": rotates and c.one(0, 1),
        "local_window_size": c.one(None, -1, 1, 2, 3, total),
        "smooth_softmax": 1 if extra == "smooth" else None,
    }
    return example(arrays, ["y", "key", "value"], num_heads=heads, kv_num_heads=shared, do_rotary=rotates, **attributes)


_CACHED = "y present_key present_value"

OPERATORS = [
    operator("Attention", "x weights bias? mask?:int32 past? added?", "y present", _attention, _draw_attention),
    operator(
        "MultiHeadAttention",
        "query key? value? bias? mask?:int32 added? past_key? past_value?",
        _CACHED,
        _multi_head,
        _draw_multi_head,
    ),
    operator(
        "GroupQueryAttention",
        "query key? value? past_key? past_value? seqlens_k:int32 total_sequence_length:int32 cosines? sines?"
        " places?:int64 added? sinks? key_scale? value_scale? query_gain? key_gain?",
        _CACHED,
        _group_query,
        _draw_group_query,
    ),
]
