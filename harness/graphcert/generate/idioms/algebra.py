"""Algebraic identities, logic, chains of casts, and nodes that look redundant."""

from dataclasses import replace

import numpy as np

from graphcert.generate.weaver import Weaver
from graphcert.ops.builder import Tensor
from graphcert.tensors import types as t
from graphcert.tensors.domains import ANY, NONZERO, POSITIVE, Style

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")


def neutral_element(w: Weaver) -> Tensor:
    x = w.one_of(w.fed(), "Abs", "Relu", "Neg") if w.draw.boolean() else w.fed()
    op, number = w.draw.choice(
        (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1), ("Mul", 0), ("Pow", 0), ("Mul", -1), ("Pow", 2))
    )
    constant = x.like(np.full(w.compatible(x.shape), number))
    y = w.commuted(op, x, constant) if w.draw.boolean() else x.op(op, constant)
    return w.one_of(y, "Neg", "Abs", "Relu", "Add") if w.draw.boolean(0.7) else y


def constant_chain(w: Weaver) -> Tensor:
    y = w.fed(domain=NONZERO)
    for _ in range(w.draw.integer(2, 3)):
        constant = w.number(2, 1, -1, 0.5, 3, 4) if w.draw.boolean() else w.weight(w.narrower(y.shape), NONZERO)
        y = w.commuted(w.draw.choice(_ARITHMETIC), y, constant)
    return y


def reciprocal_product(w: Weaver) -> Tensor:
    x = w.fed(domain=NONZERO)
    inverse = w.one_form(lambda: w.number(1) / x, lambda: x.op("Reciprocal"), lambda: x.op("Pow", -1))
    return w.commuted(w.draw.choice(("Mul", "Mul", "Div")), inverse, w.either(w.narrower(x.shape), NONZERO))


def common_factor(w: Weaver) -> Tensor:
    shape = w.shape()
    a, b, c = w.fed(shape), w.either(shape), w.either(w.narrower(shape), NONZERO)
    inner = w.draw.choice(("Mul", "Div", "Add", "Max"))
    return a.op(inner, c).op(w.draw.choice(("Add", "Sub", "Min", "Mul")), b.op(inner, c))


def cancellation(w: Weaver) -> Tensor:
    x = w.fed(domain=NONZERO)
    y = w.either(w.compatible(x.shape), NONZERO)
    there, back = w.draw.choice((("Add", "Sub"), ("Sub", "Add"), ("Mul", "Div"), ("Div", "Mul"), ("Max", "Min")))
    if w.draw.boolean(0.3):
        return x.op(w.draw.choice((there, *_COMPARISONS)), x)
    return x.op(there, y).op(back, w.draw.choice((y, y, x)))


def inverse_functions(w: Weaver) -> Tensor:
    steps = ("Neg", "Abs", "Relu", "Exp", "Log", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Sign", "square")
    pairs = (("Exp", "Log"), ("Log", "Exp"), ("square", "Sqrt"), ("Sqrt", "square"), ("Sqrt", "Reciprocal"))
    first = w.draw.choice(steps)
    y = w.fed(domain=w.draw.choice((ANY, POSITIVE)))
    for op in w.draw.choice((w.draw.choice(pairs), (first, first), (first, w.draw.choice(steps)))):
        y = y.op(op) if op != "square" else y * y if w.draw.boolean() else y.op("Pow", 2)
    return y


def powers(w: Weaver) -> Tensor:
    x, exponents = w.fed(domain=w.draw.choice((NONZERO, POSITIVE))), (2, 0.5, 3, -1, -0.5, 1, 4, -2)
    y = x.op("Pow", w.number(*exponents))
    return y.op("Pow", w.number(*exponents)) if w.draw.boolean() else w.commuted(w.draw.choice(("Mul", "Div")), y, x)


def clamp_chain(w: Weaver) -> Tensor:
    y = w.fed()
    for _ in range(w.draw.integer(2, 3)):
        low, high = w.number(0, -1, 1, -2, 0.5), w.number(1, 6, 2, 0, -1)
        op = w.draw.choice(("Relu", "Relu", "Clip", "Clip", "Clip", "Max", "Min"))
        if op == "Clip":
            y = y.op(op, *w.draw.choice(((low, high), (low, high), (low,), (None, high))))
        else:
            y = y.op(op) if op == "Relu" else w.commuted(op, y, low if op == "Max" else high)
    return y


def selection(w: Weaver) -> Tensor:
    x = w.fed()
    other = w.number() if w.draw.boolean() else w.either(w.compatible(x.shape))
    condition = x.op(w.draw.choice(_COMPARISONS), other)
    if w.draw.boolean(0.25):
        condition = w.place(np.full(w.compatible(x.shape), w.draw.boolean()), fed=False)
    for _ in range(w.draw.choice((0, 1, 1, 2))):
        condition = condition.op("Not")
    first, second = w.draw.choice(((x, other), (other, x), (x, x), (x, x * w.number()), (w.number(1), w.number(0))))
    y = first.where(condition, second)
    return y.where(condition, w.number()) if w.draw.boolean(0.25) else y


def logic(w: Weaver) -> Tensor:
    x = w.fed()
    p, q = (w.commuted(w.draw.choice(_COMPARISONS), x, w.either(w.narrower(x.shape))) for _ in range(2))
    p, q = (each.op("Not") if w.draw.boolean() else each for each in (p, q))
    constant = w.place(np.full(w.compatible(x.shape), w.draw.boolean()), fed=False)
    y = p.op(w.draw.choice(("And", "Or", "Xor")), w.draw.choice((q, q, p, constant)))
    return w.draw.choice((y, y.op("Not"), y.cast(x.type) * x))


def shifted_comparison(w: Weaver) -> Tensor:
    y = w.commuted(w.draw.choice(_ARITHMETIC), w.fed(domain=NONZERO), w.number(1, -1, 2, -2, 3))
    return w.commuted(w.draw.choice(_COMPARISONS), y, w.number())


def reduction_chain(w: Weaver) -> Tensor:
    y, op = w.fed(w.shape(2)), w.draw.choice(_REDUCTIONS)
    y = w.one_of(y, op)
    return w.one_of(y, *w.draw.choice(((op,), _REDUCTIONS, ("Squeeze", "Unsqueeze", "Reshape"))))


def scaled_reduction(w: Weaver) -> Tensor:
    x = w.fed(w.shape(2))
    before = w.draw.choice((x * w.number(), x + w.number(), x * x, x.op("Abs"), x * w.either(w.narrower(x.shape)), x))
    y = w.one_of(before, *_REDUCTIONS, "ArgMax", "ArgMin")
    if y.type is not x.type or w.draw.boolean(0.3):
        return y
    return y.op("Sqrt") if w.draw.boolean(0.2) else y / w.number(x.example.size // max(y.example.size, 1), 2, -1)


def cast_chain(w: Weaver) -> Tensor:
    source = w.draw.choice((w.type, w.draw.choice(w.known_types)))
    y = x = w.fresh(source, w.shape(1, 2), ANY, fed=True)
    for _ in range(w.draw.integer(2, 3)):
        y = y.op("Cast", to=w.draw.choice((*w.known_types, t.INT16, t.UINT32, t.BFLOAT16, x.type, x.type)).code)
    return y


def cast_around(w: Weaver) -> Tensor:
    """Mixed precision, and integer arithmetic that an exporter has moved to floats or back."""
    w.style = w.draw.choice((w.style, Style.ORDINARY))
    x = w.fed()
    inner = w.draw.choice((t.FLOAT16, t.FLOAT16, t.FLOAT32, t.FLOAT64, t.INT32, t.INT64))
    y = x.cast(inner)
    for _ in range(w.draw.integer(1, 2)):
        y = w.one_of(y, *w.draw.choice((_ARITHMETIC, ())))
    return y.op("Cast", to=x.type.code)


def twins(w: Weaver) -> list[Tensor]:
    """Two nodes on one tensor, which may be merged only if they are alike in everything."""
    x = w.fed(w.shape(2))
    first = w.one_of(x)
    node = w.builder.nodes[-1]
    second = w.one_of(x, node.op) if w.draw.boolean() else w.twin(node, len(x.shape))[0]
    return [each.op("Identity") if each.type is t.BOOL else each.op("Abs") for each in (first, second)]


def constant_folding(w: Weaver) -> Tensor:
    y = w.one_of(w.weight(w.shape()))
    y = w.one_of(y) if w.draw.boolean() else y
    return y.op("Xor" if y.type is t.BOOL else "Add", w.fresh(y.type, y.shape, ANY, fed=True))


def dropout(w: Weaver) -> list[Tensor]:
    """It is a no-op only outside training, or at a ratio of zero."""
    x = w.fed()
    ratio = w.given(np.array(w.draw.choice((0.5, 0.75, 0, 0.25)), np.float32))
    y, mask = w.builder.op_with_outputs(2, "Dropout", x, ratio, w.given(np.array(w.draw.boolean(0.6))))
    if w.draw.boolean(0.7):
        w.builder.nodes[-1] = replace(w.builder.nodes[-1], outputs=(y.name,))
        return [w.one_of(y, "Neg", "Abs", "Add", "Mul", "Transpose")]
    return [y.op("Neg"), mask]


IDIOMS = (
    *(neutral_element, constant_chain, reciprocal_product, common_factor, cancellation, inverse_functions, powers),
    *(clamp_chain, selection, logic, shifted_comparison, reduction_chain, scaled_reduction),
    *(cast_chain, cast_around, twins, constant_folding, dropout),
)
