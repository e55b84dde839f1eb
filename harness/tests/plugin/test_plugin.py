"""The pytest plugin, as a vendor's own test suite meets it."""

import json
from pathlib import Path

from harnessing import command, local

OWN_TESTS = """
import onnx, pytest
from hypothesis import given, settings
from graphcert import strategies
from graphcert.testing import GraphCase, check

def model(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> g ' + text)

few = settings(max_examples=10, deadline=None, database=None, derandomize=True)

scaled = model("(float[n, 3] x, float[n, 1] y) => (float[n, 3] z) { z = Mul(x, y) }")

@few
@given(case=strategies.cases_for(scaled, special=True))
def test_right(graphcert_backend, case):
    check(graphcert_backend, case)

@few
@given(x=strategies.tensors("float32", [4]))
def test_unsupported(graphcert_backend, x):
    check(graphcert_backend, GraphCase(model("(float[4] x) => (float[4] y) { y = Sqrt(x) }"), {"x": x}))

def test_loose(graphcert_backend):
    import numpy as np
    x = np.random.default_rng(0).normal(size=(4, 2048)).astype(np.float16)
    product = model("(float16[4, 2048] x, float16[2048, 4] y) => (float16[4, 4] z) { z = MatMul(x, y) }")
    check(graphcert_backend, GraphCase(product, {"x": x, "y": x[::-1, ::-1].T}))

@pytest.mark.graphcert(kind="hardware", needs="training")
def test_marked(graphcert_backend):
    assert graphcert_backend.name == "mine"

@pytest.mark.graphcert(kind="simulator")
def test_other_kind(graphcert_backend):
    assert False

@pytest.mark.graphcert(needs=["generator-state"])
def test_missing_feature(graphcert_backend):
    assert False
"""


def test_own_tests_pass_or_skip_but_never_pass_on_nothing(pytester):
    pytester.makepyfile(OWN_TESTS)
    pytester.makeconftest(
        f"""
        import graphcert

        @graphcert.hookimpl
        def graphcert_backends():
            return [graphcert.Registration("mine", "hardware", {local("NoSqrt").partition("=")[2]!r})]
        """
    )
    result = pytester.runpytest_subprocess("--graphcert-backend", "mine", "-rs")
    result.assert_outcomes(passed=2, skipped=4)
    result.stdout.fnmatch_lines_random(["*unsupported: no Sqrt", "*undecided: only*", "*mine lacks generator-state"])
    assert not (pytester.path / "graphcert-results").exists()


def test_own_tests_fail_on_a_wrong_backend(pytester):
    pytester.makepyfile(OWN_TESTS)
    result = pytester.runpytest_subprocess("--graphcert-backend", local("Scaled"), "-k", "right")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*wrong-value: z* but must be *"])


def test_the_suite_under_pytest_and_xdist_gives_the_commands_results(pytester):
    def stored(folder):
        (run,) = json.loads(Path(folder, "results.json").read_text())["runs"]
        assert all(Path(folder, finding, "model.onnx").exists() for r in run["results"] for finding in r["findings"])
        return sorted((r["id"], r["verdict"], r["cases"], r["decided"], r["findings"]) for r in run["results"])

    options = {"backend": local("Coarse"), "only": "cast.int-to-float", "seed": "3"}
    assert command("run", "--out", "command", *(f"--{key}={value}" for key, value in options.items())).status == 1
    arguments = [f"--graphcert-{key}={value}" for key, value in options.items()]
    result = pytester.runpytest_subprocess("--pyargs", "graphcert_conformance", "-n", "1", *arguments)
    assert result.ret == 1
    assert stored("graphcert-results") == stored("command")
    assert {verdict for _, verdict, *_ in stored("command")} == {"pass", "fail"}


def test_an_unknown_backend_is_one_line_under_pytest_too(pytester):
    pytester.makepyfile("def test_it(graphcert_backend): pass")
    result = pytester.runpytest_subprocess("--graphcert-backend", "refrence")
    assert result.ret == 2
    assert "did you mean 'reference'?" in result.stdout.str() + result.stderr.str()
    assert "Traceback" not in result.stdout.str() + result.stderr.str()


def test_the_plugin_is_inert_in_other_projects(pytester):
    pytester.makepyfile(
        "import sys\ndef test_it(): assert not {'numpy', 'onnx', 'hypothesis', 'rich'} & set(sys.modules)"
    )
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)
