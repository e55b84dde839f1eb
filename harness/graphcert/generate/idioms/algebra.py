"""Algebraic identities, logic, chains of casts, and nodes that look redundant."""

from dataclasses import replace

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator
from graphcert.ops.builder import Tensor
from graphcert.tensors import types as t
from graphcert.tensors.domains import ANY, NONZERO, POSITIVE, Style

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")


def neutral_element(g: GraphGenerator) -> Tensor:
    x = g.one_of(g.fed(), "Abs", "Relu", "Neg") if g.draw.boolean() else g.fed()
    op, number = g.draw.choice(
        (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1), ("Mul", 0), ("Pow", 0), ("Mul", -1), ("Pow", 2))
    )
    constant = x.like(np.full(g.compatible(x.shape), number))
    y = g.commuted(op, x, constant) if g.draw.boolean() else x.op(op, constant)
    return g.one_of(y, "Neg", "Abs", "Relu", "Add") if g.draw.boolean(0.7) else y


def constant_chain(g: GraphGenerator) -> Tensor:
    y = g.fed(domain=NONZERO)
    for _ in range(g.draw.integer(2, 3)):
        constant = g.number(2, 1, -1, 0.5, 3, 4) if g.draw.boolean() else g.weight(g.narrower(y.shape), NONZERO)
        y = g.commuted(g.draw.choice(_ARITHMETIC), y, constant)
    return y


def reciprocal_product(g: GraphGenerator) -> Tensor:
    x = g.fed(domain=NONZERO)
    inverse = g.one_form(lambda: g.number(1) / x, lambda: x.op("Reciprocal"), lambda: x.op("Pow", -1))
    return g.commuted(g.draw.choice(("Mul", "Mul", "Div")), inverse, g.either(g.narrower(x.shape), NONZERO))


def common_factor(g: GraphGenerator) -> Tensor:
    shape = g.shape()
    a, b, c = g.fed(shape), g.either(shape), g.either(g.narrower(shape), NONZERO)
    inner = g.draw.choice(("Mul", "Div", "Add", "Max"))
    return a.op(inner, c).op(g.draw.choice(("Add", "Sub", "Min", "Mul")), b.op(inner, c))


def cancellation(g: GraphGenerator) -> Tensor:
    x = g.fed(domain=NONZERO)
    y = g.either(g.compatible(x.shape), NONZERO)
    there, back = g.draw.choice((("Add", "Sub"), ("Sub", "Add"), ("Mul", "Div"), ("Div", "Mul"), ("Max", "Min")))
    if g.draw.boolean(0.3):
        return x.op(g.draw.choice((there, *_COMPARISONS)), x)
    return x.op(there, y).op(back, g.draw.choice((y, y, x)))


def inverse_functions(g: GraphGenerator) -> Tensor:
    steps = ("Neg", "Abs", "Relu", "Exp", "Log", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Sign", "square")
    pairs = (("Exp", "Log"), ("Log", "Exp"), ("square", "Sqrt"), ("Sqrt", "square"), ("Sqrt", "Reciprocal"))
    first = g.draw.choice(steps)
    y = g.fed(domain=g.draw.choice((ANY, POSITIVE)))
    for op in g.draw.choice((g.draw.choice(pairs), (first, first), (first, g.draw.choice(steps)))):
        y = y.op(op) if op != "square" else y * y if g.draw.boolean() else y.op("Pow", 2)
    return y


def powers(g: GraphGenerator) -> Tensor:
    x, exponents = g.fed(domain=g.draw.choice((NONZERO, POSITIVE))), (2, 0.5, 3, -1, -0.5, 1, 4, -2)
    y = x.op("Pow", g.number(*exponents))
    return y.op("Pow", g.number(*exponents)) if g.draw.boolean() else g.commuted(g.draw.choice(("Mul", "Div")), y, x)


def clamp_chain(g: GraphGenerator) -> Tensor:
    y = g.fed()
    for _ in range(g.draw.integer(2, 3)):
        low, high = g.number(0, -1, 1, -2, 0.5), g.number(1, 6, 2, 0, -1)
        op = g.draw.choice(("Relu", "Relu", "Clip", "Clip", "Clip", "Max", "Min"))
        if op == "Clip":
            y = y.op(op, *g.draw.choice(((low, high), (low, high), (low,), (None, high))))
        else:
            y = y.op(op) if op == "Relu" else g.commuted(op, y, low if op == "Max" else high)
    return y


def selection(g: GraphGenerator) -> Tensor:
    x = g.fed()
    other = g.number() if g.draw.boolean() else g.either(g.compatible(x.shape))
    condition = x.op(g.draw.choice(_COMPARISONS), other)
    if g.draw.boolean(0.25):
        condition = g.place(np.full(g.compatible(x.shape), g.draw.boolean()), fed=False)
    for _ in range(g.draw.choice((0, 1, 1, 2))):
        condition = condition.op("Not")
    first, second = g.draw.choice(((x, other), (other, x), (x, x), (x, x * g.number()), (g.number(1), g.number(0))))
    y = first.where(condition, second)
    return y.where(condition, g.number()) if g.draw.boolean(0.25) else y


def logic(g: GraphGenerator) -> Tensor:
    x = g.fed()
    p, q = (g.commuted(g.draw.choice(_COMPARISONS), x, g.either(g.narrower(x.shape))) for _ in range(2))
    p, q = (each.op("Not") if g.draw.boolean() else each for each in (p, q))
    constant = g.place(np.full(g.compatible(x.shape), g.draw.boolean()), fed=False)
    y = p.op(g.draw.choice(("And", "Or", "Xor")), g.draw.choice((q, q, p, constant)))
    return g.draw.choice((y, y.op("Not"), y.cast(x.type) * x))


def shifted_comparison(g: GraphGenerator) -> Tensor:
    y = g.commuted(g.draw.choice(_ARITHMETIC), g.fed(domain=NONZERO), g.number(1, -1, 2, -2, 3))
    return g.commuted(g.draw.choice(_COMPARISONS), y, g.number())


def reduction_chain(g: GraphGenerator) -> Tensor:
    y, op = g.fed(g.shape(2)), g.draw.choice(_REDUCTIONS)
    y = g.one_of(y, op)
    return g.one_of(y, *g.draw.choice(((op,), _REDUCTIONS, ("Squeeze", "Unsqueeze", "Reshape"))))


def scaled_reduction(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(2))
    before = g.draw.choice((x * g.number(), x + g.number(), x * x, x.op("Abs"), x * g.either(g.narrower(x.shape)), x))
    y = g.one_of(before, *_REDUCTIONS, "ArgMax", "ArgMin")
    if y.type is not x.type or g.draw.boolean(0.3):
        return y
    return y.op("Sqrt") if g.draw.boolean(0.2) else y / g.number(x.example.size // max(y.example.size, 1), 2, -1)


def cast_chain(g: GraphGenerator) -> Tensor:
    source = g.draw.choice((g.type, g.draw.choice(g.known_types)))
    y = x = g.fresh(source, g.shape(1, 2), ANY, fed=True)
    for _ in range(g.draw.integer(2, 3)):
        y = y.op("Cast", to=g.draw.choice((*g.known_types, t.INT16, t.UINT32, t.BFLOAT16, x.type, x.type)).code)
    return y


def cast_around(g: GraphGenerator) -> Tensor:
    """Cast around a node or two, as in mixed precision, or in integer arithmetic exported as floats, or the reverse."""
    g.style = g.draw.choice((g.style, Style.ORDINARY))
    x = g.fed()
    inner = g.draw.choice((t.FLOAT16, t.FLOAT16, t.FLOAT32, t.FLOAT64, t.INT32, t.INT64))
    y = x.cast(inner)
    for _ in range(g.draw.integer(1, 2)):
        y = g.one_of(y, *g.draw.choice((_ARITHMETIC, ())))
    return y.op("Cast", to=x.type.code)


def twins(g: GraphGenerator) -> list[Tensor]:
    """Build two nodes on one tensor, which may be merged only if they are alike in everything."""
    x = g.fed(g.shape(2))
    first = g.one_of(x)
    node = g.builder.nodes[-1]
    second = g.one_of(x, node.op) if g.draw.boolean() else g.twin(node, len(x.shape))[0]
    return [each.op("Identity") if each.type is t.BOOL else each.op("Abs") for each in (first, second)]


def constant_folding(g: GraphGenerator) -> Tensor:
    y = g.one_of(g.weight(g.shape()))
    y = g.one_of(y) if g.draw.boolean() else y
    return y.op("Xor" if y.type is t.BOOL else "Add", g.fresh(y.type, y.shape, ANY, fed=True))


def dropout(g: GraphGenerator) -> list[Tensor]:
    """Build a Dropout, which is a no-op only outside training, or at a ratio of zero."""
    x = g.fed()
    ratio = g.given(np.array(g.draw.choice((0.5, 0.75, 0, 0.25)), np.float32))
    y, mask = g.builder.op_with_outputs(2, "Dropout", x, ratio, g.given(np.array(g.draw.boolean(0.6))))
    if g.draw.boolean(0.7):
        g.builder.nodes[-1] = replace(g.builder.nodes[-1], outputs=(y.name,))
        return [g.one_of(y, "Neg", "Abs", "Add", "Mul", "Transpose")]
    return [y.op("Neg"), mask]


IDIOMS = (
    *(neutral_element, constant_chain, reciprocal_product, common_factor, cancellation, inverse_functions, powers),
    *(clamp_chain, selection, logic, shifted_comparison, reduction_chain, scaled_reduction),
    *(cast_chain, cast_around, twins, constant_folding, dropout),
)
