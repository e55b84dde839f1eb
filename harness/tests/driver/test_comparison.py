"""Comparing a backend with another, in ULP."""

import shlex
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from graphcert import Unsupported
from graphcert.driver.comparison import Comparison
from graphcert.generate.programs import training_case
from graphcert.oracle.distance import ulp_distance
from graphcert.tensors.draw import Draw
from graphcert.testing import Failure, GraphCase
from graphcert_conformance.cases import replication, rng
from harnessing import catalog, command, in_process, local, model, started

SIMULATOR, REFERENCE = "simulator:isolate=false", "reference:isolate=false"


def distance(spec, other, case, limit=None):
    with started(spec) as backend, started(other) as peer:
        return Comparison(peer, limit).distance(backend, case)


@pytest.mark.parametrize(
    ("dtype", "first", "second", "expected"),
    [
        (
            np.float16,
            [1, 0.0, -6e-8, np.nan, np.nan, 65504],
            [1.002, -0.0, 6e-8, -np.nan, 1, np.inf],
            [2, 1, 3, 0, 2**16, 1],
        ),
        (np.float64, [-np.inf], [np.inf], [2**64 - 2**53 + 1]),
        (np.int64, [-(2**63)], [2**63 - 1], [2**64 - 1]),
        (bool, [True], [False], [1]),
    ],
)
def test_distance_counts_the_values_in_between(dtype, first, second, expected):
    assert ulp_distance(np.array(first, dtype), np.array(second, dtype)).tolist() == expected


def test_the_simulator_matches_itself_bit_for_bit_with_its_random_draws():
    assert distance(SIMULATOR, SIMULATOR, replication.rounded_weights(Draw.seeded(1, 21), "reload"), limit=0) == 0


def test_random_elements_are_left_out_unless_the_limit_is_zero():
    case = rng.masks(Draw.seeded(0, 21), size=64)
    assert distance(SIMULATOR, REFERENCE, case, limit=1) is None
    with pytest.raises(Failure, match="ULP apart"):
        distance(SIMULATOR, REFERENCE, case, limit=0)


def test_undefined_elements_are_left_out():
    case = GraphCase(model("(float[2] x) => (int8[2] y) { y = Cast<to=3>(x) }"), {"x": np.float32([300, 3])})
    assert distance(local("Clipping", isolate="false"), REFERENCE, case, limit=0) == 0


def test_each_step_starts_from_the_same_state_so_distances_do_not_pile_up():
    """A drift of one ULP in what is stored would otherwise grow with every step."""
    case = training_case(Draw(lambda low, high: high if (low, high) == (1, 3) else low, 21), "float32", "sgd")
    assert case.program.steps == 3
    assert distance(local("Drifting", isolate="false"), REFERENCE, case) == 1


def test_trouble_on_the_other_side_is_not_the_backends_failure():
    case = GraphCase(model("(float[2] x) => (int8[2] y) { y = Cast<to=3>(x) }"), {"x": np.ones(2, np.float32)})
    with pytest.raises(Unsupported, match="cannot be compared with"):
        distance(REFERENCE, local("OnInt8", does="throw", isolate="false"), case, limit=0)


def test_a_flushing_simulator_is_right_but_does_not_match_and_the_finding_replays():
    only = ("--only", "cast.float-to-float[float32-float16]", "--only", "mixed-mode.optimizer[sgd-float32]")
    done = command("run", "--backend", "simulator:flush=true", "--against", "simulator", "--max-ulp", 0, *only)
    assert [(r["verdict"], r["ulp"] > 0) for r in done.verdicts().values()] == [("fail", True), ("pass", False)]
    replay = shlex.split(next(line for line in done.out.splitlines() if "graphcert check" in line))[1:]
    assert (done.status, in_process(*replay).status) == (1, 1)
    assert in_process(*replay[:-2]).status != 1  # without the limit


def test_a_limit_needs_a_backend_to_compare_with():
    done = in_process("run", "--max-ulp", 2)
    assert (done.status, "name that one with --against" in done.err) == (2, True)


def test_a_model_too_deep_to_judge_whole_is_compared_too():
    chain = "  ".join(f"t{index + 1} = Identity(t{index})" for index in range(101))
    onnx.save(model(f"(float[4] t0) => (float[4] t101) {{ {chain} }}"), "deep.onnx")
    arguments = "check", "deep.onnx", "--backend", "reference:isolate=false", "--max-ulp", 0, "--against"
    for other, verdict in (("Plain", "pass"), ("Scaled", "fail")):
        done = in_process(*arguments, local(other, isolate="false"))
        assert done.verdicts("graphcert-results/check")["check.against"]["verdict"] == verdict


def test_a_crash_of_the_other_backend_as_it_frees_a_model_is_not_the_tested_ones_failure():
    case = GraphCase(model("(float x) => (float y) { y = Neg(x) }"), {"x": np.ones((), np.float32)})
    with (
        started("reference:isolate=false") as backend,
        started(local("Brittle")) as other,
        pytest.raises(Unsupported, match="SIGSEGV"),
    ):
        Comparison(other, 0).distance(backend, case)


def test_the_compile_that_was_judged_is_the_one_that_is_compared():
    case = GraphCase(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": np.ones(2, np.float32)})
    with started(local("Plain", isolate="false")) as backend, started(REFERENCE) as peer:
        with patch.object(backend.source, "answers", wraps=backend.source.answers) as compiles:
            assert catalog()["op.Neg[float32]"].check(backend, case, Comparison(peer, 0)).ulp == 0
        assert compiles.call_count == 1
