"""Claims and runs that fit a device with few operators: declared and custom claims, and skipped requirements."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from folder_runner import run_folder
from graphcert import Description
from graphcert.interface.cases import TrainingCase
from graphcert.interface.registry import Registry
from graphcert.results.records import BackendRecord, Result, UsedWaiver, digest_of, rule_id
from graphcert.results.status import claim_statuses
from graphcert.suite.claims import claims_for
from graphcert.suite.settings import load_settings
from graphcert.tensors.draw import Scope
from harnessing import Finished, catalog, command, examine, in_process, local, started
from pages import blocks

NEG, ABS = "op.Neg[float32]", "op.Abs[float32]"
# The rule of `declared` on a few requirements, since the real claim takes minutes.
PLUGIN = """
from graphcert import hookimpl
from graphcert.interface.hooks import Claim

@hookimpl
def graphcert_private_claims():
    prefixes = "op.Neg[float", "op.Abs[float", "op.Gelu[float32", "cast.stream", "large.Sqrt[float16"
    return [Claim("few", 1, "", prefixes, is_strict=True, follows_declaration=True)]
"""
CUSTOM = f"""name = "edge"
version = 2
author = "Acme <b>&</b> `Co`"
summary = "<script>alert(1)</script>"
requirements = [
    "{NEG}",
    "op.Abs[float3",
]
"""


def device(label, **declared):
    return local("Flawed", "flawed_backends", label=label, **declared)


TINY = device("tiny", op_types="Neg+Xor", element_types="float32")
SMALL = device("small", op_types="Neg+Abs", element_types="float32+float64")
FEW = ("run", "--claim", "few", "--backend", TINY, "--backend", SMALL)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "few_claims.py").write_text(PLUGIN)
    (info := folder / "few_claims-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: few-claims\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphcert]\nfew = few_claims\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="module")
def declared(plugin):
    assert command(*FEW, "--out", plugin / "whole").status == 0
    return plugin / "whole"


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    (folder / "edge.toml").write_text(CUSTOM)
    assert command("run", "--backend", SMALL, "--claim", "edge.toml", "--out", "out", cwd=folder).status == 0
    (folder / "edge.toml").unlink()
    return folder / "out"


def certified(folder):
    return [run["claims"][0] for run in json.loads(Path(folder, "certificate.json").read_text())["runs"]]


def edited(source, change):
    shutil.rmtree("copy", ignore_errors=True)
    data = Finished.results(shutil.copytree(source, "copy"))
    change(data["runs"][0])
    Path("copy/results.json").write_text(json.dumps(data))
    return "copy"


def pages(folder):
    assert in_process("report", folder, "--out", "pages").status == 0
    return {path.name: path.read_text() for path in Path("pages").iterdir()}


def resolved(*texts):
    return claims_for(texts, Registry().claims(), catalog().values())


def test_each_backend_claims_what_it_declares_and_the_share_shows_everywhere(declared):
    tiny, small = certified(declared)
    assert (tiny["state"], tiny["members"], tiny["scope"]["untried"]) == ("holds", [NEG], ["Xor"])
    assert small["scope"]["operators"] == {"Abs": ["float32", "float64"], "Neg": ["float32", "float64"]}
    done = in_process("verify", declared)
    assert (done.status, "tiny: holds for 14.2% of ONNX: 1 of 7 pairs" in done.out) == (0, True)
    assert [name for name, text in pages(declared).items() if "14.2% of ONNX" not in text] == []


@pytest.mark.thorough
def test_shards_workers_and_resuming_give_the_same_claims(declared):
    assert command(*FEW, "--shard", "1/2", "-n", 2, "--out", "one").status == 0
    assert command(*FEW, "--shard", "2/2", "--out", "two").status == 0
    assert [in_process("verify", "one").status, in_process("merge", "one", "two", "--out", "all").status] == [3, 0]
    assert command(*FEW, "--resume", "--out", edited(declared, lambda run: run["results"].clear())).status == 0
    assert certified("all") == certified("copy") == certified(declared)


def test_a_backend_that_declares_nothing_is_held_to_all_that_it_refuses(plugin):
    done = command("run", "--claim", "few", "--only", "op.Abs", "--backend", device("all", refuses="Abs"))
    (claim,) = certified("graphcert-results")
    assert (done.status, claim["unmet"][ABS], len(claim["members"])) == (1, "unsupported", 8)


@pytest.mark.parametrize(
    ("options", "name", "is_undeclared"),
    [
        ({"op_types": "Relu"}, "large.Sqrt[float32]", True),
        ({"op_types": "Sqrt", "refuses": "Sqrt"}, "large.Sqrt[float32]", False),
        ({"size_limits": "nodes:1"}, "graph.idiom[gelu-erf]", True),
        ({"refuses": "Erf"}, "graph.idiom[gelu-erf]", False),
        ({}, "op.BitCast[float32]", True),  # of a later opset
    ],
)
def test_only_the_declaration_takes_a_requirement_out(options, name, is_undeclared):
    result = examine(device("npu", isolate="false", **options), name)[name]
    assert (result.verdict, result.is_undeclared) == ("unsupported", is_undeclared)


def test_one_pair_of_the_real_claim_is_tiny_and_a_waived_refusal_adds_nothing():
    (claim,) = resolved("declared")
    assert {"graph.pair[Add]", "large.MatMul[float32]", "cast.quantize[float32-int8]"} < set(claim.requirements)
    outside = [Result(id=x, verdict="unsupported", route="direct", is_undeclared=True) for x in claim.requirements]
    waiver = UsedWaiver(source="w", reason="r", signatures=["s"])
    refusal = {"unsupported_cases": 1, "refusal_signatures": ["s"], "refusal_waivers": [waiver]}
    inside = [
        Result(id=NEG, verdict="pass", route="direct"),
        Result(id=ABS, verdict="unsupported", route="", **refusal),
    ]
    run = BackendRecord(backend="npu", kind="hardware", version="1", claims=[claim], results=outside)
    assert claim_statuses(run)[0].state == "fails"
    (status,) = claim_statuses(replace(run, results=[x for x in outside if x.id not in (NEG, ABS)] + inside))
    assert (status.wording, status.scope.pairs) == ("holds for under 0.1% of ONNX, with waivers", 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run["claims"][0]["requirements"].remove(ABS), "differs from its definition"),
        (lambda run: [each.update(is_undeclared=True) for each in run["results"]], "marked as outside"),
    ],
)
def test_verify_rejects_a_share_that_was_touched(declared, change, message):
    assert message in in_process("verify", edited(declared, change)).out


def test_diff_fails_when_a_claim_has_shrunk(declared, custom):
    for source, change, text in [
        (declared, lambda run: run.update(opset=13), "opset on tiny: 23 -> 13"),
        (declared, lambda run: run.update(Finished.results(declared)["runs"][1], backend="tiny"), None),
        (custom, lambda run: run["claims"][0]["requirements"].remove(ABS), f"it has shrunk by {ABS}"),
    ]:
        pair = (source, edited(source, change))
        done = in_process("diff", *(pair if text else pair[::-1]))
        assert (done.status, (text or "it has shrunk by") in done.out) == (1, True)


def test_a_trip_keeps_its_claims_without_their_files(plugin):
    Path("edge.toml").write_text(CUSTOM)
    spec, claims = "chip:op_types=Neg+Abs,element_types=float32", ("--claim", "few", "--claim", "edge.toml")
    assert in_process("export", "--backend", spec, *claims, "--out", "trip").status == 0
    Path("edge.toml").unlink()
    for case in Path("trip/cases").iterdir():
        run_folder(case)
    done = in_process("judge", "trip")
    assert (done.status, "holds for 28.5%" in done.out, "custom:edge@2 on chip: holds" in done.out) == (0, True, True)
    assert in_process("verify", "graphcert-results").status == 0
    (manifest := Path("trip/manifest.json")).write_text(manifest.read_text().replace("custom:edge", "core"))
    assert "not a custom claim" in in_process("judge", "trip").err


def test_a_custom_claim_is_marked_and_its_text_stays_text(custom):
    (claim,) = certified(custom)
    assert (claim["name"], claim["members"], claim["author"][:4]) == ("custom:edge", [ABS, NEG], "Acme")
    done, shown = in_process("verify", custom), pages(custom)
    assert (done.status, 'custom:edge@2 on small: holds: as defined by "Acme <b>' in done.out) == (0, True)
    assert all("custom:edge" in text for text in shown.values())
    assert ("<script>alert" in shown["report.html"], "&lt;script&gt;alert" in shown["report.html"]) == (False, True)
    assert '`` as defined by "Acme <b>&</b> `Co`"' in shown["summary.md"]
    assert "Acme <b>" in "".join(ElementTree.fromstring(shown["junit.xml"]).itertext())
    forged = edited(custom, lambda run: run["claims"][0].update(name="core"))
    assert "core@2 differs from its definition" in in_process("verify", forged).out


def test_parts_with_two_definitions_of_a_claim_do_not_merge(custom):
    def other(run):
        run["results"].clear()
        run["claims"][0]["requirements"].pop()

    assert (
        "define claim custom:edge@2 differently" in in_process("merge", custom, edited(custom, other), "--out", 1).err
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"edge"', '"Core"', "line 1: name must be other than a built-in"),
        ('"edge"', '"c\u043ere"', "line 1: name must be letters"),
        ("= 2", '= "2"', "line 2: version must be"),
        ("author", "auther", "line 3: unknown key 'auther'; did you mean 'author'?"),
        ("summary", "# summary", "has no summary"),
        ("op.Abs[float3", "op.Abz", "line 7: unknown requirement 'op.Abz'"),
        ('"op.Abs[float3"', '""', "line 5: requirements must be"),
        ("requirements", 'claims = "cor"\nrequirements', "line 5: unknown claim 'cor'"),
        ("requirements", 'claims = ["declared"]\nrequirements', "line 5: declared has other members"),
        ('    "op.', '    # "op.', "has no members"),
        ("= 2", "= ", "line 2"),
    ],
)
def test_a_mistyped_claim_is_refused_with_its_line(old, new, message):
    Path("edge.toml").write_text(CUSTOM.replace(old, new), "utf-8")
    done = in_process("run", "--claim", "edge.toml")
    assert (done.status, message in done.err) == (2, True)


def test_the_manuals_claim_includes_a_built_in_one_and_is_found_beside_the_project():
    Path("pyproject.toml").write_text('[tool.graphcert]\nclaim = ["edge.toml", "int8-inference"]')
    Path("edge.toml").write_text(*blocks("certify.md", "toml"))
    ours, built_in = resolved(*load_settings({}, Path("inner").resolve()).claim)
    assert (set(ours.requirements) > set(built_in.requirements), ours.is_strict, ours.native) == (True, True, False)


def test_the_int8_claim_for_inference_needs_no_float16_and_the_old_name_is_as_strong_as_it_was():
    claim, bare = resolved("int8-inference", "int8")
    assert (bare.title, digest_of(sorted(claim.requirements))[:12]) == ("int8@3", "1e8c09006906")
    members = [catalog()[name] for name in claim.requirements]
    assert not any(each.uses_programs for each in members)
    with started("reference:element_types=-float16,isolate=false") as backend:
        for each in members:
            for case in [next(each.scheduled(0, 21, "smoke", Description()))] if each.is_large else each.pinned(21):
                backend.repertoire.require(case.model)


def test_each_rule_knows_whether_its_cases_are_programs():
    rules = {rule_id(each.id): each for each in catalog().values() if each.family not in ("op", "large")}
    for each in (each for each in rules.values() if not each.needs):
        assert each.uses_programs == isinstance(next(each.generated(0, Scope(25))), TrainingCase), each.id


def test_what_is_skipped_is_counted_and_shown_but_never_passes():
    chosen = ("--only", NEG, "--only", ABS, "--only", "cast.stream", "--only", "history.long[backoff]")
    run = ("run", "--backend", SMALL, *chosen, "--inference-only")
    done = command(*run, "--skip", "op.Abs")
    assert (done.status, list(done.verdicts()), "1 pass, 4 skipped" in done.out) == (0, [NEG], True)
    assert "4 skipped on small: cast (2), history (1), op (1)" in in_process("verify", "graphcert-results").out
    shown = pages("graphcert-results")
    assert ElementTree.fromstring(shown.pop("junit.xml"))[0].get("skipped") == "4"
    assert all("4 skipped" in text for text in shown.values())
    assert "differ in --skip" in in_process(*run, "--resume").err
    assert "did you mean" in in_process(*run, "--skip", "op.Abz").err
    assert "every chosen requirement is skipped" in in_process(*run, "--skip", "op.").err


def test_a_skipped_member_leaves_a_claim_incomplete_until_another_part_runs_it(pytester):
    Path("edge.toml").write_text(CUSTOM)
    options = ("--graphcert-backend", SMALL, "--graphcert-claim", "edge.toml", "--graphcert-skip", "op.Abs")
    assert pytester.runpytest_subprocess(*options, "-n1", "--pyargs", "graphcert_conformance.test_op").ret == 3
    (claim,) = certified("graphcert-results")
    assert (claim["state"], claim["unmet"]) == ("incomplete", {ABS: "skipped"})
    Path("pyproject.toml").write_text('[tool.graphcert]\nclaim = "edge.toml"\nskip = "op.Neg"\ninference-only = true')
    assert command("run", "--backend", SMALL, "--out", "rest").status == 3
    done = in_process("merge", "graphcert-results", "rest", "--out", "all")
    assert (done.status, "skipped" in done.out) == (0, False)


def test_a_trip_is_judged_with_the_skips_of_its_export():
    chosen = ("--only", NEG, "--only", ABS, "--only", "cast.gradient", "--skip", ABS, "--inference-only")
    assert "2 requirements are skipped" in in_process("export", "--backend", "chip", *chosen, "--out", "trip").out
    for case in Path("trip/cases").iterdir():
        run_folder(case)
    Path("pyproject.toml").write_text('[tool.graphcert]\nskip = "op.Neg"')
    done = in_process("judge", "trip")
    assert (done.status, done.results()["runs"][0]["skipped"]) == (0, ["cast.gradient", ABS])


def test_features_by_lowering_are_not_listed_as_declared(custom):
    (run,) = json.loads((custom / "certificate.json").read_text())["runs"]
    assert (run["features"], "training" in run["lowered_features"]) == ([], True)
    assert "Declared features</dt><dd>none" in pages(custom)["report.html"]
    with started("reference:isolate=false") as backend:
        assert ("training" in backend.record().features, backend.record().lowered_features) == (True, [])
