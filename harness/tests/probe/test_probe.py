"""`graphcert probe` measures each field, and messages name the declaration that would change a verdict."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from faulty_backends import Plain
from graphcert import Unsupported
from graphcert.driver.target import Target
from graphcert.ops.registry import OPERATORS
from graphcert.probe.bench import Bench
from graphcert.probe.coverage import coverage
from graphcert.probe.survey import Survey
from graphcert.tensors.types import BFLOAT16
from harnessing import examine, in_process, local, not_passed, started


def habit(name):
    return local("Habit", "large_backends", habit=name, isolate="false")


def probed(spec):
    done = in_process("probe", "--backend", spec, "--json")
    (record,) = json.loads(done.out)
    return done.status, {each["name"]: each for each in record["fields"]}


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("tf32", "product_bits", 11),
        ("truncates", "cast_rounding", "toward-zero"),
        ("rounds", "float_to_int", "nearest-even"),
        ("transforms", "transform_convolution", True),
    ],
)
def test_an_undeclared_habit_is_measured_and_no_other(name, field, value):
    status, fields = probed(habit(name))
    assert (status, {key: each["value"] for key, each in fields.items() if each["agreement"] == "not kept"}) == (
        1,
        {field: value},
    )


def test_the_accumulator_is_the_narrowest_that_was_seen():
    assert [probed(habit(name))[1]["accumulator"]["value"] for name in ("none", "narrow-sums")] == ["float32", "same"]


@pytest.mark.parametrize(
    "spec", ["simulator:isolate=false", "simulator:flush=true,saturate=true,isolate=false", "onnxruntime"]
)
def test_a_true_declaration_agrees(spec):
    status, fields = probed(spec)
    assert (status, {each["agreement"] for each in fields.values()}) == (0, {"agrees"})


def test_the_declaration_is_printed_and_what_none_allows_is_said():
    assert (
        'numerics=graphcert.Numerics(accumulator="float32", product_bits=11, repeatable=True)'
        in in_process("probe", "--backend", habit("tf32")).out
    )
    out = in_process(
        "probe",
        "--backend",
        local("Narrow", "legal_backends", working="float16", op="Add", factor=1.1, op_types="Add+Mul"),
    ).out
    assert "No declaration allows this: Add in float32 loses more bits" in out


@pytest.mark.parametrize("working", ["tf32", "float16", "bfloat16"])
def test_the_working_precision_is_measured(working):
    fields = probed(local("Narrow", "legal_backends", working=working, declares="float32", op_types="Add+Mul"))[1]
    assert [(fields[name]["value"], fields[name]["agreement"]) for name in ("float32_in", "float64_in")] == [
        (working, "not kept"),
        ("float32", "agrees"),
    ]


def test_a_backend_that_runs_nothing_is_not_measured():
    status, fields = probed("reference:op_types=Relu,isolate=false")
    assert (status, {each["agreement"] for each in fields.values()}) == (3, {"not measured"})


@pytest.mark.parametrize(
    ("name", "requirement", "declaration"),
    [
        ("tf32", "op.MatMul[float32]", "product_bits=11"),
        ("truncates", "cast.float-to-float[float32-float16]", 'cast_rounding="toward-zero"'),
        ("rounds", "cast.float-to-int[float32-int32]", 'float_to_int="nearest-even"'),
        ("none", "large.Softmax[bfloat16]", 'accumulator="float32"'),
    ],
)
def test_a_message_names_the_declaration(name, requirement, declaration):
    result = examine(habit(name), requirement, reduce=True)[requirement]
    assert (result.verdict != "pass", f"Numerics({declaration})" in result.message) == (True, True)


def test_none_is_named_for_a_plain_error():
    (result,) = examine("simulator:fault=tail-not-written,isolate=false", "op.MatMul[float32]", reduce=True).values()
    assert (result.verdict, "Numerics" in result.message) == ("fail", False)


NPU = "float32_in=float16,finite_only=true,integer_bits=32,table_error=0.004,requantization=double"
FEW = "op_types=Add+Mul+MatMul+Conv+Exp+Tanh+Cast+QLinearMatMul+QuantizeLinear+DequantizeLinear,isolate=false"


def test_a_device_passes_under_the_profile_that_was_written_for_it_and_not_without():
    spec = f"simulator:{NPU},declares=false,{FEW}"
    assert in_process("probe", "--backend", spec, "--write", "npu.toml").status == 0
    written = tomllib.loads(text := Path("npu.toml").read_text())
    names = "float32_in", "finite_only", "integer_bits", "requantization"
    assert [written[name] for name in names] == ["float16", True, 32, 0.8]
    assert written["functions"]["Exp"] == {"relative": 0.005}
    assert "# Exp(" in text
    assert not {"-float16", "-int64"} & set(written.get("element_types", ()))
    rules = "op.Add[int64]", "op.Exp[float32]", "op.Mul[float32]", "op.QLinearMatMul[int8]"
    assert not_passed(examine(f"{spec},profile=npu.toml", *rules)) == {}
    assert len(not_passed(examine(spec, *rules))) == len(rules)
    assert in_process("probe", "--backend", spec, "--write", "npu.toml").status == 2


def test_a_gross_error_is_never_written_as_a_declaration():
    done = in_process("probe", "--backend", f"simulator:table_error=0.05,declares=false,{FEW}", "--write", "npu.toml")
    text = Path("npu.toml").read_text()
    assert (done.status, tomllib.loads(text).get("functions", {})) == (1, {})
    assert "# No declaration allows this: Exp gives" in text


@pytest.mark.parametrize(
    ("options", "field", "words"),
    [
        ("requantization=single,fault=requantization-truncates", "requantization", "is rounded down"),
        ("float32_in=float16,fault=matrix-unit-truncates", "float32_in", "MatMul in float32 is rounded towards zero"),
        ("integer_bits=32,fault=integers-have24-bits", "integer_bits", "is wrong within 32 bits"),
    ],
)
def test_truncation_is_never_written_as_a_declaration(options, field, words):
    with started(f"simulator:{options},isolate=false") as backend:
        assert words in Survey(backend).of(field).undeclarable[0]


@pytest.mark.parametrize(("requantization", "declared"), [("float", None), ("single", 0.55)])
def test_ties_that_do_not_go_to_even_need_a_declaration(requantization, declared):
    with started(f"simulator:requantization={requantization},declares=false,isolate=false") as backend:
        assert Survey(backend).of("requantization").value == declared


def test_operands_that_are_truncated_show_in_the_rounding_of_casts():
    with started("simulator:float32_in=float16,fault=operands-are-truncated,isolate=false") as backend:
        assert Survey(backend).of("cast_rounding").value == "either"


def test_a_new_profile_keeps_what_the_given_one_says_that_the_backend_takes():
    Path("old.toml").write_text('opset = 17\nop_types = ["Add"]\nsize_limits = { nodes = 40 }\nfinite_only = true\n')
    in_process("probe", "--backend", "reference:profile=old.toml,isolate=false", "--write", "new.toml")
    written = tomllib.loads(Path("new.toml").read_text())
    names = "opset", "op_types", "size_limits", "finite_only"
    assert [written.get(name) for name in names] == [17, ["Add"], {"nodes": 40}, False]


@pytest.mark.parametrize("opset", [21, 22])
def test_every_product_that_is_measured_is_a_valid_model(opset, monkeypatch):
    models, run = [], Target.run
    monkeypatch.setattr(Target, "run", lambda self, model, inputs: models.append(model) or run(self, model, inputs))
    with started("reference:isolate=false") as backend:
        older = replace(backend, description=replace(backend.description, opset=opset))
        names = {name for name, _ in Bench(older).products(BFLOAT16, np.ones((2, 2)), np.ones((2, 2)))}
    assert ("Conv in bfloat16" in names) == (opset == 22)
    for each in models:
        onnx.checker.check_model(each, full_check=True)


@pytest.mark.parametrize(("trouble", "is_declared"), [(Unsupported("no int16"), True), (KeyError("int16"), False)])
def test_a_type_is_written_as_lacking_only_if_the_backend_says_so(trouble, is_declared, monkeypatch):
    def compile(self, model, plain=Plain.compile):
        if onnx.TensorProto.INT16 in {each.type.tensor_type.elem_type for each in model.graph.input}:
            raise trouble
        return plain(self, model)

    monkeypatch.setattr(Plain, "compile", compile)
    few = {name: OPERATORS[name] for name in ("Abs", "QuantizeLinear", "DequantizeLinear")}
    monkeypatch.setattr("graphcert.probe.coverage.OPERATORS", few)
    with started("local:factory=faulty_backends:Plain,isolate=false") as backend:
        written = {key: value for key, value, _ in coverage(backend)}
    assert ("-int16" in written.get("element_types", ())) == is_declared
