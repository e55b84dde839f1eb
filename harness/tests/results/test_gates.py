"""What a claim, `diff` and a hunt must not let through, and what a backend can declare that it lacks."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from graphcert import Description, Numerics
from graphcert.isolation import worker
from graphcert.reports.junit import junit
from graphcert.reports.pages import badge
from graphcert.results.changes import changes, gate
from graphcert.results.records import FORMAT, BackendRecord, Claimed, Occurrence, Result, Results, Verdict
from graphcert.results.status import claim_statuses
from graphcert.results.waiver_drafts import write_waivers
from graphcert.results.waiver_file import read_waivers
from graphcert.results.waivers import Waiver
from graphcert.testing import Failure
from harnessing import command, examine, in_process, local, model, started

SIGNATURE = "wrong-value (gross): Cast [float, integer]"


def run_of(waived=0, pattern=SIGNATURE, signature=SIGNATURE, rules=FORMAT, **fields):
    """A claim of four requirements."""
    used = Waiver(source="w.toml", requirements=["*"], signatures=[pattern], versions=["*"], reason="known").used_for(
        [signature]
    )
    results = [
        Result(
            id=f"a.{n}",
            verdict=Verdict.WAIVED if n < waived else Verdict.PASS,
            route="direct",
            cases=4,
            waivers=[used] * (n < waived),
        )
        for n in range(4)
    ]
    claim = Claimed(name="int8", version=1, native=False, requirements=[each.id for each in results], rules=rules)
    given = {"results": results, "claims": [claim], "numerics": vars(Numerics()), **fields}
    return BackendRecord(backend="acme", kind="hardware", version="1", **given)


def results_of(run):
    return Results(seed=0, effort="ci", complete=True, runs=[run])


@pytest.mark.parametrize(("waived", "wording"), [(0, "holds"), (2, "holds with waivers"), (3, "fails")])
def test_a_claim_holds_with_up_to_half_of_its_members_waived(waived, wording):
    assert claim_statuses(run_of(waived))[0].wording == wording


def test_the_badge_has_another_colour_with_waivers():
    colours = [re.findall('fill="(#......)"', badge(results_of(run_of(waived))))[1] for waived in (0, 1, 3)]
    assert len(set(colours)) == 3


@pytest.mark.parametrize(
    ("pattern", "signature", "state"),
    [
        *((blanket, SIGNATURE, "fails") for blanket in ("*", "**", "*: *", "wrong-value*", "*[float*", "*e*")),
        ("refused: *", "refused: Pad [float]: no such mode", "fails"),
        ("*session*", "wrong-value (gross): session: the forward pass", "fails"),
        ("wrong-value (*): Cast [*]", SIGNATURE, "holds"),
        ("refused: *no such mode", "refused: Pad [float]: no such mode", "holds"),
        ("*session: the forward pass", "wrong-value (gross): session: the forward pass", "holds"),
    ],
)
def test_no_claim_rests_on_a_waiver_that_matches_anything(pattern, signature, state):
    assert claim_statuses(run_of(1, pattern, signature))[0].state == state


def test_stored_results_keep_the_rules_of_their_format():
    assert claim_statuses(run_of(4, "*", rules=1))[0].state == "holds"


def test_a_backend_of_zeros_cannot_waive_its_way_to_a_claim():
    Path("all.toml").write_text('[[waiver]]\nrequirement = "*"\nsignature = "*"\nversions = "*"\nreason = "later"')
    spec = local("Zeros", "corrupted_backends", self_check="false")
    done = command("run", "--backend", spec, "--claim", "int8@1", "--only", "cast.int-to-int", "--waivers", "all.toml")
    assert (done.status, "matches anything" in done.out, in_process("verify", "graphcert-results").status) == (
        1,
        True,
        1,
    )


def kinds(old, new):
    found = changes(results_of(old), results_of(new))
    return {str(change.kind) for change in found}, gate(found, results_of(new))


def test_diff_fails_on_a_lost_claim():
    assert kinds(run_of(), run_of(claims=[])) == ({"lost claim"}, 1)
    assert kinds(run_of(), run_of(3)) == ({"lost claim", "worse under a waiver"}, 1)
    assert kinds(run_of(claims=[]), run_of()) == (set(), 0)


@pytest.mark.parametrize(
    ("tight", "loose"),
    [
        ({"accumulator": "float32"}, {}),
        ({"repeatable": True}, {}),
        ({}, {"flushes_subnormals": True}),
        ({}, {"cast_rounding": "either"}),
        ({}, {"product_bits": 11}),
        ({"product_bits": 11}, {"product_bits": 8}),
    ],
)
def test_diff_fails_on_loosened_numerics_only(tight, loose):
    tight, loose = (run_of(numerics=vars(Numerics(**each))) for each in (tight, loose))
    assert (kinds(tight, loose), kinds(loose, tight)) == (({"loosened numerics"}, 1), (set(), 0))


def test_diff_holds_an_earlier_run_to_the_default_of_a_later_field():
    assert kinds(run_of(numerics={}), run_of(numerics={"float32_in": "float16"})) == ({"loosened numerics"}, 1)


def test_packs_show_in_a_claim_and_in_a_diff():
    assert (kinds(run_of(), run_of(pack=32)), kinds(run_of(pack=32), run_of())) == (({"lost support"}, 1), (set(), 0))
    assert ["in packs" in claim_statuses(run_of(pack=n))[0].explanation for n in (1, 32)] == [False, True]


def test_diff_fails_on_a_type_that_is_no_longer_declared():
    runs = [run_of(element_types=each) for each in (None, ["-float64"], ["float32", "int8"], ["float32"])]
    for wider, narrower in pairwise(runs):
        assert (kinds(wider, narrower), kinds(narrower, wider)) == (({"lost support"}, 1), (set(), 0))


def test_refusals_show_everywhere_and_are_never_a_fix():
    only, reason = ("--only", "op.Softmax[float32]", "--effort", "ci"), "an axis longer than 64"
    runs = {
        "right": "onnxruntime",
        **{name: local("Dodging", "corrupted_backends", refuses=name == "dodging") for name in ("wrong", "dodging")},
    }
    done = {name: command("run", "--backend", spec, *only, "--out", name) for name, spec in runs.items()}
    assert ([each.status for each in done.values()], reason in done["dodging"].out) == ([0, 1, 0], True)
    assert in_process("report", "dodging").status == in_process("verify", "dodging").status == 0
    for file in ("certificate.json", "report.html", "summary.md", "junit.xml"):
        assert reason in Path("dodging", file).read_text(), file
    for earlier in ("right", "wrong"):
        diff = in_process("diff", earlier, "dodging", "--json")
        assert (diff.status, [each["kind"] for each in json.loads(diff.out)]) == (1, ["lost support"])


def test_a_hunt_that_is_mostly_refused_is_inconclusive():
    Path("adapter.py").write_text(
        "import graphcert\nfrom graphcert_backends.reference import Reference\n"
        "class Few(Reference):\n    def compile(self, model):\n"
        "        if {node.op_type for node in model.graph.node} != {'Cast'}: raise graphcert.Unsupported('only Cast')\n"
        "        return super().compile(model)\n"
    )
    spec = "local:factory=adapter.py:Few,isolate=false"
    done = in_process("hunt", "--backend", spec, "--seconds", 2)
    assert (done.status, "declare the backend's op_types" in done.out) == (3, True)
    done = in_process("hunt", "--backend", f"{spec},op_types=Cast", "--seconds", 2)
    assert (done.status, done.verdicts()["hunt.other-graphs"]["unsupported_cases"]) == (0, 0)


def test_what_is_not_declared_is_not_tried():
    wrong = "simulator:fault=integers-divided-as-floats,isolate=false"
    chosen = "op.Div[int32]", "op.Div[float32]", "op.Neg[float32]"
    for declared, verdicts in (
        ("label=all", ["fail", "pass", "pass"]),
        ("element_types=-int32,-int64", ["unsupported", "pass", "pass"]),
        ("element_types=float32,op_types=Div+Add", ["unsupported", "pass", "unsupported"]),
    ):
        results = examine(f"{wrong},{declared}", *chosen, effort="ci")
        assert [results[name].verdict for name in chosen] == verdicts


def test_generated_graphs_keep_to_what_is_declared():
    (result,) = examine("reference:isolate=false,element_types=float32+int64+bool", "graph.free-form[small]").values()
    assert (result.verdict, result.unsupported_cases) == ("pass", 0)


@pytest.mark.parametrize(
    ("option", "message"),
    [("element_types=flaot32", "float32"), ("op_types=Rleu", "Relu"), ("op_types=Add,-Mul", "either what is there")],
)
def test_a_misspelt_declaration_is_refused(option, message):
    done = in_process("run", "--backend", f"reference:{option}")
    assert (done.status, message in done.err) == (2, True)


def test_a_description_takes_names_in_a_list_or_a_string():
    assert Description(op_types=["Mul", "Add"]).op_types == Description(op_types="Add Mul").op_types == ("Add", "Mul")


def test_a_standard_backend_module_declares_its_numerics_and_is_not_blamed_for_numpy():
    spec = "onnx-backend:module=onnxruntime.backend,isolate=false"
    chosen = "cast.float-to-float[float32-bfloat16]", "cast.single-rounding[float64-float16]"
    results = examine(f"{spec},casts_via_float32=true", *chosen, effort="ci")
    assert {result.verdict for result in results.values()} == {"unsupported"}
    assert in_process("run", "--backend", f"{spec},accumulator=wide").status == 2


def test_a_provider_may_leave_only_shapes_to_the_cpu():
    from graphcert import Unsupported
    from graphcert_backends.onnxruntime import _require_only_shapes

    text = "(float[n] x) => (float[n] y, int64[1] t) { s = Shape(x)  t = Add(s, s)  y = Add(x, x) }"
    _require_only_shapes(model(text), ["Shape", "Add"])
    with pytest.raises(Unsupported, match="left Add to the CPU"):
        _require_only_shapes(model(text), ["Shape", "Add", "Add"])


def test_onnxruntime_takes_session_settings():
    spec = "onnxruntime:isolate=false,config=session.disable_quant_qdq=1 session.disable_double_qdq_remover=1"
    verdicts = [
        examine(each, "graph.idiom[requantization]", effort="ci").popitem()[1].verdict
        for each in ("onnxruntime:isolate=false", spec)
    ]
    assert verdicts == ["fail", "pass"]


def test_written_waivers_name_the_label_and_last_into_later_versions():
    failed = Result(id="a.b", verdict=Verdict.FAIL, route="direct", occurrences=[Occurrence(signature=SIGNATURE)])
    run = replace(run_of(results=[failed], spec="local:factory=a.py:A,label=acme"), version="1.4.2+g12ab")
    write_waivers(Path("w.toml"), results_of(run))
    (waiver,) = read_waivers(Path("w.toml"))
    assert (waiver.backend, waiver.lapse("1.5.0"), waiver.lapse("1.4.1")[0]) == ("acme", None, "stale")


def test_any_text_in_a_message_leaves_a_failure_and_a_readable_finding():
    Path("adapter.py").write_text("class Odd:\n    def compile(self, model): raise ValueError('\\udc80 \\x1b[31m red')")
    done = command("run", "--backend", "local:factory=adapter.py:Odd", "--only", "op.Add[float32]")
    (account,) = Path("graphcert-results").glob("findings/*/README.txt")
    assert (done.status, "\x1b" in account.read_text(), in_process("verify", "graphcert-results").status) == (
        1,
        False,
        0,
    )


def test_junit_counts_skipped_tests_only_on_a_suite():
    root = ElementTree.fromstring(junit(results_of(run_of(1))))
    assert (root.get("skipped"), root[0].get("skipped")) == (None, "1")


def test_a_system_without_fcntl_gets_one_line():
    program = "import sys; sys.modules['fcntl'] = None; from graphcert.cli import main; main(['run'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "POSIX" in done.stderr) == (2, 1, True)


def test_the_memory_limit_holds_without_proc(monkeypatch):
    monkeypatch.setattr(worker, "has_proc", lambda: False)
    Path("adapter.py").write_text(
        "import time\nclass Greedy:\n    def compile(self, model):\n        held = b'x' * 2**29\n        time.sleep(30)"
    )
    with started("local:factory=adapter.py:Greedy,memory_limit=300") as backend, pytest.raises(Failure, match="memory"):
        backend.run(model("(float x) => (float y) { y = Neg(x) }"), {"x": 1.0})


def test_ci_pins_each_compiler_to_the_version_of_its_waivers():
    root = Path(__file__).parents[3]
    pins = (root / ".ci/constraints.txt").read_text()
    for file in (root / "backends/graphcert_backends/waivers").glob("*.toml"):
        pinned = re.search(rf"\b{file.stem}\S*==(\d+\.\d+)\.", pins)[1]
        assert all(each.versions[0].startswith(f"{pinned}.") for each in read_waivers(file)), file
