"""A mistake in graphcert shows as `error`. It never passes for an invalid graph, a pass, or an unstable backend."""

import time
from dataclasses import replace

import numpy as np
import onnx
import pytest

from graphcert.generate import compositions
from graphcert.hunt import sweep
from graphcert.hunt.hunter import Hunter
from graphcert.hunt.yields import Yields
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.bounds import ANY_NUMERICS, Bounder, points
from graphcert.reduce import smaller_graphs
from graphcert.suite.requirement import for_given_cases
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32
from graphcert.testing import Failure, GraphCase, judge
from graphcert_conformance.cases import op as cases
from harnessing import examination, examine, in_process, model, started

REFERENCE = "reference:isolate=false"
SLIPS = [AttributeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError]
SOFTMAX = model("(float[2, 3] x) => (float[2, 3] y) { y = Softmax(x) }")


@pytest.fixture
def broken(monkeypatch):
    def break_rule(op, error=AttributeError, part="bound"):
        def slip(*arguments):
            raise error("a slip of ours")

        monkeypatch.setitem(OPERATORS, op, replace(OPERATORS[op], **{part: slip}))

    return break_rule


@pytest.mark.parametrize("error", SLIPS)
@pytest.mark.parametrize("part", ["bound", "values"])
def test_a_slip_in_a_rule_is_an_error_in_each_family(broken, error, part):
    broken("Softmax", error, part)
    results = examine(REFERENCE, "op.Softmax[float32]", "graph.idiom[attention]", "graph.pair[Softmax]")
    assert [(each.verdict, "a slip of ours" in each.message) for each in results.values()] == [("error", True)] * 3


def test_a_slip_in_a_rule_is_an_error_in_a_hunt(broken, monkeypatch):
    broken("Softmax")
    generators = [
        sweep.CaseGenerator("Softmax", lambda draw: compositions.single_node(draw, OPERATORS["Softmax"], FLOAT32))
    ]
    monkeypatch.setattr(sweep, "_generators", lambda *scope: [(kind, generators) for kind in sweep._ROUND])
    done = in_process("hunt", "--backend", REFERENCE, "--seconds", 0.2)
    assert (done.status, done.verdicts()["hunt.faults"]["verdict"]) == (3, "error")
    assert "a slip of ours" in done.out


def test_a_generator_that_gives_no_graph_is_reported(monkeypatch):
    # Its results have the wrong shape, so ONNX's checker rejects each graph and nothing raises.
    monkeypatch.setitem(OPERATORS, "Abs", replace(OPERATORS["Abs"], values=lambda node, x: x[None]))
    generators = [
        sweep.CaseGenerator(op, lambda draw, op=op: compositions.single_node(draw, OPERATORS[op], FLOAT32))
        for op in ("Abs", "Neg")
    ]
    monkeypatch.setattr(sweep, "_generators", lambda *scope: [(kind, generators) for kind in sweep._ROUND])
    done = in_process("hunt", "--backend", REFERENCE, "--seconds", 0.5)
    empty = done.verdicts()["hunt.empty-topics"]
    assert (empty["verdict"], empty["message"].split()[-2:]) == ("undecided", ["for", "Abs"])
    assert "UNDECIDED hunt.empty-topics" in done.out


@pytest.mark.parametrize(("draws", "is_reported"), [(20, False), (200, True)])
def test_pairs_that_seldom_fit_are_not_reported_as_empty_by_chance(draws, is_reported):
    pair, total = sweep.CaseGenerator("Xor-Sqrt", lambda draw: None, groups=("pairs with Xor",)), Yields()
    for _ in range(draws):
        (own := Yields()).add(pair, gave_graph=False)
        total.merge(own)
    assert bool(total.result()) == is_reported


@pytest.mark.parametrize("part", ["bound", "values"])
def test_a_slip_in_a_rule_is_not_blamed_on_a_users_model(broken, part):
    broken("Softmax", ValueError, part)
    onnx.save(SOFTMAX, "model.onnx")
    done = in_process("check", "model.onnx", "--backend", "onnx-reference:isolate=false")
    assert (done.status, "fault in graphcert" in done.out + done.err) == (3, True)


def test_a_slip_in_a_formula_is_not_taken_for_an_invalid_node(monkeypatch):
    def misfitting(node, x):
        return x + x.builder.constant(np.ones(7, np.float32))

    monkeypatch.setitem(OPERATORS, "Softmax", replace(OPERATORS["Softmax"], bound=None, expand=misfitting))
    with pytest.raises(RuntimeError, match="our formula for a valid Softmax"):
        Bounder(ANY_NUMERICS).graph(Graph.from_model(SOFTMAX), points({"x": np.ones((2, 3), np.float32)}))


def test_a_wrong_answer_is_a_failure_even_for_a_node_that_a_constraint_would_not_admit():
    text = "(int8[2] x) => (float[2] y) <float s = {2}, int8[1] z = {0}> { y = DequantizeLinear(x, s, z) }"
    with pytest.raises(Failure):
        judge(model(text), {"x": np.int8([1, 2])}, {"y": np.float32([2, 5])})


def test_a_check_that_throws_when_it_is_run_again_leaves_the_failure_as_it_was():
    errors = iter([Failure("wrong-value", "y is wrong"), KeyError("a slip of ours")])

    def check(backend, case):
        raise next(errors)

    with started(REFERENCE) as backend:
        examined = examination(for_given_cases("acme.rule", "A rule.", check), backend, "ci", 0)
        result = examined.run([GraphCase(SOFTMAX, {"x": np.ones((2, 3), np.float32)})]).result
    assert (result.verdict, result.cause, "a slip of ours" in result.traceback) == ("fail", "wrong-value", True)


def test_a_short_hunt_has_no_error_and_no_empty_generator():
    with started(REFERENCE) as backend:
        hunter = Hunter(backend, seed=0, deadline=time.monotonic() + 600)
        for _, (generator, draw) in zip(range(400), sweep.sweep(0, 21), strict=False):
            hunter.explore(generator, draw)
    report = hunter.take_report()
    assert (report.yields.result(), report.found) == (None, [])


def misshapen(draw, array):
    shape = list(array.shape)
    if array.dtype.kind == "i" and array.size and draw.boolean(0.3):
        return np.where(np.arange(array.size).reshape(shape), array, draw.choice((0, -1, -9, 9, 40))).astype(
            array.dtype
        )
    if not shape or draw.boolean(0.2):
        return np.resize(array, [draw.integer(1, 3), *shape])
    axis = draw.integer(0, len(shape) - 1)
    shape[axis : axis + 1] = draw.choice(([], [0], [1], [shape[axis] + 1], [2 * shape[axis]]))
    return np.resize(array, shape)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in OPERATORS if schema.versions(name)])
def test_operands_that_do_not_fit_are_invalid_and_no_error(name):
    """Otherwise a user's wrong input, or an edit of the reducer's, would be reported as a mistake of ours."""
    operator, draw = OPERATORS[name], Draw.seeded(name, onnx.defs.onnx_opset_version())
    for _ in range(3):
        case = cases.node(draw, operator, cases.main_type(operator))
        graph = Graph.from_model(case.model)
        given, (node, *_) = {**graph.constants, **case.inputs}, graph.nodes
        assert operator.admits(node, [given.get(each) for each in node.inputs])
        for build in draw.shuffled(smaller_graphs.variants(GraphCase(case.model, case.inputs)))[:6]:
            build()
        for key in given:
            for _ in range(3):
                operands = given | {key: misshapen(draw, given[key])}
                try:
                    Evaluator().node(node, [operands.get(each) for each in node.inputs])
                    Bounder(ANY_NUMERICS).node(node, points(operands))
                except (CannotJudge, InvalidGraph):
                    continue


def test_a_log_sum_exp_of_integers_has_values_but_no_rule():
    integers = model("(int32[2] x) => (int32[1] y) { y = ReduceLogSumExp(x) }")
    inputs = {"x": np.int32([5, 5])}
    with pytest.raises(CannotJudge):
        judge(integers, inputs, Evaluator().outputs(Graph.from_model(integers), inputs))
