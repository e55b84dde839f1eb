"""Bounds hold every legal evaluation, on graphs and values far wilder than the suite's."""

from itertools import permutations

import numpy as np
import pytest

from graphcert.generate.graphs import graph_case
from graphcert.interface.failure import Failure
from graphcert.ops.builder import Builder
from graphcert.tensors import values
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import FLOAT16, FLOATS, INT8, INT32, INT64, UINT64
from graphcert.testing import judge
from harnessing import model
from legal_backends import Awkward, Lavish

UNARY = ("Neg", "Abs", "Sign", "Floor", "Relu", "Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Softmax", "Transpose")
BINARY = ("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Pow", "MatMul")
BACKENDS = {
    "up": lambda: Awkward("up"),
    "down": lambda: Awkward("down"),
    "random": Awkward,
    "flushing": lambda: Awkward(flush=True),
    "lavish": Lavish,
}


@np.errstate(all="ignore")
def wild_case(seed):
    draw = Draw.seeded(seed, 21)
    builder, rng, size = Builder(), draw.rng(), draw.integer(1, 4)
    type_ = draw.choice((*FLOATS, *FLOATS, INT8, INT32, INT64, UINT64))

    def operand(name):
        style = draw.choice(("ordinary", "exact", "awkward", "scaled"))
        array = values.ordinary(rng, type_, (size, size), style == "exact")
        if style == "awkward":
            array = rng.choice(values.awkward(rng, type_, [FLOAT16]), (size, size))
        elif style == "scaled" and type_.is_float:
            array = store(
                as_float64(array) * draw.choice((type_.smallest_normal, type_.highest / 4)) ** draw.choice((0.5, 1)),
                type_,
            )
        return builder.input(name, array)

    tensors = [operand(f"x{index}") for index in range(3)]
    for _ in range(draw.integer(1, 5)):
        a, b, kind = tensors[-1], draw.choice(tensors), draw.integer(0, 9)
        if kind < 5:
            result = a.op(draw.choice(BINARY if type_.is_float else (*BINARY[:-2], "MatMul")), b)
        elif kind < 7:
            result = a.op(draw.choice(UNARY if type_.is_float else ("Abs", "Transpose")))
        elif kind == 7:
            result = a.reduce(draw.choice(("ReduceSum", "ReduceMean", "ReduceMax")), [1], True).broadcast_to(a.shape)
        elif kind == 8:
            result = a.where(a.op(draw.choice(("Less", "GreaterOrEqual", "Equal")), b), draw.choice(tensors))
        else:
            result = a.op("Cast", to=draw.choice((*FLOATS, INT32)).code).op("Cast", to=type_.code)
        tensors.append(result)
    return graph_case(tensors[-1])


def false_alarms(backend, seeds):
    alarms = {}
    for seed in seeds:
        case = wild_case(seed)
        try:
            judge(case.model, case.inputs, backend.compile(case.model)(case.inputs), backend.describe().numerics)
        except Failure as failure:
            alarms[seed] = str(failure)
    return alarms


@pytest.mark.parametrize("name", BACKENDS)
def test_legal_evaluations_raise_no_alarm(name):
    assert false_alarms(BACKENDS[name](), (f"{name}{seed}" for seed in range(300))) == {}


@pytest.mark.parametrize(("operator", "factor", "regrouped"), [("Mul", 0.1, -1e-9), ("Div", 0, np.nan)])
def test_a_factor_may_be_applied_to_each_term_of_a_difference(operator, factor, regrouped):
    graph = model(f"(float x, float y, float k) => (float z) {{ d = Sub(x, y)  z = {operator}(d, k) }}")
    inputs = {"x": np.float32(3), "y": np.float32(3 if factor else 1), "k": np.float32(factor)}
    assert judge(graph, inputs, {"z": np.float32(regrouped)}).elements == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("equation", ["ij,jk->j", "ij,jk,jl->j", "ij,jk,kl->il"])
@np.errstate(all="ignore")
def test_an_einsum_may_take_its_sums_and_products_in_any_order(equation, dtype):
    rng, limits, names = np.random.default_rng(0), np.finfo(dtype), "abc"[: equation.count(",") + 1]
    type_, (terms, result) = "float16" if dtype is np.float16 else "float", equation.split("->")
    given, shape = ", ".join(f"{type_}[2,2] {name}" for name in names), ",".join("2" * len(result))
    graph = model(f'({given}) => ({type_}[{shape}] y) {{ y = Einsum<equation="{equation}">({", ".join(names)}) }}')
    extremes = limits.max, limits.max**0.7, limits.tiny**0.7, limits.tiny, np.inf
    for _ in range(60):
        sizes = np.array([0, 1, 3, *rng.choice(extremes, 2)])
        inputs = {name: (rng.choice(sizes, (2, 2)) * rng.choice([1, -1], (2, 2))).astype(dtype) for name in names}
        for order in permutations(zip(terms.split(","), inputs.values(), strict=True)):
            letters, operands = zip(*order, strict=True)
            for in_pairs in (False, ["einsum_path", *[(0, 1)] * (len(names) - 1)]):
                y = np.einsum(f"{','.join(letters)}->{result}", *operands, optimize=in_pairs)
                judge(graph, inputs, {"y": y})
    inputs = dict.fromkeys(names, np.full((2, 2), 1.1, dtype))
    with pytest.raises(Failure):
        judge(graph, inputs, {"y": np.einsum(equation, *inputs.values()) * (1 + 32 * limits.eps)})


def test_the_same_cases_catch_an_error_of_a_few_ulp():
    class Drifting(Awkward):
        def rounded(self, x, type_):
            return super().rounded(np.asarray(as_float64(x) * (1 + 8 * type_.epsilon)), type_)

    assert len(false_alarms(Drifting(), range(100))) > 25


@pytest.mark.parametrize("code", [10, 16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("source", "x"), [("double", np.float64(1 + 2**-12 + 3 * 2**-25)), ("int32", np.int32(2**24 + 2**12 + 3))]
)
def test_a_narrowing_cast_may_keep_float32_precision(source, x, code):
    """Here float32 rounds up, and the 16-bit type does not."""
    case = model(f"({source} x) => (double y) {{ h = Cast <to = {code}> (x)  y = Cast <to = 11> (h) }}")
    kept = np.float32(x)
    judge(case, {"x": np.asarray(x)}, {"y": np.asarray(kept, np.float64)})
    if (source, code) != ("int32", 10):  # which overflows, so that anything larger is legal
        with pytest.raises(Failure):
            judge(case, {"x": np.asarray(x)}, {"y": np.asarray(np.nextafter(kept, np.inf), np.float64)})
