"""MoE and QMoE. Every expert is computed for every token, and those that the router has not chosen are left out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
from graphcert_backends.microsoft.writing import Body, Choices, Example, example, operator, require

Layer = Callable[[str, int, int], str]  # from rows, the number of a layer and that of an expert, to the product
_SETTINGS = {
    "k": 1,
    "normalize_routing_weights": 0,
    "activation_type": b"relu",
    "swiglu_fusion": 0,
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "swiglu_limit": math.inf,
}
_LEAST_BLOCK = 16


def _shares(b: Body, count: int, normalizes: int) -> tuple[str, str]:
    """Return which experts each token has chosen, and their shares. Those are open where the router has a tie."""
    higher = b.op("Greater", b.op("Unsqueeze", "router", b.ints(1)), b.op("Unsqueeze", "router", b.ints(2)))
    rank = b.op("ReduceSum", b.op("Cast", higher, to=TensorProto.INT32), b.ints(2), keepdims=0)
    is_chosen = b.op("Less", rank, b.number(count, rank))
    chosen = b.op("ReduceSum", b.op("Cast", is_chosen, to=TensorProto.INT32), b.ints(1))
    shares = b.op("Softmax", b.masked(is_chosen, "router") if normalizes else "router")
    return is_chosen, b.only_where(b.op("Equal", chosen, b.number(count, chosen)), shares)


def _activated(b: Body, x: str, kind: str) -> str:
    if kind == "gelu":  # the schema does not say which form
        return b.either(b.op("Gelu", x), b.op("Gelu", x, approximate="tanh"))
    if kind not in ("relu", "silu", "identity"):
        raise Unsupported(f"it has the activation {kind}")
    return b.op("Mul", x, b.op("Sigmoid", x)) if kind == "silu" else b.op(kind.title(), x)


def _mixture(b: Body, layer: Layer, inner: int, *settings: Any) -> None:
    count, normalizes, kind, fusion, alpha, beta, limit = settings
    kind, shape, (experts, first, _) = kind.decode(), b.shapes["x"], b.shape("w1", 3)
    require(len(shape) in (2, 3) and 0 < count <= experts, "x must have 2 or 3 axes, and k must count some experts")
    if 0 in shape or (kind == "swiglu" and ("w3" in b.shapes) != (fusion == 0)):
        raise Unsupported("it has no tokens, or does not say where the gate of SwiGLU lies")
    require(first == inner * (2 if kind == "swiglu" and fusion else 1), "its two layers do not fit each other")
    b.require("router", [math.prod(shape[:-1]), experts])
    for name, width in (("b1", first), ("b2", shape[-1]), ("b3", inner)):
        b.require(name, [experts, width])
    rows, (is_chosen, shares), terms = b.reshaped("x", -1, shape[-1]), _shares(b, count, normalizes), []

    def dense(x: str, number: int, expert: int) -> str:
        y = layer(x, number, expert)
        return b.op("Add", y, b.at(f"b{number}", expert)) if f"b{number}" in b.shapes else y

    for expert in range(experts):
        gate, linear = dense(rows, 1, expert), dense(rows, 3, expert) if "w3" in b.shapes else ""
        if kind == "swiglu":
            if fusion:
                places = np.arange(first).reshape(2, -1) if fusion == 2 else np.arange(first).reshape(-1, 2).T
                gate, linear = (b.op("Gather", gate, b.ints(*each.tolist()), axis=1) for each in places)
            if limit < math.inf:
                most = b.number(limit, gate)
                gate, linear = b.op("Min", gate, most), b.op("Clip", linear, b.op("Neg", most), most)
            linear = b.op("Add", linear, b.number(beta, linear))
            gate = b.op("Mul", gate, b.op("Sigmoid", b.op("Mul", gate, b.number(alpha, gate))))
        else:
            gate = _activated(b, gate, kind)
        y = dense(b.op("Mul", gate, linear) if linear else gate, 2, expert)
        y = b.op("Mul", y, b.part(shares, 1, expert, expert + 1))
        terms.append(b.op("Where", b.part(is_chosen, 1, expert, expert + 1), y, b.number(0, y)))
    b.op("Reshape", b.op("Sum", *terms), b.ints(*shape), out="y")


def _plain(b: Body) -> None:
    (experts, first, _), (_, _, inner), width = b.shape("w1", 3), b.shape("w2", 3), b.shapes["x"][-1:]
    b.require("w1 w3", [experts, first, *width])
    b.require("w2", [experts, *width, inner])

    def layer(x: str, number: int, expert: int) -> str:
        return b.op("MatMul", x, b.op("Transpose", b.at(f"w{number}", expert)))

    _mixture(b, layer, inner, *b.attributes(**_SETTINGS))


def _quantized(b: Body) -> None:
    *settings, bits, size, level, kind, layout = b.attributes(
        **_SETTINGS, expert_weight_bits=4, block_size=0, accuracy_level=0, quant_type=b"int", weights_prepacked=0
    )
    if kind != b"int" or bits not in (2, 4, 8) or layout:
        raise Unsupported("its weights are not plain integers of 2, 4 or 8 bits")
    (experts, first, _), width, inner = b.shape("w1", 3), sum(b.shapes["x"][-1:]), b.shape("w2", 3)[2] * 8 // bits
    shapes, size = {1: (first, width), 2: (width, inner), 3: (first, width)}, max(size, 0)
    if width % (size or _LEAST_BLOCK) or inner % (size or _LEAST_BLOCK):
        raise Unsupported("its rows do not split into blocks")
    for number, (columns, depth) in shapes.items():
        b.require(f"w{number}", [experts, columns, depth * bits // 8])
        b.require_together(f"w{number}", f"s{number}")
        b.require(f"s{number}", [experts, columns, depth // size] if size else [experts, columns])
        zeros = [columns, math.ceil(depth // size * bits / 8)] if size else [math.ceil(columns * bits / 8)]
        b.require(f"z{number}", [experts, *zeros])
    # The schema lets blocks of 8 bits meet activations in int8 at every level.
    block, level = size or _LEAST_BLOCK, 4 if size and (level == 4 or bits == 8) else 0

    def layer(x: str, number: int, expert: int) -> str:
        columns, depth = shapes[number]
        parts = [b.op("CastLike", b.at(f"s{number}", expert), x)]
        if f"z{number}" in b.shapes:
            codes = b.codes(b.at(f"z{number}", expert), bits, x, *[columns] * bool(size))
            parts.append(b.part(codes, -1, 0, depth // size if size else columns))
        parts = [b.op("Expand", b.reshaped(each, columns, -1), b.ints(columns, depth // block)) for each in parts]
        weights = b.reshaped(b.at(f"w{number}", expert), columns, depth // block, -1)
        attributes: dict[str, Any] = {"bits": bits, "block_size": block, "accuracy_level": level}
        return b.op("com.microsoft.MatMulNBits", x, weights, *parts, K=depth, N=columns, **attributes)

    _mixture(b, layer, inner, *settings)


def _draw(is_quantized: bool, c: Choices) -> Example:
    experts, tokens, bits, size = c.one(2, 4, 3), c.one((1,), (3,), (1, 5), (2, 2)), c.one(4, 4, 8), c.one(None, 16, 32)
    experts, chosen = (c.one(12, 33), c.one(4, 8)) if c.long("experts") else (experts, c.one(1, 2, 2))
    width, inner = (c.one(1, 1, 2) * (size or 16) if is_quantized else c.one(2, 4, 8) for _ in range(2))
    kind = c.one("swiglu", "swiglu", "swiglu", "silu", "relu", "gelu", "identity")
    fusion, has_bias, has_zeros = c.one(1, 1, 1, 2, 0) if kind == "swiglu" else None, c.one(True, False), c.one(0, 0, 1)
    shapes = [(inner * (2 if fusion else 1), width), (width, inner), (inner, width)]
    # Far apart, so that every type chooses the same experts.
    router = c.rng.permuted(np.tile(np.arange(experts) / 2, (math.prod(tokens), 1)), axis=1)
    x, layers, zeros = c.floats(*tokens, width), list[Any](), []
    for columns, depth in shapes[: 3 if fusion == 0 or (kind == "silu" and c.one(True, False)) else 2]:
        if is_quantized:
            scales = c.floats(experts, columns, *[depth // (size or 1)] * bool(size), scale=2.0**-bits)
            layers += [c.codes(experts, columns, depth * bits // 8), scales]
            zeros += [c.codes(*scales.shape[:-1], math.ceil(scales.shape[-1] * bits / 8))] * has_zeros
        else:
            layers.append(c.floats(experts, columns, depth, scale=0.5))
        layers.append(c.floats(experts, columns) if has_bias else None)
    attributes = {"k": chosen, "normalize_routing_weights": c.one(1, 1, 0), "swiglu_fusion": fusion}
    if kind == "swiglu":
        attributes |= {"activation_alpha": c.one(1.0, 1.702), "activation_beta": c.one(0.0, 1.0)}
        attributes["swiglu_limit"] = c.one(None, 1.0, 7.0)
    if is_quantized:
        attributes |= {"expert_weight_bits": bits, "block_size": size, "weights_prepacked": 0}
    arrays = [x, router.astype(x.dtype), *layers, *[None] * (9 - len(layers)), *zeros]
    return example(arrays, activation_type=kind, **attributes)


_SCALES = "float|float16|bfloat16"

OPERATORS = [
    operator("MoE", "x router w1 b1? w2 b2? w3? b3?", "y", _plain, partial(_draw, False)),
    operator(
        "QMoE",
        f"x router w1:uint8 s1?:{_SCALES} b1? w2:uint8 s2?:{_SCALES} b2? w3?:uint8 s3?:{_SCALES} b3?"
        " z1?:uint8 z2?:uint8 z3?:uint8",
        "y",
        _quantized,
        partial(_draw, True),
    ),
]
