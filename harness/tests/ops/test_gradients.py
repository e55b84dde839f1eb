"""Every gradient rule against central differences in float64."""

from dataclasses import replace

import numpy as np
import pytest

from graphcert.interface.errors import CannotJudge
from graphcert.ops.backward import differentiate
from graphcert.ops.builder import Builder, int64s
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Node
from graphcert.ops.operator import no_gradient
from graphcert.ops.registry import OPERATORS
from graphcert.tensors.types import FLOAT32, FLOAT64, INT32


def node(op, *shapes, extra=(), outputs=1, **attributes):
    return op, shapes, lambda *xs: xs[0].builder.op_with_outputs(outputs, op, *xs, *extra, **attributes)[0]


CASES = [
    *(node(op, (2, 1, 3), (4, 1)) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")),
    *(node(op, (2, 3)) for op in ("Neg", "Abs", "Relu", "Exp", "Tanh", "Sigmoid", "Identity", "Floor", "Sign")),
    *((op, [(2, 3)], lambda x, op=op: x.op("Abs").op(op)) for op in ("Sqrt", "Log")),
    node("Max", (3,), (2, 3), ()),
    ("Pow", [(2, 3), (3,)], lambda x, y: x.op("Abs").op("Pow", y)),
    ("Where", [(2, 3), (3,)], lambda x, y: x.where(x.op("Less", 0), y)),
    ("Cast", [(4,)], lambda x: x.op("Cast", to=FLOAT64.code) + (x * 3).cast(INT32).cast(FLOAT64)),
    ("Mul", [(3,)], lambda x: x * x * x),
    *(node("MatMul", *shapes) for shapes in ([(2, 3), (3, 4)], [(3,), (2, 3, 4)], [(2, 1, 2, 3), (3,)], [(3,), (3,)])),
    node("MatMul", (2, 1, 2, 3), (3, 3, 2)),
    node("Gemm", (3, 2), (4, 3), (4,), transA=1, transB=1, alpha=0.5, beta=2.0),
    node("Conv", (2, 2, 5, 4), (3, 2, 2, 3), (3,)),
    node("Conv", (1, 4, 7, 6), (2, 2, 3, 2), group=2, strides=[3, 2], dilations=[1, 2], pads=[2, 0, 1, 3]),
    node("Conv", (2, 1, 6), (2, 1, 3), auto_pad="SAME_LOWER", strides=[2]),
    *(node(op, (2, 3, 2), extra=[int64s([0, -1])], keepdims=0) for op in ("ReduceSum", "ReduceMean", "ReduceMax")),
    node("ReduceMin", (2, 3)),
    node("Softmax", (2, 3, 2), axis=1),
    node("BatchNormalization", (3, 2, 2), (2,), (2,), extra=[np.zeros(2), np.ones(2)], outputs=3, training_mode=1),
    node("BatchNormalization", (3, 2), (2,), (2,), (2,), extra=[np.ones(2)]),
    node("Dropout", (4, 3), extra=[np.array(0.25), np.array(True)], seed=3),
    node("Reshape", (2, 3), extra=[int64s([3, -1])]),
    node("Squeeze", (2, 1, 3)),
    node("Unsqueeze", (2, 3), extra=[int64s([1])]),
    node("Transpose", (2, 3, 4), perm=[1, 2, 0]),
    node("Expand", (3, 1), extra=[int64s([2, 1, 4])]),
    node("Concat", (2, 1), (2, 3), (2, 2), axis=-1),
    node("Slice", (5, 4), extra=[int64s(part) for part in ([-1, 1], [0, 9], [0, 1], [-2, 1])]),
    node("Pad", (3, 4), extra=[int64s([1, -1, 2, -1])]),
    node("Gather", (2, 4, 2), extra=[np.array([[0, -1], [3, 1]])], axis=1),
    node("Gather", (4, 2), extra=[np.array([3, 3, -4])]),
    node("GatherElements", (3, 4), extra=[np.array([[0, -1, 0], [3, 1, 1]])], axis=1),
    node("GatherND", (2, 3, 4, 2), extra=[np.array([[[0, -1], [0, 3]], [[2, 1], [-3, 0]]])], batch_dims=1),
    *(node(op, (2, 3)) for op in ("Reciprocal", "Erf", "Sin", "Cos", "Softplus", "Gelu", "Flatten", "Trilu")),
    node("Gelu", (5,), approximate="tanh"),
    ("HardSwish", [(9,)], lambda x: (x * 3).op("HardSwish")),
    ("CastLike", [(3,), ()], lambda x, like: x.op("CastLike", like)),
    ("Clip", [(9,), (), (1,)], lambda x, low, high: x.op("Clip", -low.op("Abs"), high.op("Abs"))),
    ("Split", [(2, 5)], lambda x: x.builder.op_with_outputs(3, "Split", x, int64s([1, 2, 2]), axis=1)[1]),
    node("Tile", (2, 3), extra=[int64s([2, 3])]),
    node("LogSoftmax", (2, 3, 2), axis=1),
    *(node(op, (2, 3), extra=[int64s([1])]) for op in ("ReduceL1", "ReduceL2", "ReduceSumSquare")),
    node("Einsum", (2, 3, 4), (1, 4, 2), (5,), equation="bij,bjk,l->bik"),
    node("MaxPool", (1, 2, 5, 4), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], ceil_mode=1),
    node("AveragePool", (1, 2, 5, 4), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
    node("LpPool", (1, 2, 5), kernel_shape=[2], dilations=[2], p=3),
]


def worst_error(shapes, function):
    generator, builder = np.random.default_rng(0), Builder()
    inputs = {
        f"x{i}": np.asarray(generator.uniform(0.3, 1.5, s) * generator.choice([-1, 1], s)) for i, s in enumerate(shapes)
    }
    y = function(*(builder.input(name, array) for name, array in inputs.items()))
    model = builder.graph([(y * generator.standard_normal(y.shape)).sum().named("loss")])
    plain = Builder.around(model)
    for each in model.nodes:
        plain.add_plainly(each)
    gradients = differentiate(plain, plain["loss"], plain.constant(np.array(3, FLOAT32.dtype)), inputs)
    graph = plain.graph([plain["loss"], *gradients.values()])
    computed, errors = Evaluator().outputs(graph, inputs), []
    for name, array in inputs.items():
        assert computed[gradients[name].name].shape == array.shape
        for index in np.ndindex(array.shape):
            step = np.zeros(array.shape)
            step[index] = 1e-6
            above, below = (Evaluator().outputs(graph, inputs | {name: array + s})["loss"] for s in (step, -step))
            errors.append(abs(computed[gradients[name].name][index] - 3 * (above - below) / 2e-6))
    return max(errors)


@pytest.mark.parametrize(("shapes", "function"), [case[1:] for case in CASES], ids=[case[0] for case in CASES])
def test_gradient_matches_central_differences(shapes, function):
    assert worst_error(shapes, function) < 1e-6


def test_every_rule_has_a_case():
    with_rules = {name for name, op in OPERATORS.items() if op.gradient and op.gradient is not no_gradient}
    assert with_rules <= {case[0] for case in CASES}


def test_a_gradient_that_is_a_little_off_is_noticed(monkeypatch):
    wrong = replace(OPERATORS["Exp"], gradient=lambda node, dy, y, x: [dy * y * 1.0005])
    monkeypatch.setitem(OPERATORS, "Exp", wrong)
    assert worst_error(*node("Exp", (2, 3))[1:]) > 1e-4


def test_a_loss_on_a_second_output_is_refused_and_not_given_a_gradient_of_zero():
    builder = Builder()
    x = builder.input("x", np.ones(4, np.float32))
    _, scale, _ = builder.op_with_outputs(3, "DynamicQuantizeLinear", x)
    with pytest.raises(CannotJudge, match="only the first output"):
        differentiate(builder, scale, builder.input("scale", np.ones((), np.float32)), ["x"])


def test_a_refusal_names_the_models_operator_and_not_one_of_its_expansion(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Sqrt", replace(OPERATORS["Sqrt"], gradient=None))
    builder = Builder()
    x = builder.input("x", np.arange(4, dtype=np.float32))
    builder.add_plainly(Node("LayerNormalization", ("x", "x"), ("y",)))
    with pytest.raises(CannotJudge, match="no gradient for operator LayerNormalization"):
        differentiate(builder, builder["y"].sum(), x.sum(), ["x"])
