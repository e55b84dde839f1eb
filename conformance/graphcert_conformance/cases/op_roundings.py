"""Nodes with enough rounded results to show a bias in a declared working type or requantisation.

The results are spread over several small runs, so that a declared size limit does not keep a case from the device.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.operator import Operator
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, FLOAT64, INT8, UINT8, ElementType
from graphcert_conformance.cases.op import opsets_for

_CUBE = 8, 8, 8
_RUNS = 8


def with_many_roundings(draw: Draw, operator: Operator, type_: ElementType) -> Iterator[GraphCase]:
    """Yield a node with thousands of rounded results, if the operator has such a case in this type."""
    op, is_wide = operator.name, type_ in (FLOAT32, FLOAT64)
    if is_wide and op in ("Add", "Sub", "Mul"):
        make = _elementwise
    elif is_wide and op in ("MatMul", "Gemm", "Conv"):
        make = _product
    elif type_ in (INT8, UINT8) and op in ("QLinearConv", "QLinearMatMul"):
        make = _quantized
    else:
        return
    yield make(Builder(opsets_for(draw, operator, type_)[0]), draw.rng(), op, type_)


def _case(y: Tensor, later: Sequence[Arrays]) -> GraphCase:
    return replace(graph_case(y.named("y")), later=later)


def _signed(rng: Generator, *shape: int) -> Array:
    """Draw magnitudes from 1 to 2 with all their digits. Most runs are later rounded to what the device holds."""
    return np.asarray(rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape))


def _elementwise(builder: Builder, rng: Generator, op: str, type_: ElementType) -> GraphCase:
    first, second = _signed(rng, 2, _RUNS * (3 if op == "Mul" else 1), *_CUBE).astype(type_.dtype)
    if op == "Mul":  # a factor of 1 shows how the other operand was rounded
        second[:, ::2] = 1
    y = builder.input("a", first[0]).op(op, builder.input("b", second[0] / 16))
    return _case(y, [{"a": a, "b": b / 16} for a, b in zip(first[1:], second[1:], strict=True)])


def _product(builder: Builder, rng: Generator, op: str, type_: ElementType) -> GraphCase:
    """Make a product whose sums have one term each, with weights that every working type holds."""
    weights = np.diag(rng.integers(65, 128, 8) * 2 / 128 + 1 / 128).astype(type_.dtype)
    shape = (1, *_CUBE) if op == "Conv" else _CUBE if op == "MatMul" else (64, 8)
    x, *later = _signed(rng, _RUNS * 2, *shape).astype(type_.dtype)
    y = builder.input("x", x).op(op, builder.constant(weights[:, :, None, None] if op == "Conv" else weights))
    return _case(y, [{"x": each} for each in later])


def _quantized(builder: Builder, rng: Generator, op: str, type_: ElementType) -> GraphCase:
    shapes = ((6, 1, *_CUBE), (8, 8, 1, 1)) if op == "QLinearConv" else ((6, *_CUBE), (8, 8))
    (x, *later), w = (rng.integers(type_.lowest, type_.highest + 1, shape).astype(type_.dtype) for shape in shapes)
    zero = builder.constant(np.array((type_.lowest + type_.highest + 1) // 2, type_.dtype))
    first, second, result = (builder.constant(np.array(each, np.float32)) for each in (0.0173, 0.0291, 0.197))
    operands = first, zero, builder.constant(w), second, zero, result, zero
    return _case(builder.input("x", x).op(op, *operands), [{"x": each} for each in later])


def layer_with_many_roundings(draw: Draw, op: str) -> Iterator[GraphCase]:
    """Yield a node of two operands between quantise pairs, with thousands of results, if the operator has one."""
    if not (scale := {"Add": 0.0311, "Sub": 0.0311, "Mul": 0.0397, "MatMul": 0.197}.get(op)):
        return
    builder, zero = Builder(draw.opset), np.array(128, np.uint8)
    first, *later = ({name: draw.rng().integers(0, 256, _CUBE).astype(np.uint8) for name in "ab"} for _ in range(_RUNS))
    a, b = (
        builder.input(name, first[name]).op("DequantizeLinear", np.array(each, np.float32), zero)
        for name, each in (("a", 0.0173), ("b", 0.0291))
    )
    yield _case(a.op(op, b).op("QuantizeLinear", np.array(scale, np.float32), zero), later)
