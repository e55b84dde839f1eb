"""Reusing, packing and sharing cases save work, and change no verdict."""

from collections import Counter
from itertools import islice

import onnx
import pytest

from graphcert.findings.reading import read_finding
from graphcert.findings.reduction import Reduction
from graphcert.generate.compositions import free_graph
from graphcert.generate.validation import GENERATOR_NUMERICS
from graphcert.hunt.equivalents import equivalents
from graphcert.interface.codec import digest
from graphcert.ops.graph import Graph
from graphcert.oracle.bounds import Bounder, points
from graphcert.suite.case_stream import SharedCases
from graphcert.suite.packs import pack_kind, packed
from graphcert.suite.requirement import Requirement
from graphcert.tensors.draw import Draw, Scope
from graphcert.testing import Failure
from graphcert_backends.reference import Reference
from harnessing import catalog, examination, examine, in_process, local, started

ADD = "op.Add[float32]"


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: counts.update([name]) or original(*given))

    for owner, name in ((Reference, "compile"), (Bounder, "graph"), (Requirement, "pinned")):
        count(owner, name)
    return counts


def drawn(reuse, count=20):
    return list(islice(catalog()[ADD].generated(0, Scope(21, reuse=reuse)), count))


def test_reuse_adds_distinct_inputs_to_the_same_nodes():
    few, many = drawn(4), drawn(12)
    assert [case.model for case in few] == [case.model for case in many]
    assert [max(len(set(map(digest, case.runs))) for case in cases) for cases in (few, many)] == [4, 12]


@pytest.mark.parametrize("name", [ADD, "op.Reshape[float32]", "graph.free-form[small]", "cast.chain[any]"])
def test_packs_give_the_same_result_with_fewer_compiles(name, calls):
    def outcome(pack):
        calls.clear()
        result = examine(f"reference:isolate=false,pack={pack}", name, effort="ci")[name]
        return (result.verdict, result.cases, result.decided, result.digest), calls["compile"]

    (alone, compiles), (together, fewer) = outcome(1), outcome(16)
    assert (alone[0], alone) == ("pass", together)
    assert fewer < compiles * 0.7


def test_a_pack_is_a_valid_model():
    cases = drawn(4, 100)
    pack = packed([case for case in cases if pack_kind(case) == pack_kind(cases[0])])
    onnx.checker.check_model(pack.model, full_check=True)
    symbols = {dim.dim_param for value in pack.model.graph.input for dim in value.type.tensor_type.shape.dim}
    assert len({symbol for symbol in symbols if symbol.endswith("n0")}) > 1


@pytest.mark.parametrize(("backend", "name"), [("Coarse", ADD), ("Throwing", ADD), ("NoSqrt", "graph.pair[Sqrt]")])
def test_what_goes_wrong_alone_is_reported_as_it_is_without_packs(backend, name):
    alone, together = (examine(local(backend, isolate="false", pack=n), name, reduce=True)[name] for n in (1, 16))
    assert alone.verdict != "pass"
    assert (alone.verdict, alone.signatures, alone.message) == (together.verdict, together.signatures, together.message)


@pytest.mark.parametrize(("does", "cause"), [("mix", "wrong-value"), ("throw", "refused"), ("refuse", "refused")])
def test_what_goes_wrong_only_in_a_pack_is_a_finding_that_replays(does, cause, tmp_path):
    requirement = catalog()[ADD]
    with started(local("Crowded", does=does, isolate="false")) as backend:
        assert examination(requirement, backend, "smoke", 0).run().result.verdict == "pass"
    with started(local("Crowded", does=does, isolate="false", pack=16)) as backend:
        outcome = examination(requirement, backend, "smoke", 0).run()
        for name, content in outcome.files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        _, case = read_finding(tmp_path / outcome.result.findings[0])
        assert (outcome.result.cause, len(case.model.graph.node)) == (cause, 2)
        with pytest.raises(Failure):
            requirement.check(backend, case)


@pytest.mark.parametrize("option", ["pack=0", "pack=many", "reuse=1", "reuse=65"])
def test_a_bad_count_is_refused(option):
    done = in_process("run", "--backend", f"reference:{option}")
    assert (done.status, "must be a whole number from" in done.err) == (2, True)


def test_backends_share_cases_and_bounds_where_they_are_alike(calls):
    shared = SharedCases()

    def cost(spec, name=ADD):
        with started(spec) as backend:
            alone = examination(catalog()[name], backend, "smoke", 0).run().result
            calls.clear()
            result = examination(catalog()[name], backend, "smoke", 0, shared=shared, keeps_bounds=True).run().result
        assert (result.verdict, result.digest, result.decided) == (alone.verdict, alone.digest, alone.decided)
        return calls["pinned"], calls["graph"] > 0

    assert cost("reference:isolate=false") == (1, True)
    assert cost("onnxruntime:isolate=false") == (0, False)
    assert cost(local("Plain", isolate="false")) == (0, True)  # which declares other numerics
    assert cost("reference:isolate=false,reuse=8") == (1, True)
    assert cost("reference:isolate=false", "cast.stream[int8]")[0] == 1
    assert cost(local("Float32Only", isolate="false"), "cast.stream[int8]")[0] == 1


@pytest.mark.parametrize("seed", range(12))
def test_equivalents_are_other_valid_models_and_the_bounds_that_they_take_over_are_their_own(seed):
    draw = Draw.seeded(seed, 21)
    original = free_graph(draw, 4, 8)
    others = list(equivalents(draw, original, 4))
    assert original.case.model not in [equivalent.case.model for equivalent in others]
    for each in (original, *others):
        onnx.checker.check_model(each.case.model, full_check=True)
        afresh = Bounder(GENERATOR_NUMERICS).graph(Graph.from_model(each.case.model), points(each.case.inputs))
        for name in each.graph.outputs:
            assert digest([each.bounds[name].lo, each.bounds[name].hi]) == digest([afresh[name].lo, afresh[name].hi])


def test_a_pack_that_outgrows_the_memory_limit_is_split_and_no_failure():
    with started(local("Greedy", pack=2, memory_limit=300)) as backend:
        assert examination(catalog()["op.Neg[int8]"], backend, "smoke", 0).run().result.verdict == "pass"
        assert "was split" in backend.source.notes[0]


def test_an_error_of_ours_does_not_lose_the_failure_before_it(monkeypatch):
    monkeypatch.setattr(Reduction, "run", lambda *arguments: 1 / 0)
    result = examine(local("Coarse", isolate="false"), ADD, reduce=True)[ADD]
    assert (result.verdict, len(result.findings), "ZeroDivisionError" in result.traceback) == ("fail", 1, True)
