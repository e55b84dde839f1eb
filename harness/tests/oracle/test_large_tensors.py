"""Judging by equality and in blocks agrees with plain intervals, and `check` holds only what is live."""

import math
import tracemalloc

import numpy as np
import onnx
import pytest

from graphcert import Numerics
from graphcert.findings.wrong_map import wrong_map
from graphcert.generate.large import RECIPES
from graphcert.generate.large.recipe import Variant
from graphcert.hunt.sweep import sweep
from graphcert.interface.failure import Failure
from graphcert.models.store import TensorStore
from graphcert.ops.evaluate import Evaluator
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.case_judge import judge_case
from graphcert.oracle.exact import evaluate
from graphcert.oracle.judge import random_results
from graphcert.reduce.smaller_sizes import SizeSearch
from graphcert.tensors.types import BFLOAT16
from graphcert.testing import GraphCase
from harnessing import in_process, local, model

NUMERICS = Numerics(), Numerics(accumulator="float32", product_bits=8, flushes_subnormals=True)


def small_cases():
    for recipe in RECIPES:
        for turn, (type_, opset) in enumerate(recipe.opsets.items(), 1):
            yield Variant(recipe, type_, max(opset, 21), turn, turn, False).at(
                {**recipe.small, **dict.fromkeys(recipe.fixed, 3)}
            )
    for _, (generator, draw) in zip(range(400), sweep(3, 21), strict=False):
        if (drawn := generator.generate(draw)) and not random_results(drawn.graph):
            yield drawn.case


@pytest.mark.thorough
def test_what_is_called_exact_has_one_value_by_intervals_and_blocks_give_the_same_bounds(monkeypatch):
    monkeypatch.setattr("graphcert.ops.blocks._QUICK", 24)
    monkeypatch.setattr("graphcert.ops.blocks.Blocks.split.__defaults__", (24, 0))
    exact = parts = 0
    for number, case in enumerate(small_cases()):
        numerics, split = NUMERICS[number % 2], GraphCase(case.model, case.inputs)
        whole, bounds_of(split).elements = bounds_of(split).of_run(numerics), math.inf
        for name, values in evaluate(bounds_of(case).graph, case.inputs, numerics).outputs.items():
            inner, exact = whole[name].representable(), exact + 1
            assert ((inner.lo == values) & (inner.hi == values) & ~inner.undefined).all(), onnx.printer.to_text(
                case.model
            )
        for name, values in Evaluator().outputs(bounds_of(case).graph, case.inputs).items():
            covered = np.zeros(values.shape, int)
            for index, bounds in bounds_of(split).of_output(numerics, name):
                covered[index], parts = covered[index] + 1, parts + 1
                assert bounds.contains(values[index]).all(), onnx.printer.to_text(case.model)
            assert (covered == 1).all()
    assert (exact > 300, parts > 2000) == (True, True)


@pytest.mark.parametrize("body", ["y = Add(x, x)", "a = Add(x, x)  y = Tanh(a)", "y = Softmax(x)"])
def test_one_wrong_element_of_a_million_fails_and_is_placed(body):
    x = np.random.default_rng(0).integers(-2, 3, (1000, 1000)).astype(np.float32)
    case = GraphCase(model(f"(float[1000, 1000] x) => (float[1000, 1000] y) {{ {body} }}"), {"x": x})
    y = Evaluator().outputs(bounds_of(case).graph, case.inputs)["y"]
    assert judge_case(case, [{"y": y}], Numerics()).decided == y.size
    y[777, 513] += 2**-10
    with pytest.raises(Failure, match=r"y\[777, 513\] is") as caught:
        judge_case(case, [{"y": y}], Numerics())
    assert np.argwhere(caught.value.wrong_places).tolist() == [[777, 513]]


@pytest.mark.parametrize(
    ("fails", "edges"),
    [
        (lambda m, k: k > 512, {"k": 513}),
        (lambda m, k: k >= 384 and m > 32, {"m": 33, "k": 384}),
        (lambda m, k: k > 64 and k % 64 == 1, {"k": 65}),
    ],
)
def test_the_search_ends_at_the_least_sizes_in_few_calls(fails, edges):
    asked = []
    search = SizeSearch({"m": 1025, "k": 2049}, lambda sizes: asked.append(sizes) or fails(**sizes))
    search.lessen(["k", "m"])
    assert (search.edges(), len(asked) < 40) == (edges, True)


def test_a_map_keeps_the_edge_of_a_tile():
    is_wrong = np.zeros((1, 300, 513), bool)
    is_wrong[0, 256:, 512] = is_wrong[0, :8, :64] = True
    found = wrong_map("y", is_wrong)
    (picture,) = found["pictures"]
    assert found["ranges"] == ["axis 1: 0 to 7, 256 to 299", "axis 2: 0 to 63, 512"]
    assert (picture["steps"], picture["rows"][0], picture["rows"][-1]) == ([8, 8], "#" * 8 + "." * 57, "." * 64 + "#")


def test_a_store_gives_back_what_it_wrote_out(monkeypatch):
    monkeypatch.setattr("graphcert.models.store._MOST_HELD", 0)
    arrays = {
        "odd": np.arange(70001).astype(np.int8),
        "turned": np.arange(90000.0).reshape(300, 300).T.astype(BFLOAT16.dtype),
    }
    store = TensorStore()
    store.add(arrays.items())
    assert all(
        np.array_equal(store[name], array) and store[name].dtype == array.dtype for name, array in arrays.items()
    )


def chain(steps):
    nodes = " ".join(f"t{step + 1} = {'Neg' if step % 2 else 'Tanh'}(t{step})" for step in range(steps))
    onnx.save(model(f"(float[64, 256] t0) => (float[64, 256] t{steps}) {{ {nodes} }}"), "net.onnx")


@pytest.fixture
def small_budgets(monkeypatch):
    """So that tensors of 16,384 elements take the ways of large ones."""
    monkeypatch.setattr("graphcert.models.store._MOST_HELD", 0)
    monkeypatch.setattr("graphcert.ops.blocks._QUICK", 2**14)
    monkeypatch.setattr("graphcert.oracle.large.AFFORDABLE", 2**14)
    monkeypatch.setattr("graphcert.modelcheck.replay._MOST_NODES", 0)
    for name in ("trial", "deep_check", "blame"):
        monkeypatch.setattr(f"graphcert.modelcheck.{name}.MOST_RETURNED", 2**16)


@pytest.mark.usefixtures("small_budgets")
def test_check_takes_no_more_memory_for_a_longer_model():
    peaks = []
    for steps in (2, 40, 72):
        chain(steps)
        tracemalloc.start()
        assert in_process("check", "net.onnx", "--backend", "reference:isolate=false").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 16 * 64 * 256 * 4  # holding the further tensors once would take twice that


@pytest.mark.usefixtures("small_budgets")
def test_a_wrong_node_is_named_when_the_model_runs_in_stretches():
    chain(12)
    done = in_process("check", "net.onnx", "--backend", local("OneValue", "large_backends", isolate="false"))
    assert (done.status, "the first wrong node is the" in done.out) == (1, True)


def test_what_would_not_fit_is_refused_with_the_cause(monkeypatch):
    monkeypatch.setattr("graphcert.interface.room._room", lambda: 3e8)
    onnx.save(
        model("(float[1, 1] a) => (float[8000, 8000] y) <int64[2] n = {8000, 8000}> { y = Tile(a, n) }"), "net.onnx"
    )
    done = in_process("check", "net.onnx", "--backend", "reference")
    assert (done.status, "of shape [8000, 8000] would take about 1.5 GB, and there is room for 0.3" in done.err) == (
        2,
        True,
    )
