"""Cases are brought inside a profile, and one that stays outside never reaches the device."""

from pathlib import Path

import numpy as np
import pytest

from graphcert import Description, Numerics, Unsupported
from graphcert.generate.fitting import fitted
from graphcert.interface.cases import GraphCase
from harnessing import examine, model, not_passed, started

TILE = "(float[N] x, int64[1] k) => (float[M] y) { y = Tile(x, k) }"


def tiled(length, repeats):
    return {"x": np.ones(length, np.float32), "k": np.int64([repeats])}


def test_shapes_and_operands_are_fixed_and_the_runs_that_disagree_are_dropped():
    case = GraphCase(model(TILE), tiled(3, 2), later=[tiled(4, 2), tiled(3, 5), tiled(3, 2)])
    fixed = fitted(case, Description(static_shapes=True, constant_operands=["Tile.repeats"]))
    assert [each.type.tensor_type.shape.dim[0].dim_value for each in fixed.model.graph.output] == [6]
    assert [list(run) for run in fixed.runs] == [["x"], ["x"]]
    assert fitted(case, Description()) is case


def test_data_are_moved_into_the_range_of_the_device():
    graph = model("(float[4] x, int64[2] k) => (float[4] y, int64[2] m) { y = Neg(x) m = Neg(k) }")
    case = GraphCase(graph, {"x": np.float32([1, 3e38, np.nan, 1e-40]), "k": np.int64([7, 2**50])})
    numerics = Numerics(float32_in="float16", finite_only=True, integer_bits=32)
    x, k = fitted(case, Description(numerics=numerics)).inputs.values()
    assert (x[0], k[0]) == (1, 7)
    assert all(0 < each < np.inf for each in np.float16(x))
    assert 7 < k[1] < 2**31


@pytest.mark.parametrize("profile", ["static_shapes = true", 'constant_operands = ["Tile.repeats"]'])
def test_a_case_outside_the_profile_is_passed_over_and_its_requirement_still_decided(profile):
    Path("npu.toml").write_text(profile)
    spec = "reference:profile=npu.toml,isolate=false"
    with started(spec) as backend, pytest.raises(Unsupported, match="declares"):
        backend.answers(GraphCase(model(TILE), tiled(3, 2)))
    assert not_passed(examine(spec, "op.Tile[float32]")) == {}
