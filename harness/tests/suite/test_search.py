"""One seed gives the same cases, on any processor and whatever else is loaded. Strategies keep their edge cases."""

import importlib
import json
import math
import os
import platform
import subprocess
import sys
from itertools import islice
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import case_digests
from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.search import strategy_examples
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32
from graphcert.tensors.values import magnitudes
from harnessing import catalog, command

OLD_PROCESSOR = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Nehalem",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX,-AVX2,-FMA,-FMA4,-AVX512F",
}
# These copy computed values into inputs, or draw values over many powers of two, angles, or cubes.
PRONE_TO_DIFFER = (
    *("graph.pair[Equal]", "graph.pair[Greater", "graph.pair[Less", "graph.pair[Unique]", "graph.free-form[small]"),
    *("op.Add[float64]", "cast.narrowing", "cast.quantize[float32-int8]", "rng.rounding-law"),
    *("domain.operator[com.microsoft.GroupQueryAttention", "large.BatchNormalization[float32]"),
)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the switches are those of x86-64")

NUMBERS = st.tuples(st.integers(-5, 10**6), st.floats(allow_nan=False), st.text(max_size=9))

SUITE = """
import graphcert
from graphcert import strategies
from graphcert.testing import check, requirement

@graphcert.hookimpl
def graphcert_requirements():
    return [__name__]

@requirement("acme.any", cases=strategies.graphs(operators=["Add", "Relu"]))
def test_any(backend, case):
    "Graphs are right."
    return check(backend, case)
"""


def drawn(strategy, seed, count):
    return list(islice(strategy_examples(strategy, seed), count))


def digests_on_both_processors(*prefixes):
    """Draw the cases with all that this processor has, and with only what one of 2008 had."""
    script = [sys.executable, case_digests.__file__, *prefixes]
    runs = [subprocess.Popen(script, env=os.environ | each, stdout=subprocess.PIPE) for each in ({}, OLD_PROCESSOR)]
    return [json.loads(run.communicate()[0]) for run in runs]


@pytest.mark.thorough
@on_x86
def test_a_seed_gives_the_same_cases_on_an_older_processor():
    new, old = digests_on_both_processors(*PRONE_TO_DIFFER)
    assert len(new) >= len(PRONE_TO_DIFFER)
    assert new == old


@on_x86
@pytest.mark.thorough
def test_all_cases_of_the_suite_are_the_same_on_an_older_processor():
    new, old = digests_on_both_processors("")
    assert new.keys() == catalog().keys()
    assert new == old


def test_a_draw_copies_only_the_values_that_no_rounding_can_change():
    g = GraphGenerator(Draw.simplest(21), FLOAT32)
    x = g.place(np.array([-1, 0.3, 2], np.float32), fed=True)
    g.x = x.op("Relu")
    assert g.certain_values().tolist() == g.x.example.tolist()
    g.x = x.op("Sigmoid")
    assert g.certain_values().tolist() == [0, 0, 0]


def test_magnitudes_are_spread_evenly_over_the_powers_of_two():
    counts, _ = np.histogram(np.log2(magnitudes(np.random.default_rng(0), 1 / 16, 256, [12_000])), range(-4, 9))
    assert counts.sum() == 12_000
    assert 900 < counts.min() < counts.max() < 1100


def test_literals_in_loaded_modules_and_profiles_change_nothing(tmp_path, monkeypatch):
    before = drawn(NUMBERS, "a", 200)
    Path("full_of_literals.py").write_text(f"VALUES = {[*range(777000, 777200), 0.777, 'seven']}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("full_of_literals")
    hypothesis.settings.register_profile("other", derandomize=True, max_examples=1)
    previous = hypothesis.settings.get_current_profile_name()
    hypothesis.settings.load_profile("other")
    try:
        assert drawn(NUMBERS, "a", 200) == before != drawn(NUMBERS, "b", 200)
    finally:
        hypothesis.settings.load_profile(previous)
    assert len(set(before)) > 190


def test_a_lower_effort_gets_the_first_examples_of_a_higher_one():
    assert drawn(NUMBERS, "a", 3) == drawn(NUMBERS, "a", 40)[:3]


def test_floats_have_their_usual_edge_cases():
    values = drawn(st.floats(), "0/acme.floats", 1000)
    assert any(map(math.isnan, values))
    assert {math.inf, -math.inf} <= set(values)
    assert any(0 < abs(value) < 1e-300 for value in values)


def test_any_hypothesis_strategy_can_be_searched():
    mixed = st.tuples(st.floats(1, 2), st.text(min_size=1), st.binary(), st.integers(max_value=-5), st.booleans())
    found = drawn(mixed.filter(lambda example: example[-1]), "a", 50)
    assert len(set(found)) > 45
    assert all(1 <= bounded <= 2 and text and negative <= -5 for bounded, text, _, negative, _ in found)


@pytest.mark.parametrize("moved", ["GLOBAL_CONSTANTS", "HypothesisProvider", "AVAILABLE_PROVIDERS"])
def test_a_changed_provider_interface_stops_only_the_requirements_that_need_it(moved, tmp_path):
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[graphcert]\nacme = acme_suite\n")
    change = f"from hypothesis.internal.conjecture import providers\nvars(providers).pop({moved!r}, None)\n"
    Path("acme_suite.py").write_text(SUITE + change)
    paths = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = command("run", "--only", "acme", "--only", "op.Add[float32]", env=os.environ | {"PYTHONPATH": paths})
    verdicts = done.verdicts()
    assert (done.status, verdicts["op.Add[float32]"]["verdict"], verdicts["acme.any"]["verdict"]) == (
        3,
        "pass",
        "error",
    )
    assert "has changed the provider interface" in done.out
