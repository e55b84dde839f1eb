"""A profile declares a device in a file, and a mistake in it is reported with its line."""

from pathlib import Path

import pytest

from graphcert import Numerics
from graphcert.interface.numerics import is_looser
from harnessing import command, in_process, local, started

PROFILE = """# An NPU.
float32_in = "float16"
static-shapes = true
constant_operands = ["Conv.W"]
op_types = ["-Loop"]

[functions]
Exp = { relative = 1e-3 }
"""
ADAPTER = """
import graphcert
from graphcert_backends.reference import Reference

class Npu(Reference):
    def describe(self):
        return graphcert.Description(numerics=graphcert.Numerics(flushes_subnormals=True), profile="npu.toml")
"""


def described(spec):
    with started(spec) as backend:
        return backend.description


def claimed(profile, out="out", spec="reference"):
    Path("npu.toml").write_text(profile)
    Path("c.toml").write_text(
        'name = "c"\nversion = 1\nauthor = "A"\nsummary = "S"\nrequirements = ["op.Relu[float32]"]'
    )
    return command("run", "--backend", f"{spec}:profile=npu.toml", "--claim", "c.toml", "--out", out)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_profile_is_laid_over_the_adapters_description_and_under_the_spec(encoding, newline):
    Path("npu.toml").write_text(PROFILE, encoding, newline=newline)
    description = described("simulator:profile=npu.toml,op_types=-Scan,isolate=false")
    assert (description.static_shapes, description.constant_operands) == (True, ("Conv.W",))
    assert tuple(description.op_types) == ("-Scan",)
    assert (description.numerics.float32_in, description.numerics.accumulator) == ("float16", "float32")
    assert description.numerics.functions == {"Exp": {"relative": 1e-3}}


def test_a_description_can_name_its_profile():
    Path("npu.toml").write_text(PROFILE)
    Path("npu.py").write_text(ADAPTER)
    numerics = described("local:factory=npu.py:Npu").numerics
    assert numerics == Numerics(flushes_subnormals=True, float32_in="float16", functions={"Exp": {"relative": 1e-3}})


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("float32_in", "float32_inn", 2, "float32_in"),
        ('"float16"', '"half"', 2, "half"),
        ("true", '"yes"', 3, "true or false"),
        ('["Conv.W"]', "3", 4, "a list of names"),
        ("Exp =", "Expo =", 8, "Expo"),
        ("relative", "relativ", 8, "relative"),
        ("1e-3", "-1", 8, "from 0 to below 1"),
        ("1e-3", "nan", 8, "from 0 to below 1"),
        ("{ relative = 1e-3 }", "1e-3", 8, "absolute"),
        ('"float16"', "float16", 2, ""),
        ("Conv.W", "Conv.Weights", 4, "Conv.W"),
        ("-Loop", "-Lop", 5, "Loop"),
    ],
)
def test_a_mistake_is_reported_with_its_line(old, new, line, cause):
    Path("npu.toml").write_text(PROFILE.replace(old, new))
    done = in_process("probe", "--backend", "reference:profile=npu.toml,isolate=false")
    assert done.status == 2
    assert all(text in done.err for text in ("npu.toml", f"line {line}", cause)), done.err


def test_the_claim_says_what_was_declared_and_diff_fails_on_a_looser_profile():
    done = claimed(PROFILE)
    assert done.status == 0
    assert all(text in done.out for text in ("float32_in=float16", "Exp within 0.001 relative"))
    assert all(x in Path("out/certificate.json").read_text() for x in ('"float32_in": "float16"', "Conv.W"))
    claimed(PROFILE.replace("1e-3", "2e-3"), "looser")
    assert [in_process("diff", *pair).status for pair in (("out", "looser"), ("looser", "out"))] == [1, 0]


@pytest.mark.parametrize("profile", ["requantization = 2", "product_bits = 7", "functions.Tanh.absolute = 0.01"])
def test_no_claim_holds_beyond_a_floor(profile):
    done = claimed(profile)
    assert (done.status, "beyond" in done.out) == (1, True)


def test_a_function_that_is_newly_declared_or_dropped_counts_as_looser():
    exp = {"Exp": {"relative": 1e-3}}
    assert is_looser("functions", {}, exp)
    assert is_looser("functions", exp, {})
    assert is_looser("functions", exp, {"Exp": {"absolute": 1e-9, "relative": 1e-3}})
    assert not is_looser("functions", exp, {"Exp": {"relative": 1e-4}})


def test_a_run_says_once_which_declaration_would_explain_its_failures():
    spec = local("Narrow", "legal_backends", working="float16", declares="float32")
    done = command("run", "--backend", spec, "--only", "op.Add[float32", "--only", "op.Relu[float32")
    assert done.out.count("2 of the 2 failures") == 1


def test_a_lower_opset_shows_in_the_claim_and_in_diff():
    claimed("")
    assert "opsets up to 13" in claimed("opset = 13", "lower").out
    assert in_process("diff", "out", "lower").status == 1
