"""Packs across requirements, the cache, and compiling without the device spare time, and change no verdict."""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from graphcert import Description
from graphcert.cli.estimate import estimates
from graphcert.interface.cache import Cache
from graphcert.interface.cases import GraphCase
from graphcert.interface.registry import Registry
from graphcert.interface.weights import Weight
from graphcert.oracle.bounds import Bounder
from graphcert.probe.compile_time import pack_size
from graphcert.suite.bundles import bundles_of
from graphcert.suite.case_stream import CaseStream
from graphcert.suite.certification import Certification
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import Settings
from graphcert.tensors.draw import Scope
from harnessing import catalog, command, examination, local, model, started

slow = partial(local, module="slow_backends", isolate="false")
SOME = "op.Abs[float32]", "op.Add[float32]", "op.Neg[float32]", "op.Relu[float32]"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCERT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def begun(spec, only=SOME, **settings):
    certification = Certification(Settings(backend=(spec,), only=only, **settings), Registry())
    certification.choose(certification.catalog.values())
    certification.start()
    return certification


def run(spec, only=SOME, **settings):
    """The results without their times, by id, in the order in which they came."""
    certification, results = begun(spec, only, **settings), {}
    backend = certification.target(next(iter(certification.specs)))
    for name in filter(certification.plan.ours.__contains__, certification.plan.order):
        outcome = certification.examine(certification.catalog[name], backend)
        certification.record(certification.describe(backend), outcome)
        results[name] = vars(outcome.result) | {"seconds": 0}
    certification.finish(complete=True)
    return results


def verdicts(results):
    return {each["verdict"] for each in results.values()}


def calls():
    lines = Counter(Path("compiles").read_text().splitlines())
    Path("compiles").unlink()
    return lines


def test_requirements_share_their_packs():
    alone, compiles = run(slow("Counted")), calls()["compile"]
    assert (run(slow("Counted", pack=32)), verdicts(alone)) == (alone, {"pass"})
    assert calls()["compile"] * 3 < compiles


def test_a_failure_of_a_shared_pack_is_the_same_in_any_shard():
    assert verdicts(run(slow("MixesOperators"))) == {"pass"}
    whole = run(spec := slow("MixesOperators", pack=32))
    assert verdicts(whole) == {"pass", "fail"}
    assert {name: x for part in "123" for name, x in run(spec, shard=f"{part}/3").items()} == whole


@pytest.mark.parametrize("kind", ["one-node", "no-inputs", "no-weights", "integers"])
def test_packs_hide_no_path_for_a_kind_of_whole_graph(kind):
    spec = slow("OwnPath", kind=kind, pack=32, self_check="false")
    results = run(spec, ("op.Add[float32]", "op.Relu[float32]", "op.Sub[int32]"), effort="ci")
    assert [each["verdict"] for each in results.values()] == ["pass", "pass", "fail"]


def test_what_failed_last_time_still_shares_its_packs(monkeypatch):
    monkeypatch.setattr("graphcert.suite.bundles._CASES", 16)
    order = list(run(spec := slow("Counted", pack=32)))
    assert order != sorted(order)
    assert verdicts(run(local("Zeros", "corrupted_backends", isolate="false", self_check="false"))) == {"fail"}
    assert list(run(spec)) == order


def test_nothing_more_is_drawn_for_packs_once_a_pinned_case_is_undeclared(monkeypatch):
    drawn = []
    monkeypatch.setattr(Requirement, "generated", lambda *given: drawn.append(given) or iter(()))
    assert (verdicts(run(slow("Counted", pack=32, op_types="Sqrt"), effort="ci")), drawn) == ({"unsupported"}, [])


def test_a_worker_that_is_killed_once_in_a_pack_fails_nothing():
    assert verdicts(run(local("KilledOnce", "slow_backends", pack=32))) == {"pass"}
    assert Path("killed").exists()


def test_a_pack_passes_no_case_beyond_the_declared_opset():
    newer = [GraphCase(model("(float[1] x) => (float[1] y) { y = Abs(x) }"), {"x": np.float32([x])}) for x in range(4)]
    requirement = replace(catalog()[SOME[0]], _pinned=lambda *given: newer)
    for size in (1, 32):
        with started(slow("OldOpset", pack=size)) as backend:
            assert examination(requirement, backend, "smoke", 0).run().result.verdict == "unsupported"


def test_an_error_in_fitting_a_case_is_not_lost_by_looking_ahead(monkeypatch):
    drawn = count()
    monkeypatch.setattr("graphcert.suite.case_stream.fitted", lambda case, device: 1 / (next(drawn) - 1) and case)
    requirement = replace(catalog()[SOME[0]], _pinned=lambda *given: ())
    stream = CaseStream(requirement, 0, Scope(21, lambda type_: True), Description())
    assert len(stream.ahead(0, 4)) == 1
    with pytest.raises(ZeroDivisionError):
        stream.at(1)


def test_a_bundle_lies_within_one_shard_where_there_are_enough():
    planned = list(catalog().values())
    bundles, places = bundles_of(planned, "ci"), {each: place for place, each in enumerate(planned)}
    assert sorted(places[each] for bundle in bundles for each in bundle) == list(range(len(planned)))
    assert {len({places[each] % 12 for each in bundle}) for bundle in bundles if bundle[0].family == "op"} == {1}


def test_a_second_run_draws_and_bounds_nothing(cache, monkeypatch):
    first = run(slow("Counted"), effort="ci")
    for owner, name in ((Requirement, "pinned"), (Requirement, "generated"), (Bounder, "graph")):
        monkeypatch.setattr(owner, name, lambda *given: 1 / 0)
    compiles = calls()
    assert (run(slow("Counted"), effort="ci"), verdicts(first)) == (first, {"pass"})
    assert calls() == compiles


def test_the_cache_passes_no_other_answer_and_no_other_declaration(cache, monkeypatch):
    Path("tolerant.toml").write_text('float32_in = "float16"')
    coarse = local("Coarse", isolate="false")
    assert verdicts(run(slow("Counted"))) == verdicts(run(f"{coarse},profile=tolerant.toml")) == {"pass"}
    cached = run(coarse)
    monkeypatch.setenv("GRAPHCERT_CACHE", "off")
    assert (run(coarse), "fail" in verdicts(cached)) == (cached, True)


def test_a_greater_effort_goes_on_from_the_cached_cases(cache, monkeypatch):
    run(slow("Counted"))
    cached = run(slow("Counted"), effort="ci")
    monkeypatch.setenv("GRAPHCERT_CACHE", "off")
    assert run(slow("Counted"), effort="ci") == cached


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "no folder"])
def test_a_damaged_cache_changes_nothing(cache, damage):
    first, contents = run(slow("Counted")), {path: path.read_bytes() for path in cache.iterdir()}
    assert len(contents) == len(SOME)
    for (path, own), other in zip(contents.items(), reversed(contents.values()), strict=True):
        path.write_bytes({"flipped": own[:-1] + bytes([own[-1] ^ 64]), "swapped": other}.get(damage, own[:-9]))
    if damage == "no folder":
        cache.rename("elsewhere")
        cache.write_text("a file")
    assert run(slow("Counted")) == first


def test_the_cache_keeps_to_its_size_among_writers_and_spares_other_files(tmp_path):
    (own := tmp_path / "notes.txt").write_text("mine")
    os.utime(own, (0, 0))

    def write(writer):
        store = Cache(tmp_path, most_bytes=100_000)
        for number in range(150):
            store.put(number, bytes([number]) * 1000)
            assert store.get(number // 2) in (None, bytes([number // 2]) * 1000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert 50_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    assert own.read_text() == "mine"


def test_an_entry_of_other_source_is_not_found(tmp_path, monkeypatch):
    (store := Cache(tmp_path)).put("key", b"value")
    assert store.get("key") == b"value"
    monkeypatch.setattr("graphcert.interface.cache._installation", lambda: ["other source"])
    assert store.get("key") is None


def test_the_device_is_leased_only_to_load_and_run():
    assert verdicts(run(slow("Apart"))) == {"pass"}
    assert calls().keys() == {"save with 0", "load with 1"}


def test_a_lowered_step_is_compiled_without_the_device():
    assert verdicts(run(slow("Apart"), ("gradient.operator[Gelu-float32]",))) == {"pass"}
    assert calls().keys() == {"save with 0", "load with 1"}


def test_compiled_models_are_kept_for_one_build_and_only_if_it_is_named(cache):
    def saves():
        return verdicts(run(slow("Apart"))), calls()["save with 0"]

    unnamed = saves()
    assert saves() == unnamed
    Path("build").write_text("1")
    assert (saves(), saves()) == (unnamed, ({"pass"}, 0))
    Path("coarse").touch()
    Path("build").write_text("2")
    assert "fail" in saves()[0]


def test_at_ci_a_regression_shows_though_the_build_has_kept_its_name(cache):
    Path("build").write_text("1")
    assert verdicts(run(slow("Apart"), SOME[2:3], effort="ci")) == {"pass"}
    Path("coarse").touch()
    assert verdicts(run(slow("Apart"), SOME[2:3], effort="ci")) == {"fail"}


def test_a_kept_model_is_not_taken_for_one_with_other_weights(cache):
    Path("build").write_text("1")
    case = GraphCase(model("(float[1] x) => (float[1] y) <float[1] w = {0}> { y = Add(x, w) }"), {"x": np.float32([0])})
    weight = Weight((values := np.float32([1])).view(np.uint8), values)
    weight.refer(case.model.graph.initializer[0])
    for values[0] in (1, 2):  # each process numbers the weights in its files from 0
        with started(slow("Apart")) as backend:
            assert backend.answers(case)[0]["y"] == values


@pytest.mark.parametrize(("options", "chip"), [({"timeout": 30}, ""), ({}, "another")])
def test_a_kept_model_is_not_taken_under_another_limit_or_for_another_device(cache, options, chip):
    Path("build").write_text("1")
    run(slow("Apart"))
    first = calls()
    Path("chip").write_text(chip)
    run(slow("Apart", **options))
    assert calls() == first


def test_what_failed_last_time_runs_first():
    results = run(local("NoSqrt", isolate="false"), only := ("op.Abs[float32]", "op.Sqrt[float32]"))
    assert list(results) == list(only)
    assert run(local("Coarse", isolate="false"), only[1:])[only[1]]["verdict"] == "fail"
    assert list(run(slow("Counted"), only)) == [only[1], only[0]]


def test_a_slow_compiler_gets_an_estimate_and_a_pack_size():
    certification = begun(spec := slow("Counted", seconds=0.2), ("op",), effort="ci")
    (label,) = certification.specs
    (line,) = estimates(certification, [(label, name) for name in certification.plan.planned])
    certification.finish(complete=False)
    assert re.search(r"models: at least [\d.]+ (min|h), at ", line)
    assert "pack=32" in line
    with started(spec) as backend:
        assert [entry[:2] for entry in pack_size(backend)] == [("pack", 16)]


@pytest.mark.thorough
def test_jobs_that_share_a_cache_and_packs_give_the_results_of_one(cache):
    spec, digests = local("MixesOperators", "slow_backends", pack=32), []
    for jobs in (2, 1):
        done = command("run", "--backend", spec, *(f"--only={name}" for name in SOME), "-n", jobs)
        digests.append((done.results()["digest"], {name: x["verdict"] for name, x in done.verdicts().items()}))
    assert (digests[0], done.status) == (digests[1], 1)
