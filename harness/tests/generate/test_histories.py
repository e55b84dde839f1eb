"""The history family's coverage, and the state machine that vendors run and extend."""

import re
from itertools import pairwise, product

import hypothesis
import numpy as np
import pytest
from hypothesis.stateful import rule

from graphcert import BackoffScaling, Float8Scaling, HistogramScaling, Microscaling, Unsupported
from graphcert.generate.histories import EVENTS, FEATURES, PAIRS, PRECISIONS
from graphcert.generate.networks import GAIN, TYPES_BY_PRECISION
from graphcert.ops.graph import Graph
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import type_of
from graphcert.testing import Failure, HistoryMachine, Reload, Run, open_backend
from graphcert_conformance.cases.history import with_every_transition

SEEDED = hypothesis.settings(max_examples=4, stateful_step_count=6, derandomize=True, database=None)
SEARCH = hypothesis.settings(SEEDED, max_examples=50, stateful_step_count=12, phases=[hypothesis.Phase.generate])


def kind_of(event):
    if isinstance(event, Run) and not np.isfinite(event.inputs[GAIN].astype(float)).all():
        return "overflow"
    return type(event).__name__.lower()


def features_of(program):
    """Read from the program itself."""
    graph = Graph.from_model(program.model)
    types = graph.inputs["x"].type, type_of(graph.constants[program.weights[0]])
    has = {
        "dropout": any(node.op == "Dropout" for node in graph.nodes),
        "rounding": program.stochastic_rounding,
        "histogram": isinstance(program.scaling, HistogramScaling),
        "backoff": isinstance(program.scaling, BackoffScaling),
        "accumulation": program.accumulation > 1,
        "replicas": program.replicas > 1,
        "pipelining": len(set(program.stages.values())) > 1,
        "recomputation": program.recomputation,
        "clipping": program.clipping,
        "kahan": program.compensation,
        "float8": isinstance(program.quantization, Float8Scaling),
        "microscaling": isinstance(program.quantization, Microscaling),
    } | {name: types == each for name, each in TYPES_BY_PRECISION.items()}
    assert set(has) == {*FEATURES, *PRECISIONS}
    return {name for name, is_on in has.items() if is_on}


def test_one_case_for_each_pair_has_every_event_after_every_other():
    for pair in PAIRS:
        case = with_every_transition(Draw.seeded(str(pair), 21), *pair)
        assert set(pair) <= features_of(case.program)
        assert set(pairwise(map(kind_of, case.history))) == set(product(EVENTS, EVENTS))


@pytest.mark.parametrize("spec", ["simulator", "onnxruntime"])
def test_the_machine_passes_a_correct_backend(spec):
    with open_backend(spec) as backend:
        evidence = HistoryMachine.check(backend, features=["dropout", "accumulation"], settings=SEEDED)
    assert evidence.decided > evidence.elements / 2 > 0


def test_the_machine_finds_a_fault_and_the_event_that_it_needs():
    with open_backend("simulator:fault=reseeding-clears-counter") as backend, pytest.raises(Failure) as caught:
        HistoryMachine.check(backend, features=["dropout"], settings=SEARCH)
    assert re.search(r"state\.(reseed|reload)\(", "\n".join(caught.value.__notes__))  # a reload sets the seed too


def test_a_vendors_rule_takes_part():
    class PreparedAgain(HistoryMachine):
        @rule()
        def prepare_again(self):
            self.session.prepare()

        @rule()
        def reload_with_longer_runs(self):
            self.play(Reload(steps=self.program.steps + 1))

    with open_backend("reference") as backend:
        assert PreparedAgain.check(backend, features=["float32"], settings=SEEDED).decided
    with open_backend("simulator:fault=prepare-starts-over") as backend:
        assert HistoryMachine.check(backend, features=["float32"], settings=SEEDED).decided
        with pytest.raises(Failure):
            PreparedAgain.check(backend, features=["float32"], settings=SEARCH)


def test_what_the_backend_lacks_is_unsupported():
    with open_backend("onnxruntime") as backend, pytest.raises(Unsupported, match="pipelining"):
        HistoryMachine.check(backend, features="pipelining", settings=hypothesis.settings(SEEDED, max_examples=1))


@pytest.mark.parametrize(("features", "message"), [(["dropuot"], "did you mean"), (["float8", "kahan"], "no program")])
def test_impossible_features_are_refused(features, message):
    with pytest.raises(ValueError, match=message):
        HistoryMachine.check(None, features=features)
