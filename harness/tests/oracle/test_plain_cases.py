"""A case is plain data, and its verdict depends on nothing but that data, the answers and the numerics."""

from itertools import islice

import pytest

from graphcert import Description, Numerics
from graphcert.interface.codec import pack, unpack
from graphcert.oracle.case_judge import judge_case
from graphcert.tensors.draw import Scope
from harnessing import catalog
from legal_backends import Lavish


@pytest.mark.parametrize(
    "name",
    [
        "op.Softmax[float32]",
        "graph.free-form[medium]",
        "graph.wrapped[loop]",
        "graph.control[loop]",
        "large.contention[MatMul-float32]",
        "large.many-runs[dense-float32]",
    ],
)
def test_a_case_shows_the_same_once_it_is_stored_and_loaded(name):
    requirement = catalog()[name]
    cases = (
        requirement.scheduled(0, 21, "smoke", Description())
        if requirement.is_large
        else requirement.generated(0, Scope(21))
    )
    for case in islice(cases, 2 if requirement.is_large else 6):
        answers = list(map(Lavish().compile(case.model), case.runs))
        shown = judge_case(case, answers, Numerics())
        assert shown.elements
        assert judge_case(unpack(pack(case)), answers, Numerics()) == shown
