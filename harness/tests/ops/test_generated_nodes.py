"""Every operator's draws are valid ONNX, and its bounds hold legal results and reject wrong ones."""

import numpy as np
import onnx
import pytest

from graphcert import Numerics
from graphcert.generate.graphs import graph_case
from graphcert.interface.failure import Failure
from graphcert.ops import schema
from graphcert.ops.builder import Builder
from graphcert.ops.registry import OPERATORS
from graphcert.ops.site import Site
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ALL_TYPES, FLOAT32, TYPES
from graphcert.testing import judge
from legal_backends import Awkward, Lavish

CURRENT = [name for name in OPERATORS if schema.versions(name)]  # the others ended before opset 11


def drawn_cases(operator, styles, among):
    for seed, style in enumerate(styles):
        draw = Draw.seeded(f"{operator.name}{seed}", 21)
        opset = draw.choice(schema.versions(operator.name))
        site = Site(draw, Builder(opset), style)
        site.known_types, site.feeds_settings = TYPES if len(among) == 1 else among, True
        x = site.subject(operator, draw.choice(operator.types(opset, among) or operator.types(opset)))
        assert site.accepts(operator, x) or operator.subject.domain.nan_outside
        if results := site.apply(operator, x):
            yield graph_case(*results)


@pytest.mark.parametrize("name", CURRENT)
def test_drawn_nodes_are_valid_and_legal_results_raise_no_alarm(name):
    cases = list(drawn_cases(OPERATORS[name], [*Style, *Style], ALL_TYPES))
    assert len(cases) >= 4
    backends = Awkward("up"), Awkward("down"), Awkward(flush=True), Lavish()
    for number, case in enumerate(cases):
        onnx.checker.check_model(case.model, full_check=True)
        backend = backends[number % len(backends)]
        judge(case.model, case.inputs, backend.compile(case.model)(case.inputs), backend.describe().numerics)


def slightly_wrong(array):
    """The largest element is off by a thousandth, or by one."""
    wrong = array.copy().reshape(-1)
    peak = np.abs(wrong.astype(float)).argmax()
    wrong[peak] = wrong[peak] * 1.001 + 1e-3 * (not wrong[peak]) if array.dtype.kind == "f" else wrong[peak] ^ True
    return wrong.reshape(array.shape)


@pytest.mark.parametrize("name", [name for name in CURRENT if not OPERATORS[name].random])
def test_one_slightly_wrong_element_is_rejected(name):
    tried = caught = 0
    for case in drawn_cases(OPERATORS[name], [Style.ORDINARY] * 5, (FLOAT32,)):
        outputs = Lavish().compile(case.model)(case.inputs)
        first, result = next(iter(outputs.items()))
        if result.size and result.itemsize != 2:
            tried += 1
            try:
                judge(case.model, case.inputs, {**outputs, first: slightly_wrong(result)}, Numerics())
            except Failure:
                caught += 1
    assert caught > tried / 2


def test_most_operators_have_a_record():
    assert len(OPERATORS) >= 150
