"""The suite passes backends that are right, however oddly, and fails those that are slightly wrong."""

import pytest

from harnessing import examine, local, not_passed

LIGHT_TRAINING = (
    "loss-scaling.overflow",
    "loss-scaling.whole",
    "mixed-mode.optimizer",
    "rng.dropout[",
    "rng.rounding-t",
)


@pytest.mark.parametrize("family", ["cast", "loss-scaling", "mixed-mode", "rng"])
def test_the_reference_passes_all_that_it_declares(family):
    others = not_passed(examine("reference:isolate=false", family, seed=7))
    assert {name: why for name, why in others.items() if "does not declare" not in why} == {}


@pytest.mark.parametrize("rounding", ["up", "down", "random"])
@pytest.mark.thorough
def test_any_rounding_and_order_of_summing_raises_no_alarm(rounding):
    spec = local("Awkward", "legal_backends", rounding=rounding, isolate="false")
    others = not_passed(examine(spec, "cast", *LIGHT_TRAINING, seed=len(rounding)))
    assert set(others) == {"cast.refusal[int8]", "cast.refusal[uint8]"}  # which need native sessions


@pytest.mark.thorough
def test_an_elementwise_chain_may_round_differently_for_each_consumer():
    spec = local("Duplicating", "legal_backends", isolate="false")
    assert not_passed(examine(spec, "loss-scaling.invariance", "rng.dropout[")) == {}


@pytest.mark.thorough
def test_extra_precision_fails_one_rule_only():
    results = examine(local("Lavish", "legal_backends", isolate="false"), "cast", *LIGHT_TRAINING)
    assert [name for name, result in results.items() if result.verdict == "fail"] == ["cast.narrowing[float32-float16]"]


@pytest.mark.parametrize("backend", ["Coarse", "Scaled"])
def test_float32_outputs_that_are_slightly_off_fail_in_every_family(backend):
    only = [
        "cast.int-to-float[int32-float32]",
        "loss-scaling.invariance[float32]",
        "mixed-mode.update[adam]",
        "rng.dropout[float32]",
    ]
    assert [result.cause for result in examine(local(backend, isolate="false"), *only).values()] == ["wrong-value"] * 4


def test_generators_keep_to_the_types_that_a_backend_has():
    only = ["cast.chain[integer]", "mixed-mode.update[sgd]", "mixed-mode.optimizer[sgd-float16]"]
    results = examine(local("Float32Only", isolate="false"), *only)
    assert {name: (each.verdict, each.unsupported_cases > 0) for name, each in results.items()} == {
        only[0]: ("pass", False),
        only[1]: ("pass", False),
        only[2]: ("unsupported", True),
    }
