"""One seed gives the same cases, whatever else is loaded or configured."""

import importlib
from itertools import islice
from pathlib import Path

import hypothesis
from hypothesis import strategies as st

from graphcert.generate.search import as_strategy, examples, plain_examples
from graphcert.tensors.draw import Scope


def numbers(draw):
    return [draw.integer(-5, 10**6) for _ in range(4)]


def drawn(seed, expected=200):
    return list(islice(examples(as_strategy(numbers), seed, expected), 200))


def test_the_cases_are_the_same_in_any_batches_and_without_hypothesis():
    assert drawn("a") == drawn("a", expected=150) == list(islice(plain_examples(numbers, Scope(21), "a"), 200))


def test_literals_in_loaded_modules_and_profiles_change_nothing(tmp_path, monkeypatch):
    before = drawn("a")
    Path("full_of_literals.py").write_text(f"NUMBERS = {list(range(777000, 777200))}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("full_of_literals")
    hypothesis.settings.register_profile("other", derandomize=True, max_examples=1)
    previous = hypothesis.settings.get_current_profile_name()
    hypothesis.settings.load_profile("other")
    try:
        assert drawn("a") == before != drawn("b")
    finally:
        hypothesis.settings.load_profile(previous)
    assert len({tuple(example) for example in before}) == 200


def test_any_hypothesis_strategy_can_be_searched():
    mixed = st.tuples(
        st.floats(1, 2), st.floats(), st.text(min_size=1), st.binary(), st.integers(max_value=-5), st.booleans()
    )
    found = list(islice(examples(mixed, "a", 50), 50))
    assert len(set(found)) == 50
    assert all(1 <= bounded <= 2 and text and negative <= -5 for bounded, _, text, _, negative, _ in found)
