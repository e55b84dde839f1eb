"""Each error budget of tensors/budgets.py is tight: an error just inside it passes, and one of twice its size fails.

The budgets are written out here from that page, in ULP, and take nothing from the oracle.
"""

import math

import numpy as np
import onnx
import pytest

from graphcert import Numerics
from graphcert.oracle.bounds import Deviation
from graphcert.oracle.case_judge import judge_case
from graphcert.testing import Failure, GraphCase, judge
from harnessing import model

TYPES = {"float": np.float32, "float16": np.float16}
SIGNED, POSITIVE, INSIDE = [-3.3, -0.7, 0.02, 0.9, 2.6], [0.013, 0.9, 1.1, 37.3], [-0.9, -0.3, 0.02, 0.6]
erf = np.vectorize(math.erf)


def smooth(function, ulps, floor=0, operand=0, slope=0, growth=0):
    def right_and_budget(x):
        y, steepness = function(x), np.abs(function(x * (1 + 1e-7)) - function(x * (1 - 1e-7))) / 2e-7
        return y, (ulps + growth * np.abs(x)) * np.abs(y) + floor + slope * np.abs(x) + operand * steepness

    return right_and_budget


def sigmoid(x):
    y = 1 / (1 + np.exp(-x))
    return y, np.where(x < 0, 7 + 2 * np.abs(x), 9) * y + 4


def softmax(x):
    y = np.exp(x) / np.exp(x).sum()
    return y, (9 + 3 * (x.max() - x + math.log(x.size)) + x.size) * y


def log_sum_exp(x, less=None):
    y = np.log(np.exp(x).sum(keepdims=True)) if less is None else less - np.log(np.exp(x).sum())
    return y, 3 * np.abs(y) + 7 + 6 * math.log(x.size) + x.size


def power(x):
    return x**1.5, (3 + 1.5 * (4 + 5 * np.abs(np.log(x)))) * x**1.5


def determinant(x):
    return np.asarray(np.linalg.det(x)), (2 * len(x) ** 2 + 8) * np.linalg.norm(x, axis=0).prod()


def fourier(x):
    y, size = np.fft.fft(x, axis=1), min(16 * np.linalg.norm(x), np.abs(x).sum())
    y = np.concatenate([y.real, y.imag], -1)
    return y, (2 * math.log2(x.size) + 8) * size + math.sqrt(x.size) * np.abs(y)


def selu(x):
    return 1.05070102214813232421875 * np.where(x > 0, x, 1.67326319217681884765625 * np.expm1(x))


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


# By the node, the operands and what gives the right values with their budgets.
BUDGETS = {
    "Exp(x)": (SIGNED, smooth(np.exp, 3, growth=2)),
    "Log(x)": (POSITIVE, smooth(np.log, 3, floor=4)),
    "Sqrt(x)": (POSITIVE, smooth(np.sqrt, 4.5)),
    "Tanh(x)": (INSIDE, smooth(np.tanh, 8, floor=4)),
    "Sigmoid(x)": (SIGNED, sigmoid),
    "Sin(x)": (INSIDE, smooth(np.sin, 4, floor=4, operand=2)),
    "Cos(x)": ([-2.2, 0.7, 1.5], smooth(np.cos, 4, floor=4, operand=2)),
    "Tan(x)": (SIGNED, smooth(np.tan, 11, floor=4, operand=2)),
    "Asin(x)": (INSIDE, smooth(np.arcsin, 8, floor=4, operand=1)),
    "Acos(x)": (INSIDE, smooth(np.arccos, 8, floor=4, operand=1)),
    "Atan(x)": (SIGNED, smooth(np.arctan, 8, floor=4, operand=1)),
    "Asinh(x)": (SIGNED, smooth(np.arcsinh, 8, floor=4, operand=1)),
    "Acosh(x)": ([1.1, 2.6, 37.3], smooth(np.arccosh, 8, floor=4, operand=1)),
    "Atanh(x)": (INSIDE, smooth(np.arctanh, 8, floor=4, operand=1)),
    "Sinh(x)": (SIGNED, smooth(np.sinh, 5, floor=4, growth=2)),
    "Cosh(x)": (SIGNED, smooth(np.cosh, 5, floor=4, growth=2)),
    "Expm1(x)": (SIGNED, smooth(np.expm1, 5, operand=2)),
    "Log1p(x)": (INSIDE, smooth(np.log1p, 5)),
    "Elu(x)": (SIGNED, smooth(elu, 4, floor=4, operand=3)),
    "Celu(x)": (SIGNED, smooth(elu, 4, floor=4, operand=3)),
    "Selu(x)": (SIGNED, smooth(selu, 4, floor=4 * 1.758, operand=3)),
    "Softplus(x)": (SIGNED, smooth(lambda x: np.log1p(np.exp(x)), 6, floor=8)),
    "Softsign(x)": (SIGNED, smooth(lambda x: x / (1 + np.abs(x)), 4)),
    "Gelu(x)": (SIGNED, smooth(lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, 4, slope=6)),
    "Mish(x)": (SIGNED, smooth(lambda x: x * np.tanh(np.log1p(np.exp(x))), 8, slope=8)),
    "HardSwish(x)": (INSIDE, smooth(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 2, slope=3)),
    "Reciprocal(x)": (SIGNED, smooth(np.reciprocal, 3)),
    "Div(c, x)": (SIGNED, smooth(lambda x: 1.5 / x, 3)),
    "Pow(x, c)": (POSITIVE, power),
    "Softmax(x)": (INSIDE, softmax),
    "LogSoftmax(x)": (INSIDE, lambda x: log_sum_exp(x, less=x)),
    "ReduceLogSumExp(x)": (INSIDE, log_sum_exp),
    "Det(x)": ([[0.7, -1.3], [2.1, 0.4]], determinant),
    "MatMul(x, x)": ([[0.7, -1.3], [2.1, 0.4]], lambda x: (x @ x, 2 * np.abs(x) @ np.abs(x))),
    "ReduceSum(x)": (
        [*POSITIVE, *SIGNED],
        lambda x: (x.sum(keepdims=True), (x.size - 1) * np.abs(x).sum(keepdims=True)),
    ),
}


def rounded(values, dtype, towards):
    near = values.astype(dtype)
    return np.where((near - values) * towards < 0, np.nextafter(near, dtype(towards * np.inf)), near)


def require_tight(node, operands, right_and_budget, type_, judge=judge):
    dtype = TYPES[type_]
    inputs = {"x": (x := dtype(operands)), "c": np.array(1.5, dtype)}
    right, budget = right_and_budget(x.astype(np.float64))
    text = f"({type_}{list(x.shape)} x, {type_} c) => ({type_}{list(right.shape) or ''} y) {{ y = {node} }}"
    graph = model(text, opset=onnx.defs.onnx_opset_version())
    for sign in (1, -1):
        error = sign * budget * float(np.finfo(dtype).eps)
        judge(graph, inputs, {"y": rounded(right + 0.9 * error, dtype, -sign)})
        for is_off in np.eye(right.size, dtype=bool).reshape(-1, *right.shape):
            answer = np.where(is_off, rounded(right + 2 * error, dtype, sign), right.astype(dtype))
            with pytest.raises(Failure):
                judge(graph, inputs, {"y": answer})


@pytest.mark.parametrize("type_", TYPES)
@pytest.mark.parametrize("node", BUDGETS)
def test_a_budget_is_tight(node, type_):
    if not onnx.defs.has(node.partition("(")[0]):
        pytest.skip("this onnx does not have the operator")
    require_tight(node, *BUDGETS[node], type_)


@pytest.mark.parametrize(("type_", "floor"), [("float", 16), ("float16", 4)])
def test_the_budget_of_erf_is_tight(type_, floor):
    require_tight("Erf(x)", INSIDE, smooth(erf, 8, floor=floor), type_)


def test_the_budget_of_a_fourier_transform_is_tight_where_poor_angles_are_no_excuse():
    def judge_accuracy(graph, inputs, outputs):
        judge_case(GraphCase(graph, inputs), [outputs], Numerics(), deviation=Deviation.ACCURATE)

    require_tight("DFT(x)", np.reshape([*SIGNED, *POSITIVE[:3]], (1, 8, 1)), fourier, "float", judge_accuracy)
