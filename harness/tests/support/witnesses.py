"""Implementations that we did not write, as witnesses to what each operator and each of its options means."""

import contextlib
import warnings
from functools import cache
from itertools import chain, islice

from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from graphcert import Numerics, Unsupported
from graphcert.interface.arrays import fed_inputs
from graphcert.interface.containers import all_from_user
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.ops.custom import read_model
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.ops.mutations import mutations
from graphcert.ops.registry import FOREIGN, OPERATORS
from graphcert.oracle.case_bounds import bounds_of, case_of
from graphcert.oracle.judge import allowing_double_rounding, judge_graph
from graphcert.tensors.draw import Scope
from graphcert.testing import GraphCase
from graphcert_backends.simulator.faults import FAULTS
from graphcert_conformance.cases.op_options import how_shown
from harnessing import catalog, shows_each_option, started

WITNESSES = ("onnxruntime:optimization=off", "onnx-reference")
NUMERICS = allowing_double_rounding(Numerics())


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _arrays(names, values, declared):
    return all_from_user(dict(zip(names, map(_plain, values), strict=True)), declared)


@cache
def all_node_tests():
    """ONNX's own, from the installed package."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def node_tests():
    """Those whose operators and types we all cover."""
    for case in all_node_tests():
        try:
            graph = read_model(case.model)
        except CannotJudge:
            continue
        is_covered = all(node.op in OPERATORS or node.op in FOREIGN for node in graph.all_nodes())
        for inputs, outputs in case.data_sets if is_covered else ():
            given = _arrays(fed_inputs(case.model), inputs, case.model.graph.input)
            yield case.name, graph, given, _arrays(graph.outputs, outputs, case.model.graph.output)


@cache
def single_node_tests():
    """By operator, those whose stored answers are within our bounds."""
    found = {}
    for _, graph, inputs, outputs in stored_answers():
        with contextlib.suppress(CannotJudge, Failure):
            if len(graph.nodes) == 1 and judge_graph(graph, inputs, outputs, NUMERICS).decided:
                found.setdefault(graph.nodes[0].op, []).append(case_of(graph, inputs))
    return found


@cache
def stored_answers():
    return list(node_tests())


def _requirements(op):
    prefixes = (f"op.{op}[", f"rng.random-node[{op}]", f"opset.node[{op}-", f"cast.power-of-two[{op}-")
    return [each for name, each in catalog().items() if name.startswith(prefixes)]


def _agrees(backend, requirement, case):
    try:
        requirement.check(backend, case)
    except (Failure, Unsupported):
        return False
    return True


def _pinned_cases_that_pass(op, backends):
    passed = []
    for requirement in _requirements(op):
        for opset in {min(requirement.newest_opset, each.description.opset) for each in backends}:
            with contextlib.suppress(Unsupported):  # in this opset
                plain = [] if passed else list(requirement.pinned(opset))
                if requirement.family in ("opset", "cast"):
                    plain += islice(requirement.generated(0, Scope(opset)), 3)
                is_enough = requirement.family != "op" or shows_each_option(requirement)
                for case in (*plain, *(requirement.option_cases(opset) if is_enough else ())):
                    if any(_agrees(each, requirement, case) for each in backends):
                        passed.append(case)
    return passed


def _generated_cases_that_pass(op, mutation, backends):
    """For where a pinned case also has something that no witness supports."""
    requirement = max(_requirements(op), key=lambda each: each.count("ci"))
    for case in islice(requirement.generated(0, Scope(DEFAULT_OPSET)), 200):
        first_run = GraphCase(case.model, case.inputs)
        if mutation.applied_to(bounds_of(case).graph.nodes[0]) and any(
            _agrees(each, requirement, first_run) for each in backends
        ):
            yield first_run


def unwitnessed(operators):
    """The operators, and the mistakes about their options, for which no outside answer sides with us."""
    with contextlib.ExitStack() as stack:
        backends, missing = [stack.enter_context(started(spec)) for spec in WITNESSES], []
        for op in operators:
            cases = [*single_node_tests().get(op, ()), *_pinned_cases_that_pass(op, backends)]
            missing += [] if cases else [op]
            for mutation in mutations(op):
                fault = FAULTS[str(mutation)]
                candidates = chain(cases, _generated_cases_that_pass(op, mutation, backends))
                if not (fault.survives_because or any(_shows(mutation, case, backends) for case in candidates)):
                    missing.append(str(mutation))
    return missing


def _shows(mutation, case, backends):
    if not OPERATORS[mutation.op].random:
        return how_shown(mutation, case)
    # A draw cannot be held against bounds alone. A witness that passed has the distribution that its options ask for.
    (node, *_) = bounds_of(case).graph.nodes
    if mutation.name != "seed":
        return mutation.applied_to(node) is not None
    requirement = catalog()[f"rng.node-seed[{mutation.op}]"]
    seeded = next(requirement.generated(0, Scope(requirement.newest_opset)))
    return any(_agrees(each, requirement, seeded) for each in backends)
