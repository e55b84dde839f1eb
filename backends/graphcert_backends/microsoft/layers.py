"""The fused activations and normalisations."""

from collections.abc import Iterable
from functools import partial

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
    return c.one(1, 2), c.one(1, 3, 4), c.one(576, 4100) if c.long("width") else c.one(4, 8, 7, 16, 33)


def _draw_biased(is_optional: bool, c: Choices) -> Example:
    shape = _rows(c)
    return example([c.floats(*shape, scale=2), (c.perhaps if is_optional else c.floats)(shape[-1])])


def _skip_norm(op: str, b: Body) -> None:
    (epsilon,), shape = b.attributes(epsilon=_EPSILON), b.shapes["x"]
    require(len(shape) in (2, 3) and shape[-1], "x must have 2 or 3 axes, and the last cannot be empty")
    require(epsilon >= 0, "epsilon cannot be negative")
    b.require("gamma beta bias", shape[-1:])
    b.require("skip", shape, shape[-2:], [1, *shape[1:]] if len(shape) == 3 else shape)
    b.op("Identity", b.plus(b.op("Add", "x", "skip"), "bias"), out="sum")
    b.op(op, "sum", "gamma", *{"beta"} & b.shapes.keys(), out="y", epsilon=epsilon)
    wide = b.op("Cast", "sum", to=TensorProto.FLOAT)
    mean = b.op("ReduceMean", wide, b.ints(-1))
    if op == "LayerNormalization":
        wide = b.op("Abs", b.op("Sub", wide, b.op("Identity", mean, out="mean")))
    else:  # which takes no mean off, and so may save none
        b.either(mean, b.number(0, mean), out="mean")
    _inverse_root(b, wide, [-1], epsilon)


def _draw_skip_norm(has_beta: bool, c: Choices) -> Example:
    shape = _rows(c)
    skip = c.floats(*c.one(shape, shape, (1, *shape[1:]), shape[1:]))
    parameters = [c.floats(shape[-1]), *(c.perhaps(shape[-1]) for _ in range(1 + has_beta))]
    outputs = c.one(["y"], ["y", "", "", "sum"], ["y", "", "", "sum"], ["y", "mean", "inverse", "sum"])
    return example(
        [c.floats(*shape, scale=c.one(1, 1, 100)), skip, *parameters], outputs, epsilon=c.one(None, 1e-5, 0.25)
    )


def _simplified_norm(b: Body) -> None:
    (epsilon, axis, stash), shape = b.attributes(epsilon=1e-5, axis=-1, stash_type=TensorProto.FLOAT), b.shapes["x"]
    require(axis in range(-len(shape), len(shape)) and all(shape[axis:]), "it must have a row to normalise")
    b.op("RMSNormalization", "x", "gamma", out="y", epsilon=epsilon, axis=axis, stash_type=stash)
    _inverse_root(b, b.op("Cast", "x", to=stash), range(axis % len(shape), len(shape)), epsilon)


def _inverse_root(b: Body, x: str, axes: Iterable[int], epsilon: float) -> None:
    squares = b.op("ReduceMean", b.op("Mul", x, x), b.ints(*axes))
    b.op("Reciprocal", b.op("Sqrt", b.op("Add", squares, b.number(epsilon, x))), out="inverse")


def _draw_simplified_norm(c: Choices) -> Example:
    shape, axis = _rows(c), c.one(None, -1, -1, 2, 1)
    arrays = [c.floats(*shape, scale=c.one(1, 0.01, 100)), c.floats(*shape[axis or -1 :])]
    return example(arrays, c.one(["y"], ["y"], ["y", "inverse"]), axis=axis, epsilon=c.one(None, 1e-6, 0.25))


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
    _activation(
        "SimplifiedLayerNormalization",
        "x gamma:float|float16|bfloat16|double",
        "y inverse",
        _simplified_norm,
        _draw_simplified_norm,
    ),
]
