"""Attention, and the rotary embedding that goes with it."""

from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops import alignment
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite, number
from graphcert.ops.constraints import are_indices, broadcast_to, have_shape
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import FINITE, MODERATE, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import BOOL, FLOAT32, type_coded, wider


def _by_head(x: Tensor, heads: int) -> Tensor:
    """Bring a tensor into the shape [batch, head, position, feature]."""
    if len(x.shape) == 4:
        return x
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose(0, 2, 1, 3)


def _heads_joined(x: Tensor) -> Tensor:
    batch, heads, positions, features = x.shape
    return x.transpose(0, 2, 1, 3).reshape((batch, positions, heads * features))


def _bias(
    node: Node, scores: Tensor, mask: Tensor | None, past: int, lengths: Tensor | None, broadcasts: bool
) -> Tensor:
    """Build the bias that is added to the scores: minus infinity for each key that a query may not see."""
    *_, queries, keys = scores.shape
    bias = scores.like(np.zeros(keys))
    if mask is not None:
        bias = scores.like(0).where(mask, -np.inf) if mask.type is BOOL else mask.cast(scores.type)
        if (missing := keys - mask.shape[-1]) and not (broadcasts and mask.shape[-1] == 1):
            if node.opset < 24:
                raise CannotJudge("before opset 24, a mask that is too short has no meaning")
            bias = bias.op("Pad", np.array([0] * (2 * len(mask.shape) - 1) + [missing]), -np.inf)
    key, query = (scores.builder.constant(each) for each in (np.arange(keys), np.arange(queries)[:, None]))
    if lengths is not None:
        lengths = lengths.reshape((-1, 1, 1, 1))
        bias = bias.where(key.op("Less", lengths), -np.inf)
    ahead = key - query - (past if lengths is None else lengths - queries)
    left, right = node.get("left_window_size", -1), 0 if node.get("is_causal") else node.get("right_window_size", -1)
    bias = bias if right < 0 else bias.where(ahead.op("LessOrEqual", right), -np.inf)
    return bias if left < 0 else bias.where(ahead.op("GreaterOrEqual", -left), -np.inf)


def _attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    broadcasts: bool = False,
) -> tuple[Tensor, ...]:
    """Expand Attention into plainer operators.

    From opset 24 a short mask is padded, though the text also says that one of length 1 `broadcasts`.
    """
    q = _by_head(query, node.get("q_num_heads"))
    k, v = (_by_head(each, node.get("kv_num_heads")) for each in (key, value))
    if past_key and past_value:
        k, v = past_key.op("Concat", k, axis=2), past_value.op("Concat", v, axis=2)
    shared = np.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
    keys, values = (each.op("Gather", shared, axis=1) for each in (k, v))
    root = q.builder.constant(np.array(node.get("scale", q.shape[-1] ** -0.5), np.float32)).op("Sqrt").cast(q.type)
    scores = (q * root) @ (keys * root).transpose(0, 1, 3, 2)
    cap = number(scores, node.get("softcap", 0.0))
    capped = (scores / cap).op("Tanh") * cap if node.get("softcap") else scores
    bias = _bias(node, scores, mask, past_key.shape[2] if past_key else 0, lengths, broadcasts or node.opset < 24)
    biased = capped + bias
    chances = biased.cast(type_coded(node.get("softmax_precision", q.type.code))).op("Softmax", axis=-1).cast(q.type)
    chances = chances.where(bias.reduce("ReduceMax", [-1], keepdims=True).op("Greater", -np.inf))
    y = (chances.cast(v.type) @ values).cast(q.type)
    stages = scores, capped, biased, chances
    return y if len(query.shape) == 4 else _heads_joined(y), k, v, stages[node.get("qk_matmul_output_mode", 0)]


def _query_shape(draw: Draw) -> tuple[int, ...]:
    batch, heads, positions = draw.integer(1, 2), draw.choice((1, 2, 4)), draw.integer(1, 5)
    features = draw.choice((2, 4, 8, 6, 16))
    return (batch, positions, heads * features) if draw.boolean() else (batch, heads, positions, features)


def _divisor(site: Site, of: int) -> int:
    return site.draw.choice([count for count in range(1, 5) if of % count == 0])


def _draw_attention(site: Site) -> list[Tensor]:
    draw, shape, is_flat = site.draw, site.x.shape, site.rank == 3
    heads = _divisor(site, shape[2]) if is_flat else shape[1]
    batch, queries, features = shape[0], shape[-2], shape[-1] // (heads if is_flat else 1)
    key_heads, keys, widths = _divisor(site, heads), draw.integer(1, 6), (features, draw.choice((features, 3)))
    key, value = (
        site.like((batch, keys, key_heads * n) if is_flat else (batch, key_heads, keys, n), MODERATE) for n in widths
    )
    past = draw.choice((0, 0, 1, 3))
    cache = [site.like((batch, key_heads, past, width), MODERATE) if past else None for width in widths]
    mask_shape = (*site.narrower((batch, heads)), queries, past + keys)
    mask = site.operand(draw.choice((BOOL, site.x.type)), mask_shape, FINITE) if draw.boolean() else None
    is_padded = site.has("nonpad_kv_seqlen") and not past and draw.boolean(0.3)
    outputs, causal = draw.choice((3, 4)) if past else 1, site.option("is_causal", 1, 0)
    return site.node(
        *(site.x, key, value, mask, *cache),
        site.given(site.rng().integers(1, keys + 1, batch)) if is_padded else None,
        outputs=outputs,
        is_causal=causal,
        q_num_heads=heads if is_flat else None,
        kv_num_heads=key_heads if is_flat else None,
        scale=site.option("scale", 0.25, 1.0, 0.1),
        softcap=site.option("softcap", 0.0, 2.0),
        softmax_precision=site.option("softmax_precision", wider(site.x.type, FLOAT32).code),
        qk_matmul_output_mode=site.option("qk_matmul_output_mode", 0, 1, 2, 3) if outputs == 4 else None,
        left_window_size=site.option("left_window_size", -1, 0, 2),
        right_window_size=None if causal else site.option("right_window_size", -1, 0, 1),
    )


def _rotary(node: Node, x: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor | None = None) -> Tensor:
    heads = _by_head(x, node.get("num_heads"))
    batch, _, length, features = heads.shape
    turned = np.arange(node.get("rotary_embedding_dim") or features)
    pairs = turned.reshape(-1, 2).T if node.get("interleaved") else turned.reshape(2, -1)
    cos, sin = (
        (each.op("Gather", positions) if positions else each).reshape((batch, 1, length, -1))
        for each in (cosines, sines)
    )
    a, b = (heads.op("Gather", half, axis=3) for half in pairs)
    y = (a * cos - b * sin).op("Concat", a * sin + b * cos, heads.part(3, len(turned), features), axis=3)
    y = y.op("Gather", np.argsort(np.append(pairs, np.arange(len(turned), features))), axis=3)
    return y if len(x.shape) == 4 else _heads_joined(y)


def _draw_rotary(site: Site) -> list[Tensor] | None:
    shape, is_flat = site.x.shape, site.rank == 3
    if shape[-1] % 2:
        return None
    heads = _divisor(site, shape[-1] // 2) if is_flat else None
    pairs = shape[-1] // 2 // (heads or 1)
    turned = site.option("rotary_embedding_dim", 0, 2 * site.draw.integer(1, pairs))
    known = site.draw.integer(1, 9) if site.draw.boolean(0.7) else 0
    cache = (*((known,) if known else (shape[0], shape[-2])), turned // 2 if turned else pairs)
    return site.node(
        site.x,
        *(site.like(cache, Domain(-1, 1, nan=False)) for _ in range(2)),
        site.given(site.rng().integers(0, known, (shape[0], shape[-2]))) if known else None,
        num_heads=heads,
        rotary_embedding_dim=turned,
        interleaved=site.option("interleaved", 1, 0),
    )


def _by_head_shape(x: Array, heads: int | None) -> tuple[int, ...] | None:
    if x.ndim == 3 and heads and x.shape[2] % heads == 0:
        return x.shape[0], heads, x.shape[1], x.shape[2] // heads
    return x.shape if x.ndim == 4 else None


def _attention_fits(
    node: Node,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
) -> bool:
    q = _by_head_shape(query, node.get("q_num_heads"))
    k, v = (_by_head_shape(each, node.get("kv_num_heads")) for each in (key, value))
    if not (q and k and v and k[1]) or q[1] % k[1] or (q[0], q[3]) != (k[0], k[3]) or k[:3] != v[:3]:
        return False
    if (past_key is None) != (past_value is None) or (past_key is not None and past_key.ndim != 4):
        return False
    past = 0 if past_key is None else past_key.shape[2]
    if mask is not None and not (mask.ndim and mask.shape[-1] <= past + k[2]):
        return False
    return (
        have_shape((*k[:2], past, k[3]), past_key)
        and have_shape((*v[:2], past, v[3]), past_value)
        and have_shape(q[:1], lengths)
        and (mask is None or broadcast_to((*q[:3], mask.shape[-1]), mask))
    )


def _attention_alignment(node: Node, rank: int, query: Array, key: Array, value: Array, *others: Any) -> Alignment:
    """Align the batch axis, and the heads too if each has keys of its own or all share the same keys."""
    axes = [0, 1] if rank == 4 and key.shape[1] in (1, query.shape[1]) else [0]
    mask = alignment.from_the_back(others[0] if others else None, 4, range(len(axes), 4))
    return [axes, axes, axes, mask, axes, axes, [0]]


def _rotary_fits(node: Node, x: Array, cosines: Array, sines: Array, positions: Array | None = None) -> bool:
    if not (shape := _by_head_shape(x, node.get("num_heads"))):
        return False
    batch, _, length, features = shape
    pairs, odd = divmod(node.get("rotary_embedding_dim") or features, 2)
    rows = (batch, length) if positions is None else cosines.shape[:1]
    if odd or 2 * pairs > features or not have_shape((*rows, pairs), cosines, sines):
        return False
    return positions is None or (positions.shape == (batch, length) and are_indices(positions, len(cosines)))


_QUERIES = Subject(range(3, 5), MODERATE, empty=False, shape=_query_shape)

OPERATORS = [
    composite(
        "Attention",
        _attention,
        draw=_draw_attention,
        subject=_QUERIES,
        result_types=lambda node, types: [types[0], types[0], types[2], types[0]],
        constraint=_attention_fits,
        aligned=_attention_alignment,
        choices={"qk_matmul_output_mode": range(4)},
        readings=[composite("Attention", partial(_attention, broadcasts=True))],
    ),
    composite(
        "RotaryEmbedding",
        _rotary,
        draw=_draw_rotary,
        subject=_QUERIES,
        traits=Trait.SUMS_PRODUCTS,
        constraint=_rotary_fits,
        aligned=lambda node, rank, x, *others: [[None, 1]] if rank == 4 else [],
    ),
]
