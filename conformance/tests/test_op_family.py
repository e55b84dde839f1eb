"""The `op` family passes what is right, and its later runs and its two kinds of case each catch what only they can."""

import onnx
import pytest

from graphcert.driver.counts import CaseCounts
from graphcert.findings.reading import read_finding
from graphcert.interface.failure import Failure
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.evidence import Evidence
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32
from graphcert_conformance.cases import op as cases
from harnessing import catalog, examination, examine, local, not_passed, started

NARROW = ("op.Cast[float8_e4m3fn]", "op.Cast[int4]", "op.QuantizeLinear[float4", "op.DequantizeLinear[uint4]")


@pytest.mark.parametrize("name", ["Awkward", "Lavish", "reference"])
def test_legal_backends_pass_the_sample_and_the_narrow_types(name):
    spec = "reference:isolate=false" if name == "reference" else local(name, "legal_backends", isolate="false")
    assert not_passed(examine(spec, "op", *NARROW, seed=len(name))) == {}


def test_lost_precision_fails():
    results = examine(local("Coarse", isolate="false"), "op.MatMul[float32]", "op.Gelu[float32]", "op.Resize[float32]")
    assert [result.cause for result in results.values()] == ["wrong-value"] * 3


def test_a_rule_on_accuracy_needs_exact_and_inexact_cases():
    exact, inexact = Evidence(4, 4, 4), Evidence(4, 4, 0)

    def verdict(*shown):
        counts = CaseCounts(needs_both=True)
        for evidence in shown:
            counts.add(evidence)
        return counts.verdict()[0]

    assert [verdict(exact), verdict(inexact), verdict(exact, inexact)] == ["undecided", "undecided", "pass"]


def test_models_with_symbolic_dimensions_are_valid_and_run_in_two_shapes():
    drawn = [
        cases.node(Draw.seeded(seed, 21), OPERATORS[name], FLOAT32)
        for name in ("Add", "MatMul", "Conv", "Reshape", "ReduceSum")
        for seed in range(16)
    ]
    symbolic = [case for case in drawn if "dim_param" in str(case.model.graph.input)]
    assert len(symbolic) >= 4
    for case in symbolic:
        onnx.checker.check_model(case.model, full_check=True)
        assert len({tuple(array.shape for array in inputs.values()) for inputs in case.runs}) == 2


def test_a_fault_in_a_later_run_is_found_and_replayed(tmp_path):
    requirement = catalog()["op.Neg[float32]"]
    with started(local("Forgetful", isolate="false")) as forgetful, started("reference:isolate=false") as reference:
        outcome = examination(requirement, forgetful, "ci", seed=0).run()
        for name, content in outcome.files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        _, case = read_finding(tmp_path / outcome.result.findings[0])
        assert case.later
        assert requirement.check(reference, case).decided
        with pytest.raises(Failure):
            requirement.check(forgetful, case)
