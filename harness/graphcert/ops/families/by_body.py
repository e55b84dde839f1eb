"""Operators whose rule is the function body in ONNX's schema, so that only their draws are written here."""

import math
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops import schema
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes, have_shape
from graphcert.ops.custom import by_function, standard_body
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import MODERATE, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, INT32, INT64, UINT8, UINT32

_UNIT = Domain(-1, 1, nan=False)
_RULES = ("gated_delta", "linear", "gated", "delta")


def _draw_window(site: Site) -> list[Tensor]:
    size = site.setting(np.array(site.draw.choice((8, 5, 2, 16, 33)), site.draw.choice((INT64, INT32)).dtype))
    code = site.option("output_datatype", FLOAT32.code) if site.x.type is FLOAT32 else site.x.type.code
    factors: dict[str, Any] = {name: site.option(name, 0.625, 0.25) for name in ("alpha", "beta")}
    return site.node(size, periodic=site.option("periodic", 0, 1), output_datatype=code, **factors)


def _three_axes(draw: Draw) -> tuple[int, ...]:
    return draw.integer(1, 2), draw.choice((3, 2, 1, 4)), draw.choice((4, 2, 8))


def _draw_causal(site: Site) -> list[Tensor]:
    (batch, channels, _), kernel, dilation = site.x.shape, site.draw.choice((3, 2, 4, 1)), site.option("dilation", 2, 3)
    weight, bias = site.like((channels, 1, kernel), MODERATE), site.optional([channels], MODERATE)
    past = site.optional((batch, channels, (kernel - 1) * (dilation or 1)), MODERATE)
    activation = site.option("activation", "silu", "swish", "none")
    return site.node(site.x, weight, bias, past, outputs=2, dilation=dilation, activation=activation)


def _causal_fits(node: Node, x: Array, weight: Array, bias: Array | None = None, past: Array | None = None) -> bool:
    history = (weight.shape[-1] - 1) * node.get("dilation", 1)
    return (
        weight.shape[:2] == (x.shape[1], 1)
        and have_shape(x.shape[1:2], bias)
        and have_shape((*x.shape[:2], history), past)
    )


def _draw_linear_attention(site: Site) -> list[Tensor] | None:
    draw, (batch, steps, width) = site.draw, site.x.shape
    heads = draw.choice([count for count in (2, 1) if width % count == 0])
    value_heads = site.option("v_num_heads", 0, 2 * heads)
    key_heads = heads if value_heads else draw.choice((heads, 1))
    states, features, columns = value_heads or key_heads, width // heads, draw.choice((2, 3))
    rule = site.option("update_rule", *_RULES)
    decay, beta = (batch, steps, states * draw.choice((1, features))), (batch, steps, draw.choice((states, 1)))
    if steps > 4:
        return None
    return site.node(
        site.x,
        site.like((batch, steps, key_heads * features), _UNIT),
        site.like((batch, steps, states * columns), _UNIT),
        site.optional((batch, states, features, columns), _UNIT),
        site.like(decay, Domain(-2, 0, nan=False)) if "gated" in (rule or "gated") else None,
        site.like(beta, Domain(0, 1, nan=False)) if "delta" in (rule or "delta") else None,
        outputs=2 + (draw.boolean() and bool(schema.optional_outputs(site.op, site.opset))),
        q_num_heads=heads,
        kv_num_heads=key_heads,
        v_num_heads=value_heads,
        update_rule=rule,
        scale=site.option("scale", 0.25, 0.0),
        chunk_size=site.option("chunk_size", 2),
    )


def _draw_grouped(site: Site) -> list[Tensor]:
    (rows, depth), groups, columns = site.x.shape, site.draw.integer(2, 4), site.size()
    is_transposed = site.option("transB", 1, 0)
    weights = site.like((groups, columns, depth) if is_transposed else (groups, depth, columns), MODERATE)
    chosen = site.rng().integers(0, groups, (rows, site.draw.integer(1, 3)), site.draw.choice((np.int64, np.int32)))
    return site.node(
        site.x, weights, site.given(chosen), site.optional((groups, columns), MODERATE), transB=is_transposed
    )


def _groups_fit(node: Node, x: Array, weights: Array, chosen: Array, bias: Array | None = None) -> bool:
    return len(chosen) == len(x) and not ((chosen < 0) | (chosen >= len(weights))).any()


def _draw_codes(site: Site) -> tuple[dict[str, int], Array]:
    """Draw the attributes of a packing, and codes for it in the subject's shape."""
    draw, axis = site.draw, site.option("axis", site.axis())
    bits, (radix, size) = draw.choice((4, 2, 3, 1, 5, 8)), draw.choice(((3, 5), (5, 3), (10, 2)))
    attributes = {"radix": radix, "group_size": size} if draw.boolean(0.3) else {"bits": bits}
    codes = site.rng().integers(0, attributes.get("radix", 2**bits), site.x.shape, np.uint8)
    return {**attributes, **({} if axis is None else {"axis": axis})}, codes


def _draw_pack(site: Site) -> list[Tensor]:
    attributes, codes = _draw_codes(site)
    return site.node(site.given(codes), output_type=site.option("output_type", UINT32.code, UINT8.code), **attributes)


def _draw_unpack(site: Site) -> list[Tensor]:
    attributes, codes = _draw_codes(site)
    words = site.builder.inner().constant(codes).op("Pack", output_type=site.x.type.code, **attributes).example
    return site.node(site.given(words), site.setting(np.array(codes.shape[attributes.get("axis", -1)])), **attributes)


def _codes_fit(node: Node, x: Array) -> bool:
    return bool(x.max(initial=0) < node.get("radix", 2 ** node.get("bits", 8)))


def _words_fit(node: Node, x: Array, count: Array) -> bool:
    size = node.get("group_size", 1)
    bits = node.get("bits") or (node.get("radix") ** size - 1).bit_length()
    return bool(x.shape[node.get("axis", -1)] == math.ceil(math.ceil(count.item() / size) * bits / (8 * x.itemsize)))


_standard = partial(by_function, body=standard_body)
_BATCHES = Subject(range(3, 4), Domain(-2, 2, nan=False), empty=False, shape=_three_axes)

OPERATORS = [
    *(
        _standard(
            f"{name}Window",
            draw=_draw_window,
            subject=Subject(position=None, floats=True),
            constraint=lambda node, size: size.ndim == 0 and size > 0,
            choices={"periodic": (0, 1)},
        )
        for name in ("Hann", "Hamming", "Blackman")
    ),
    _standard(
        "CausalConvWithState",
        draw=_draw_causal,
        subject=_BATCHES,
        constraint=_causal_fits,
        choices={"activation": ("none", "silu", "swish")},
    ),
    _standard("LinearAttention", draw=_draw_linear_attention, subject=_BATCHES, choices={"update_rule": _RULES}),
    _standard("GroupedMatMul", draw=_draw_grouped, subject=Subject(range(2, 3), MODERATE), constraint=_groups_fit),
    _standard(
        "LogCumSumExp",
        draw=lambda site: site.node(site.x, axis=site.option("axis", site.axis())),
        subject=Subject(range(1, 5), MODERATE, shape=lambda draw: draw.choice(((2, 4), (6,), (3, 1, 5), (2, 3, 2)))),
        constraint=lambda node, x: are_axes([node.get("axis", 0)], x.ndim),
    ),
    _standard("Pack", draw=_draw_pack, subject=at_least(1), constraint=_codes_fit),
    _standard("Unpack", draw=_draw_unpack, subject=at_least(1), constraint=_words_fit, traits=Trait.TAKES_SETTINGS),
    by_function("ai.onnx.preview.FlexAttention", standard_body),
]
