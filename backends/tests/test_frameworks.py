"""The `jax` and `torch` backends. Only their workers import the frameworks."""

import re
import runpy
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from graphcert import Float8Scaling, Microscaling, Observe, Optimizer, Program, SetupError, Unsupported
from graphcert.driver.checks import judge_session
from graphcert.driver.play import play
from graphcert.ops.builder import Builder
from graphcert.ops.registry import OPERATORS
from graphcert.oracle import lockstep
from graphcert.testing import Failure, GraphCase, Run, TrainingCase, check
from harnessing import HERE, catalog, examination, in_process, model, started

NEEDS = {"jax": ("jax", "optax"), "torch": ("torch",)}
BOTH = ["cast.quantize[float32-int8]", "loss-scaling.limits[backoff-lower]", "rng.seed-advances"]
SAMPLE = {
    "jax": [*BOTH, "mixed-mode.optimizer[adam-float32]", "replication.reduction[mean]"],
    "torch": [
        *(*BOTH, "loss-scaling.histogram", "rng.resume[dropout]", "pipelining.recomputed-masks[alone]"),
        *(f"mixed-mode.optimizer[{name}-float16]" for name in ("nesterov", "adadelta", "centered-rmsprop", "adam")),
    ],
}
# `test_autograd.py` has a witness for these.
BEYOND_ADAPTERS = {
    "AveragePool",
    "CastLike",
    "Clip",
    "Cos",
    "Einsum",
    "Erf",
    "Flatten",
    "GatherElements",
    "GatherND",
    "Gelu",
    "HardSwish",
    "LogSoftmax",
    "LpPool",
    "MaxPool",
    "Reciprocal",
    "ReduceL1",
    "ReduceL2",
    "ReduceSumSquare",
    "Sin",
    "Softplus",
    "Split",
    "Tile",
    "Trilu",
}


@pytest.fixture(scope="module", params=list(NEEDS))
def framework(request):
    if not all(map(find_spec, NEEDS[request.param])):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture(scope="module")
def backend(framework):
    with started(framework) as target:
        yield target


def test_requirements_pass_on_the_native_route(framework, backend):
    for name in SAMPLE[framework]:
        result = examination(catalog()[name], backend, "smoke", 0, reduce=False).run().result
        route = "direct" if name.startswith("cast") else "native"
        assert (name, result.verdict, result.route) == (name, "pass", route), result.message


def test_an_operator_outside_the_table_is_unsupported(backend):
    determinant = model("(float[1,1] x) => (float y) { y = Det(x) }")
    with pytest.raises(Unsupported, match="Det"):
        check(backend, GraphCase(determinant, {"x": np.float32([[2]])}))
    with pytest.raises(Unsupported, match="Det"), backend.open(Program(determinant)) as session:
        session.prepare()


def test_gradients_at_kinks_follow_the_semantics(backend):
    kinks = model("""(float[1] x) => (float[1] loss) <float[1] a = {0}, float[1] b = {0}, float[1] c = {0}> {
        p = Abs(a)  q = Relu(b)  r = Max(c, x)  s = Add(p, q)  loss = Add(s, r) }""")
    observe = {f"gradient/{name}": Observe("final") for name in "abcx"}
    program = Program(kinks, loss="loss", weights=("a", "b", "c"), optimizer=Optimizer("sgd"), observe=observe)
    with backend.open(program) as session:
        session.prepare()
        gradients = session.run({"x": np.zeros((1, 1, 1, 1), np.float32)})
    assert [gradients[name].item() for name in observe] == [0, 0, 1, 0]


def test_an_absent_device_is_one_line(framework, tmp_path):
    finished = in_process("run", "--backend", f"{framework}:device=cuda:99", "--out", tmp_path)
    assert finished.status == 2
    (line,) = finished.err.splitlines()
    assert "no device 'cuda:99'" in line


@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
@pytest.mark.parametrize(
    ("variable", "value", "message"), [("TORCHDYNAMO_DISABLE", "1", "fall back"), ("CXX", "absent++", "absent++")]
)
def test_torch_does_not_pass_eager_off_as_inductor(variable, value, message, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=re.escape(message)):
        started("torch:mode=inductor")


def every_gradient_rule():
    """One float64 program with the cases that central differences check, and the gradient of each input."""
    generator, builder = np.random.default_rng(0), Builder()
    loss = builder.constant(np.ones((), np.float32), "w").op("Cast", to=11)
    for op, shapes, function in runpy.run_path(str(HERE.parent / "ops/test_gradients.py"))["CASES"]:
        if op in BEYOND_ADAPTERS:
            continue
        values = [generator.uniform(0.3, 1.5, shape) * generator.choice([-1, 1], shape) for shape in shapes]
        y = function(*(builder.input(f"x{len(builder.inputs)}", array) for array in values))
        loss += (y * generator.standard_normal(y.shape)).sum()
    graph = builder.graph([loss.named("loss")])
    observe = {f"gradient/{name}": Observe() for name in graph.inputs}
    program = Program(graph.to_model(), loss="loss", weights=("w",), optimizer=Optimizer("sgd"), observe=observe)
    return TrainingCase(program, [Run({name: builder.inputs[name][None, None, None] for name in graph.inputs})])


def test_our_gradient_rules_agree_with_its_autodiff(framework, monkeypatch):
    with started(framework) as target:
        transcript = play(target, every_gradient_rule())
        wrong = replace(OPERATORS["Exp"], gradient=lambda node, dy, y, x: [dy * y * (1 + 1e-9)])
        monkeypatch.setitem(OPERATORS, "Exp", wrong)
        monkeypatch.setattr(lockstep, "micro_batch", lockstep.micro_batch.__wrapped__)  # or it would be remembered
        with pytest.raises(Failure, match="gradient/x"):
            judge_session(target, transcript)
        monkeypatch.undo()
        evidence = judge_session(target, transcript).evidence
    assert evidence.decided > 0.95 * evidence.elements


LIBRARIES = {"jax": ("flax", "gfloat"), "torch": ("torchao", "optimi")}
LOW_PRECISION = {
    "jax": ["float8.delayed[accumulation]", "microscaling.training[mxfp4-floor]", "clipping.norm[groups]"],
    "torch": [
        *("float8.current[any-scale]", "microscaling.training[mxfp8-round-up]", "microscaling.training[nvfp4]"),
        *("bfloat16.small-steps[kahan]", "clipping.norm[eps]"),
    ],
}


def test_low_precision_is_what_its_libraries_compute(framework, backend):
    if not all(map(find_spec, LIBRARIES[framework])):
        pytest.skip(f"{framework}-low-precision is not installed")
    for name in LOW_PRECISION[framework]:
        result = examination(catalog()[name], backend, "smoke", 0, reduce=False).run().result
        assert (name, result.verdict, result.route) == (name, "pass", "native"), result.message


@pytest.mark.skipif(not all(map(find_spec, LIBRARIES["torch"])), reason="needs the torch-low-precision extra")
def test_torch_keeps_to_the_semantics_below_the_floors_of_torchaos_scales():
    text = f"""(float[2,16] x) => (float loss) <float[16,1] w = {{{", ".join("1" * 16)}}}> {{
        y = MatMul(x, w)  loss = ReduceSum<keepdims = 0>(y) }}"""
    settings = {"loss": "loss", "weights": ("w",), "optimizer": Optimizer("sgd"), "observe": {"y": Observe("final")}}
    with started("torch") as backend:
        for how, sizes in ((Float8Scaling(), [1e-20, 2e-20]), (Microscaling("nvfp4"), [1, 5e-6])):
            program = Program(model(text, 23), quantization=how, **settings)
            x = np.outer(sizes, np.linspace(0.31, 1, 16)).astype(np.float32)
            assert check(backend, TrainingCase(program, [Run({"x": x.reshape(1, 1, 1, 2, 16)})])).decided
