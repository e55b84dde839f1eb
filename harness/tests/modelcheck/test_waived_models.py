"""A known bug in a user's model is waived within its limits, and never stands for the rest of the model."""

from pathlib import Path

import pytest

from harnessing import checked, flawed, in_process, local, saved_model

WAIVER = """[[waiver]]
requirement = "op.Tanh[float32]"
signature = "wrong-value (*): Tanh*"
versions = "*"
reason = "Its table is off"
max_error = 0.5
"""
TANH = "(float[64] x) => (float[64] y) { t = Tanh(x) y = Neg(t) }"


def chain(*operators):
    nodes = " ".join(f"t{at + 1} = {op}(t{at})" for at, op in enumerate(operators))
    return f"(float[64] t0) => (float[64] t{len(operators)}) {{ {nodes} }}"


@pytest.fixture(autouse=True)
def _waiver_file(_in_empty_folder):
    Path("known.toml").write_text(WAIVER)


def verdicts(text, spec, *options):
    done, results = checked(saved_model(text), spec, "--waivers", "known.toml", *options)
    assert in_process("verify", "out").status == 0
    return done.status, {name: each["verdict"] for name, each in results.items()}


@pytest.mark.parametrize("text", [TANH, chain("Tanh", *["Neg"] * 101)], ids=["small", "deep"])
def test_a_waived_failure_leaves_the_outputs_undecided(text):
    status, found = verdicts(text, flawed(op="Tanh", bug="tenth"))
    assert (status, found.pop("check.outputs"), set(found.values())) == (3, "undecided", {"waived"})


def test_the_user_may_accept_that():
    assert verdicts(TANH, flawed(op="Tanh", bug="tenth"), "--accept-undecided")[0] == 0


@pytest.mark.parametrize("flaw", [{"op": "Tanh", "bug": "sign"}, {"op": "Neg", "bug": "tenth"}])
def test_a_larger_error_or_another_bug_still_fails(flaw):
    assert verdicts(TANH, flawed(**flaw))[0] == 1


def test_a_small_error_behind_many_waived_nodes_still_fails():
    Path("known.toml").write_text(WAIVER.replace("0.5", "2"))
    spec = local("InexactExp", "flawed_backends", op="Tanh", bug="sign", isolate="false")
    status, found = verdicts(chain(*["Tanh"] * 4, "Exp"), spec)
    assert (status, found["check.nodes"]) == (1, "fail")


def test_a_waived_step_of_training_is_undecided_too():
    text = "(float[4, 3] x) => (float[4, 3] y) <float[3] w = {1, 2, 3}> { p = Mul(x, w) y = Tanh(p) }"
    status, found = verdicts(text, flawed(op="Tanh", bug="tenth"), "--train")
    assert (status, found) == (3, {"check.training": "waived", "check.outputs": "undecided"})


def test_the_waivers_of_a_project_apply_only_when_asked_for():
    Path("pyproject.toml").write_text('[tool.graphcert]\nwaivers = "known.toml"')
    assert checked(saved_model(TANH), flawed(op="Tanh", bug="tenth"))[0].status == 1
