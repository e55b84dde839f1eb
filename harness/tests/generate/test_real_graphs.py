"""Networks, situations, misses and pairs of options: that they come about, and are judged tightly."""

from itertools import combinations

import numpy as np
import onnx
import pytest

from graphcert.driver.checks import check_graph
from graphcert.generate import chains, compositions, quantizing
from graphcert.generate.architectures import ARCHITECTURES, FORMS
from graphcert.generate.draft import Draft
from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.idioms import lowered
from graphcert.generate.situations import SITUATIONS, Spot
from graphcert.generate.validation import validated
from graphcert.interface.cases import GraphCase
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import Graph
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.case_judge import judge_case
from graphcert.tensors.draw import Draw
from graphcert_conformance.cases import graph as cases
from graphcert_conformance.cases.practice import QUADRUPLES
from harnessing import catalog, model, started


@pytest.fixture(scope="module")
def onnxruntime():
    with started("onnxruntime:optimization=off,isolate=false") as backend:
        yield backend


def draw(seed=0):
    return Draw.seeded(seed, 21)


@pytest.mark.parametrize(
    ("architecture", "form"), [(name, FORMS[at % len(FORMS)]) for at, name in enumerate(ARCHITECTURES)]
)
def test_a_network_is_valid_and_tightly_judged_by_what_another_runtime_gives(architecture, form, onnxruntime):
    case = cases.network(draw(), architecture, form)
    onnx.checker.check_model(case.model, full_check=True)
    evidence = check_graph(onnxruntime, case)
    assert evidence.decided > 0.7 * evidence.elements


def test_each_returned_tensor_of_a_deep_network_fails_when_it_is_a_percent_off(onnxruntime):
    case = cases.network(draw(), "encoder", "float32")
    case = GraphCase(case.model, case.inputs)
    (right,) = onnxruntime.answers(case)
    floats = [name for name, x in right.items() if x.dtype == np.float32 and x.any()]
    assert len(floats) > 2
    for name in floats[:: len(floats) // 3]:
        with pytest.raises(Failure):
            judge_case(case, [right | {name: right[name] * np.float32(1.01)}], Numerics())


@pytest.mark.parametrize("name", SITUATIONS)
def test_a_situation_comes_about_beside_a_product_a_move_and_an_activation(name):
    graphs = [compositions.node_in_situation(draw(), name, OPERATORS[op]) for op in ("Conv", "Concat", "Add", "Relu")]
    assert sum(graph is not None for graph in graphs) >= 2
    assert all(len(graph.graph.nodes) > 1 or name.startswith(("special", "names")) for graph in graphs if graph)


def test_a_convolution_gets_its_twin_whichever_operand_is_picked():
    text = "(float[1, 1, 4, 4] x, float[2, 1, 1, 1] w, float[2] b) => (float[1, 2, 4, 4] y) { y = Conv(x, w, b) }"
    graph = Graph.from_model(model(text))
    original = validated(graph, {name: each.zeros() for name, each in graph.inputs.items()})
    for position in range(3):
        draft = Draft(draw(), original)
        SITUATIONS["twin-by-attribute"](Spot(draft, 0, position))
        assert list(draft.finished().graph.nodes[1].attributes.values()) == [[2, 1]]


def test_a_node_whose_first_operand_is_left_out_gets_a_twin():
    g = GraphGenerator(Draw.simplest(21))
    loop = "y = Loop <body = b (int64 i, bool on, float a) => (bool off, float c) { off = Not(on)  c = Neg(a) }>"
    (node,) = Graph.from_model(model(f'(bool go, float x) => (float y) {{ {loop} ("", go, x) }}')).nodes
    g.builder.input("go", np.array(True)), g.builder.input("x", np.array(2, np.float32))
    assert g.twin(node)[0].example == -2


@pytest.mark.parametrize("idiom", lowered.IDIOMS)
def test_the_misses_of_an_idiom_differ_from_it_and_from_each_other(idiom):
    graph = compositions.idiom(draw(), idiom.__name__.replace("_", "-"), 0)
    models = [each.case.model for make in chains.each_miss(draw(), graph) if (each := make())]
    texts = {each.SerializeToString() for each in models} - {graph.case.model.SerializeToString()}
    assert len(texts) >= max(0.8 * len(models), 3)


@pytest.mark.parametrize(("position", "axis"), [(0, 0), (0, 3), (1, 0), (1, 1), (-1, 1)])
def test_a_quantised_node_gets_scales_along_the_axis_that_is_asked_for(position, axis):
    graphs = (quantizing.node_between_pairs(draw(seed), OPERATORS["Conv"], (position, axis)) for seed in range(9))
    graph = next(filter(None, graphs))
    (conv,) = (node for node in graph.graph.nodes if node.op == "Conv")
    name = (*conv.inputs, conv.outputs[0])[position]
    (pair,) = (
        node for node in graph.graph.nodes if name in (node.inputs if position < 0 else node.outputs) and node != conv
    )
    assert (pair.get("axis"), graph.values[pair.inputs[1]].shape) == (axis, (graph.values[name].shape[axis],))


def test_ci_has_each_pair_of_the_switches_of_a_pool():
    requirement, seen = catalog()["op.AveragePool[float32]"], set()
    for case in (*requirement.pinned(21), *requirement.option_cases(21)):
        values = {x.name: onnx.helper.get_attribute_value(x) for x in case.model.graph.node[-1].attribute}
        on = [name for name in ("ceil_mode", "count_include_pad", "pads") if np.any(values.get(name, 0))]
        on += [name for name in ("dilations", "strides") if np.max(values.get(name, 1)) > 1]
        seen |= set(combinations(on, 2))
    assert len(seen) == 10


def test_any_three_features_of_training_meet_in_one_requirement():
    features = sorted({name for each in QUADRUPLES for name in each})
    assert len(features) == 8
    assert all(any({*three} <= {*four} for four in QUADRUPLES) for three in combinations(features, 3))
