"""One seed gives the same cases, whatever else is loaded or configured, and strategies keep their edge cases."""

import importlib
import math
import os
from itertools import islice
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st

from graphcert.generate.search import seeded_examples, strategy_examples
from graphcert.tensors.draw import Scope
from harnessing import command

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


def test_our_own_generators_make_the_choices_that_stored_waivers_were_written_for():
    examples = seeded_examples(lambda draw: [draw.integer(-5, 10**6) for _ in range(2)], Scope(21), "a")
    assert list(islice(examples, 3)) == [[0, 0], [530744, 638298], [920661, 584417]]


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
