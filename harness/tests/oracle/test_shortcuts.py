"""Each shortcut of the oracle gives just what the long way does."""

import contextlib
from itertools import islice
from unittest.mock import patch

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import evidence_of, judge_tensor
from graphcert.tensors import arithmetic, contraction
from graphcert.tensors.draw import Scope
from graphcert.tensors.rounding import lowest_bit
from harnessing import catalog

TYPES = ("float16", "bfloat16", "float32", "float64")
IDS = [
    *(f"op.{op}[{type_}]" for op in ("Add", "Mul", "Div", "MatMul", "ReduceMean") for type_ in TYPES),
    "graph.free-form[medium]",
]


def cases(name):
    return islice(catalog()[name].generated(0, Scope(21)), 12)


def intervals_of(case):
    return Bounder(Numerics()).graph(bounds_of(case).graph, points(case.inputs))


@pytest.mark.parametrize("name", IDS)
def test_ordinary_floats_get_the_bounds_of_the_general_rules(name):
    for case in cases(name):
        with contextlib.ExitStack() as stack:
            for module in (arithmetic, contraction):
                stack.enter_context(patch.object(module, "settle_ordinary", return_value=None))
            general = intervals_of(case)
        for tensor, bounds in intervals_of(case).items():
            for part in ("lo", "hi", "nan", "undefined"):
                np.testing.assert_array_equal(getattr(bounds, part), getattr(general[tensor], part), strict=True)


def test_tensors_that_are_counted_together_show_what_they_do_apart():
    tensors = []
    for case in (case for name in IDS for case in cases(name)):
        outputs, bounds = Evaluator().outputs(bounds_of(case).graph, case.inputs), intervals_of(case)
        tensors += [(values, bounds[name]) for name, values in outputs.items()]
    apart = sum((judge_tensor("y", *each) for each in tensors), Evidence())
    assert evidence_of(tensors) == apart
    assert 0 < apart.exact < apart.decided < apart.elements


def test_the_lowest_bit_of_awkward_numbers():
    values = np.array([0, -0.0, 1, -6, 0.375, 5e-324, 1.5e-323, 2.0**-1022, 2.0**1023, 1 + 2.0**-52, np.inf, np.nan])
    expected = [np.inf, np.inf, 1, 2, 0.125, 5e-324, 5e-324, 2.0**-1022, 2.0**1023, 2.0**-52, np.inf, np.inf]
    assert lowest_bit(values).tolist() == expected
