"""What a waiver, a baseline or an earlier hunt sets aside hides nothing worse."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphcert import SetupError
from graphcert.driver.checks import check_case
from graphcert.interface.registry import Registry
from graphcert.results import verifying
from graphcert.results.files import read_results
from graphcert.results.records import Occurrence
from graphcert.results.waiver_drafts import limit_for, limits_for
from graphcert.results.waiver_file import read_waivers
from graphcert.results.waivers import Limits, Waiver
from graphcert.suite.requirement import for_given_cases
from graphcert.testing import GraphCase
from harnessing import (
    catalog,
    command,
    examination,
    explain_waivers,
    flawed,
    in_process,
    launched,
    local,
    model,
    started,
    until,
)

pytestmark = pytest.mark.usefixtures("counted_time")

LEAKY = "op.LeakyRelu[float32]"
ENTRY = '[[waiver]]\nrequirement = "op.*"\nsignature = "wrong-value (*): LeakyRelu [*]"\nversions = "*"\nreason = "r"\n'


def run(spec, *options, out="out"):
    return command("run", "--backend", spec, "--only", LEAKY, "--effort", "ci", "--out", out, *options)


def examined(spec, waivers=(), cases=None, name=LEAKY, gather=False, effort="smoke"):
    requirement = catalog()[name] if cases is None else for_given_cases("acme.rule", "A rule.", check_case)
    with started(spec) as backend:
        return examination(requirement, backend, effort, 0, waivers=waivers, gather=gather).run(cases).result


def variant(name, **options):
    return local(name, "flawed_backends", **{"isolate": "false", "self_check": "false"} | options)


def drafted(spec, **how):
    found = examined(spec, gather=True, **how).occurrences
    return [Waiver(source="w", signatures=[each.signature], reason="r", limits=limits_for([each])) for each in found]


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """The waivers that are drafted for float16 rounding, and a run with them."""
    folder = tmp_path_factory.mktemp("halves")
    assert run(flawed(deviation="half"), "--write-waivers", folder / "w.toml", out=folder / "failed").status == 1
    done = run(flawed(deviation="half"), "--waivers", folder / "w.toml", out=folder / "waived")
    assert (done.status, "no limit" in done.out) == (0, False)
    return folder


def test_doubled_results_are_not_waived_as_rounding(halves):
    done = run(flawed(deviation="half", op="LeakyRelu", gain=2), "--waivers", halves / "w.toml")
    assert (done.status, "It is beyond w.toml, line 4: its error is" in done.out, "STALE" in done.out) == (
        1,
        True,
        False,
    )


def test_a_waived_failure_does_not_hide_the_distance_from_another_backend(halves):
    against = "--waivers", halves / "w.toml", "--against", flawed(deviation="half", label="golden"), "--max-ulp", 0
    assert run(flawed(deviation="half"), *against).status == 0
    done = run(flawed(deviation="half", op="LeakyRelu", gain=1.0001), *against)
    assert (done.status, "within 0 ULP of golden" in done.out) == (1, True)


def test_diff_fails_when_a_pass_becomes_waived_or_a_waived_error_grows(halves):
    Path("any.toml").write_text(ENTRY)
    assert run(flawed(), out="right").status == 0
    done = run(flawed(deviation="half", op="LeakyRelu", gain=1.01), "--waivers", "any.toml", out="grown")
    assert (done.status, "have no limit, and may hide a worse failure: any.toml, line 1" in done.out) == (0, True)
    pairs = ("right", halves / "waived"), (halves / "waived", "grown"), ("grown", "grown")
    assert [in_process("diff", *pair).status for pair in (*pairs, (halves / "failed", halves / "waived"))] == [
        1,
        1,
        0,
        0,
    ]
    assert "Worse under a waiver" in in_process("diff", *pairs[1]).out


@pytest.mark.parametrize(
    ("known", "other", "objection"),
    [
        ({"gain": 1.1}, {"gain": 1.5}, "max_error is 0.15"),
        ({"gain": 2, "dtype": "float32"}, {"gain": 2, "dtype": "float16"}, "it has float16, which types does not"),
        ({"gain": 2}, {"gain": 2, "attribute": "alpha"}, "it has alpha, which attributes does not"),
        ({"gain": 2, "in_pass": "Fuse"}, {"gain": 2, "in_pass": "Tile"}, "it does not go away without Fuse"),
    ],
)
def test_a_draft_excuses_its_own_bug_and_no_other_with_that_signature(known, other, objection):
    text = "({0}[3] x) => ({0}[3] y) {{ y = LeakyRelu<alpha = 0.5>(x) }}"
    types = {"float": np.float32, "float16": np.float16}
    cases = [GraphCase(model(text.format(name)), {"x": dtype([1, -4, 9])}) for name, dtype in types.items()]
    waivers = drafted(flawed(op="LeakyRelu", **known), cases=cases)
    assert examined(flawed(op="LeakyRelu", **known), waivers, cases).verdict == "waived"
    result = examined(flawed(op="LeakyRelu", **other), waivers, cases)
    assert (result.verdict, objection in result.message) == ("fail", True)


@pytest.mark.parametrize("bug", [{"op": "Exp", "gain": 2}, {"op": "Sin", "gain": 2, "after": 1}])
def test_a_waived_failure_hides_no_later_output_or_run(bug):
    x = {"x": np.float32([0.3, 1.1])}
    cases = [GraphCase(model("(float[2] x) => (float[2] a, float[2] b) { a = Sin(x)  b = Exp(x) }"), x, [x])]
    waivers = drafted(flawed(deviation="half"), cases=cases)
    assert examined(flawed(deviation="half"), waivers, cases).verdict == "waived"
    assert examined(flawed(deviation="half", **bug), waivers, cases).verdict == "fail"


def test_a_waiver_without_limits_need_not_name_what_only_the_size_of_the_error_needs():
    cases = [GraphCase(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": np.float32([np.nan, 3])})]
    stored = Waiver(source="w", signatures=["wrong-value (not finite): Neg [float]"], reason="r")
    spec, limited = local("Reversing", "flawed_backends", isolate="false"), replace(stored, limits=Limits(max_error=9))
    assert [examined(spec, [each], cases).verdict for each in (stored, limited)] == ["waived", "fail"]
    assert examined(flawed(op="Neg", bug="offset"), [stored], cases).verdict == "fail"


@pytest.mark.parametrize(("gain", "verdict"), [(1.002, "waived"), (1.1, "fail")])
def test_a_waiver_without_limits_for_other_nodes_of_the_case_covers_only_a_small_error(gain, verdict):
    text = "(float[2] x) => (float[2] y) { t = Sin(x)  y = Exp(t) }"
    cases = [GraphCase(model(text), {"x": np.float32([0.5, 1])})]
    stored = Waiver(source="w", signatures=["wrong-value (*): Sin [float]"], reason="r")
    assert examined(flawed(deviation="noise", op="Exp", gain=gain), [stored], cases).verdict == verdict


@pytest.mark.parametrize(
    ("known", "worse"),
    [
        ({"form": "wide"}, {"gain": -50}),
        ({"form": "padded"}, {"gain": -50}),
        ({"form": "padded"}, {"form": "empty"}),
        ({"form": "wide"}, {"form": "empty"}),
    ],
)
@pytest.mark.parametrize("name", [LEAKY, "large.Relu[float32]"])
def test_a_waived_type_or_shape_hides_no_wrong_or_missing_elements(known, worse, name):
    def spec(**options):
        op = name.partition(".")[2].partition("[")[0]
        return variant("Misshapen", op=op, **options)

    waivers = drafted(spec(**known), name=name)
    assert [examined(spec(**known | each), waivers, name=name).verdict for each in ({}, worse)] == ["waived", "fail"]


def verdicts_under_drafts(known, worse, **how):
    waivers = drafted(known, **how)
    return [examined(each, waivers, **how).verdict for each in (known, worse)]


def test_a_waived_tensor_of_a_sequence_hides_no_later_one():
    text = "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }"
    cases = [GraphCase(model(text), {"x": np.float32([2, 3])})]
    specs = variant("CorruptsTheLast"), variant("CorruptsTheLast", corrupts="true")
    assert verdicts_under_drafts(*specs, cases=cases) == ["waived", "fail"]


def test_a_waived_case_hides_nothing_worse_that_it_gets_in_a_pack():
    specs = (variant("CorruptsTheLast", deviation="noise", pack=8, corrupts=each) for each in ("false", "true"))
    assert verdicts_under_drafts(*specs, name="op.Exp[float32]", effort="ci") == ["waived", "fail"]


@pytest.mark.parametrize(
    ("name", "bug"),
    [(LEAKY, {"op": "LeakyRelu", "after": 1}), ("mixed-mode.optimizer[sgd-float32]", {"op": "Sub"})],
)
def test_a_waived_exception_hides_no_wrong_answer_before_it(name, bug):
    specs = variant("Tiring", runs=2), variant("Tiring", runs=2, gain=9, **bug)
    assert verdicts_under_drafts(*specs, name=name) == ["waived", "fail"]


def test_a_waived_bias_in_random_draws_hides_no_larger_one():
    specs = (variant("Biased", bias=each) for each in (0.12, 0.9))
    assert verdicts_under_drafts(*specs, name="rng.random-node[Bernoulli]") == ["waived", "fail"]


def test_drafts_for_two_configurations_of_one_backend_stay_apart():
    known, other = (variant("Flawed", op="LeakyRelu", gain=each) for each in (3, 1))
    options = "--backend", known, "--backend", other, "--only", LEAKY
    assert command("run", *options, "--write-waivers", "w.toml").status == 1
    (waiver,) = read_waivers(Path("w.toml"))
    assert [waiver.is_for(run) for run in read_results(Path("graphcert-results")).runs] == [True, False]


def test_a_slight_unstable_error_does_not_excuse_a_gross_one():
    cases = [GraphCase(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": np.float32([2, 3])})]
    slight, gross = (variant("Flaky", op="Neg", gain=gain) for gain in (1.001, -9))
    waivers = drafted(slight, cases=cases)
    results = [examined(each, waivers, cases) for each in (slight, gross)]
    assert [(each.cause, each.verdict) for each in results] == [("unstable", "waived"), ("unstable", "fail")]


def test_a_waived_failure_does_not_make_up_for_mostly_refused_cases():
    text = "(float{0} x) => (float{0} y) {{ y = Neg(x) }}"
    cases = [GraphCase(model(text.format(x)), {"x": np.ones(x, np.float32)}) for x in ([2], [2, 2], [2, 3])]
    spec = local("Choosy", "flawed_backends", isolate="false", op="Neg", gain=2)
    result = examined(spec, drafted(spec, cases=cases), cases)
    assert (result.verdict, len(result.waivers), len(result.findings)) == ("unsupported", 1, 1)
    assert list(verifying._of_result(result, "2026-01-01")) == []


def test_a_waived_forward_pass_hides_no_wrong_update():
    name = "mixed-mode.optimizer[adam-float32]"
    waivers = drafted(flawed(deviation="noise"), name=name)
    assert examined(flawed(deviation="noise"), waivers, name=name).verdict == "waived"
    result = examined(flawed(deviation="noise", op="Sqrt", gain=0.1), waivers, name=name)
    assert (result.verdict, "the adam update" in result.message) == ("fail", True)


def test_a_waived_pass_hides_no_smaller_bug_beside_it():
    cases = [GraphCase(model("(float[2] x) => (float[2] y) { t = Neg(x)  y = Exp(t) }"), {"x": np.float32([0.5, 1])})]
    known = {"op": "Neg", "bug": "offset", "in_pass": "Fuse"}
    waivers = drafted(flawed(**known), cases=cases)
    assert examined(local("InexactExp", "flawed_backends", isolate="false", **known), waivers, cases).verdict == "fail"


@pytest.mark.parametrize("name", ["op.Softmax[float32]", "graph.idiom[gelu-erf]", "large.Relu[float32]"])
@pytest.mark.parametrize("flaws", [{"deviation": "half"}, {"deviation": "table", "op": "Relu", "bug": "nan"}])
def test_drafts_cover_the_identical_run(name, flaws):
    waivers = drafted(flawed(**flaws), name=name)
    assert examined(flawed(**flaws), waivers, name=name).verdict == ("waived" if waivers else "pass")


def test_no_claim_holds_through_a_placeholder():
    claim = "run", "--backend", local("Miscasting", does="floor"), "--claim", "int8@1", "--waivers", "w.toml"
    command(*claim[:-2], "--write-waivers", "w.toml")
    done = command(*claim)
    assert (done.status, "still has its placeholder" in done.out) == (1, True)
    assert in_process("verify", "graphcert-results").status == 1
    explain_waivers("w.toml")
    assert (command(*claim).status, in_process("verify", "graphcert-results").status) == (0, 0)
    assert json.loads(Path("graphcert-results/certificate.json").read_text())["runs"][0]["waivers"][0]["limits"][
        "types"
    ]


def hunt(spec, *options, out="out"):
    only = "--only", "Relu[float32]", "--seconds", 0.4, "-n", 1
    return in_process("hunt", "--backend", spec, *only, "--out", out, *options)


def test_a_baseline_sets_aside_only_what_is_about_as_large():
    slight = flawed(op="Relu", gain=1.00001)
    statuses = [hunt(each, "--baseline", slight).status for each in (slight, flawed(op="Relu", gain=-3))]
    assert statuses == [0, 1]


def test_an_earlier_hunt_sets_aside_only_what_is_about_as_large():
    assert hunt(flawed(op="Relu", gain=1.00001), out="monday").status == 1
    for gain in (-3, 1.01):
        done = hunt(flawed(op="Relu", gain=gain), "--since", "monday")
        assert (done.status, "It is beyond --since" in done.out or gain < 0) == (1, True)


def test_a_mostly_refused_hunt_is_inconclusive_whatever_is_set_aside():
    spec = variant("Choosy", op="Relu", gain=2)
    done = in_process("hunt", "--backend", spec, "--baseline", spec, "--only", "Relu", "--seconds", 1, "-n", 1)
    assert (done.status, "hunt.skipped" in done.out) == (3, True)


def test_a_hunts_drafts_cover_a_shorter_one():
    options = "hunt", "--backend", flawed(op="Relu", gain=1.001), "--only", "Relu", "--no-steer", "-n", 1
    assert in_process(*options, "--seconds", 1.5, "--write-waivers", "w.toml").status == 1
    assert in_process(*options, "--seconds", 0.8, "--waivers", "w.toml").status == 0


def test_a_slight_finding_does_not_swallow_a_gross_one_of_the_same_hunt():
    Path("w.toml").write_text(ENTRY.replace("LeakyRelu", "Relu").replace("op.*", "hunt.*") + "max_error = 0.001\n")
    assert (
        hunt(flawed(deviation="half"), "--waivers", "w.toml").verdicts("out")["hunt.finding[Relu]"]["verdict"]
        == "waived"
    )
    done = hunt(flawed(deviation="half", op="Relu", gain=3, above=12), "--waivers", "w.toml")
    assert (done.status, max(x["error"] for r in done.verdicts("out").values() for x in r["occurrences"]) > 1) == (
        1,
        True,
    )


def test_a_killed_hunt_passes_on_what_the_hunts_before_it_found():
    spec = flawed(op="Relu", gain=2)
    hunt(spec, out="monday")
    with launched(
        "hunt", "--backend", spec, "--only", "Abs", "--seconds", 99, "-n", 1, "--since", "monday", "--out", "tuesday"
    ) as running:
        assert until(Path("tuesday/hunt.json").exists)
        running.kill()
    assert hunt(spec, "--since", "tuesday").verdicts("out")["hunt.finding[Relu]"]["verdict"] == "waived"


@pytest.mark.parametrize(
    ("error", "limit"), [(0, 1e-7), (4.9e-4, 7e-4), (1, 1.5), (2, 3), (25, 100), (1e308, 1.7976931348623157e308)]
)
def test_a_draft_rounds_its_limit_up(error, limit):
    assert limit_for(error) == limit


def test_an_error_that_varies_gets_no_limit_on_its_size():
    found = Occurrence(signature="s", severity="gross", error=3, types=["int8"])
    assert [limits_for([replace(found, varies=each)]).max_error for each in (False, True)] == [5, None]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("max_error = 2", Limits(max_error=2)),
        ('max_error = { slight = 1e-3, "not finite" = 1 }', Limits(max_error={"slight": 1e-3, "not finite": 1})),
        ('types = "float16"\nattributes = []\npasses = "A"', Limits(types=["float16"], attributes=[], passes=["A"])),
        ('max_error = "1%"', "line 6: max_error must be a finite number"),
        ("max_error = nan", "line 6: max_error must be a finite number"),
        ("max_error = { gros = 1 }", "did you mean 'gross'"),
        ('types = ["flaot16"]', "line 6: types has an unknown type 'flaot16'; did you mean 'float16'"),
    ],
)
def test_limits_are_read_or_their_mistake_is_named(line, expected):
    Path("w.toml").write_text(ENTRY + line)
    if isinstance(expected, Limits):
        assert read_waivers(Path("w.toml"))[0].limits == expected
    else:
        with pytest.raises(SetupError, match=expected):
            read_waivers(Path("w.toml"))


STALE_MEMORY = "what was in memory|stale memory"


def shipped_waivers():
    paths = [Path(each.waivers) for each in Registry().backends.values() if each.waivers]
    assert all(path.read_text() for path in paths)
    return [each for path in paths for each in read_waivers(path)]


def test_a_shipped_waiver_for_stale_memory_takes_in_any_value():
    stale = [each for each in shipped_waivers() if re.search(STALE_MEMORY, each.reason)]
    assert stale
    assert [each.source for each in stale if each.limits.max_error is not None] == []
    assert [x for each in stale for x in each.signatures if re.match(r"wrong-value \(\w", x)] == []


def test_each_shipped_waiver_has_limits():
    failures = (each for each in shipped_waivers() if not each.signatures[0].startswith("unsupported"))
    unlimited = [each for each in failures if each.used_for(list(each.signatures)).is_unlimited]
    # A race and stale memory have errors of no fixed size.
    assert [each.reason for each in unlimited if not re.search(f"without a lock|{STALE_MEMORY}", each.reason)] == []
    assert all(each.limits.stated() for each in unlimited)
