"""The `large` family catches what needs size, threads or many runs, says from where on, and bears out claims."""

import json
import re
from pathlib import Path

import onnx
import pytest

from graphcert.generate.large import RECIPES
from graphcert.generate.large.recipe import Variant
from graphcert.generate.validation import GENERATOR_NUMERICS
from graphcert.ops.schema import newest_opset
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.evidence import Evidence
from harnessing import command, examine, in_process, local, not_passed

MATMUL = "large.MatMul[float32]"


def backend(name, **options):
    return local(name, "large_backends", label="acme", **options)


def quick(name, *only, effort="smoke", reduce=False, **options):
    return examine(backend(name, isolate="false", **options), *only, effort=effort, reduce=reduce)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda each: f"{each.rule}-{each.name}")
def test_each_recipe_is_valid_onnx_in_every_turn_and_at_the_least_sizes(recipe):
    for turn, (type_, first) in zip(range(9), list(recipe.opsets.items()) * 9, strict=False):
        sizes = recipe.small if turn % 3 else dict.fromkeys(recipe.small, 1)
        case = Variant(recipe, type_, (first, newest_opset())[turn % 2], turn, turn, turn > 4).at(sizes)
        onnx.checker.check_model(case.model, full_check=True)


def test_the_result_of_a_transformer_layer_has_tight_bounds_of_its_own():
    (recipe,) = (each for each in RECIPES if each.name == "transformer")
    for type_ in recipe.opsets:
        case = Variant(recipe, type_, 21, 1, 1, True).at({"heads": 6, "T": 9, "runs": 1})
        shown = sum(
            (Evidence.of(bounds) for _, bounds in bounds_of(case).of_output(GENERATOR_NUMERICS, "y")), Evidence()
        )
        assert shown.decided > 0.9 * shown.elements


@pytest.mark.thorough
@pytest.mark.parametrize("part", range(2))
def test_the_reference_passes_it_all(part):
    assert (
        not_passed(
            examine(
                "reference:isolate=false",
                *(f"large.{name}" for name in sorted({each.rule or each.name for each in RECIPES})[part::2]),
                seed=part,
            )
        )
        == {}
    )


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["Awkward", "Lavish"])
def test_any_legal_rounding_passes(name):
    rules = "large.Gemm[bf", "large.ReduceSum[float16", "large.ReduceMean[float", "large.Softmax[float16"
    results = examine(local(name, "legal_backends", isolate="false"), *rules)
    assert [each.id for each in results.values() if each.verdict not in ("pass", "undecided")] == []


@pytest.mark.thorough
def test_operands_that_are_shortened_only_when_large_are_caught_but_for_those_that_the_manual_lists():
    only = [f"large.{each.name}[float32]" for each in RECIPES if not each.rule and "float32" in map(str, each.opsets)]
    results = quick("CoarseWhenLarge", *only, "large.accuracy[MatMul-float32]", "large.accuracy[Gemm-float32]")
    assert {re.split(r"[.\[]", name)[1] for name, each in results.items() if each.verdict != "fail"} == {
        *("MatMul", "Gemm", "Conv"),  # which `large.accuracy` stands in for
        *("ConvTranspose", "Einsum", "AveragePool", "GlobalAveragePool", "LpPool", "ReduceMean", "ReduceLogSum"),
        *("ReduceProd", "CumProd", "RotaryEmbedding", "DynamicQuantizeLinear", "GroupNormalization"),
        *("NonZero", "OneHot", "Tile"),
    }


@pytest.mark.thorough
def test_one_lost_term_is_reduced_to_its_edge_and_drawn():
    done = command("run", "--backend", backend("LastTerm"), "--only", MATMUL)
    assert "It is right at K = 512, wrong at 513 (with B = 1, M = 1, N = 1)." in done.out
    (folder,) = Path("graphcert-results/findings").iterdir()
    record = json.loads((folder / "finding.json").read_text())
    assert record["signatures"][0].endswith("MatMul [float, large]")
    assert record["details"]["map"]["shape"] == [513, 513]
    assert [in_process("check", folder, "--backend", backend(name)).status for name in ("LastTerm", "Plain")] == [1, 0]
    assert in_process("report", "graphcert-results").status == 0
    page = Path("graphcert-results/report.html").read_text()
    assert ("Axis 0 down, axis 1 across" in page, "right at K = 512" in page) == (True, True)


@pytest.mark.thorough
def test_a_threshold_between_powers_of_two_is_found():
    message = quick("LongAxis", MATMUL, effort="ci", reduce=True)[MATMUL].message
    assert sorted(re.findall(r"wrong at (\d+)", message)) == ["384", "8"]


def test_the_first_wrong_run_is_named():
    (result,) = quick("ThirteenthRun", "large.many-runs", reduce=True).values()
    assert "right at runs = 12, wrong at 13" in result.message


def test_a_rare_value_is_not_taken_for_a_size():
    (result,) = quick("OneValue", "large.Tanh[float32]", effort="ci", reduce=True).values()
    assert (result.verdict, "right at" in result.message, "large]" in result.signatures[0]) == ("fail", False, False)


def test_only_large_cases_get_threads_and_only_where_the_user_chose_none():
    only = "op.Add[float32]", "large.Add[float32]", "stability.overflow"
    results = examine(backend("Threaded"), *only, reduce=True)
    assert [each.id for each in results.values() if each.verdict != "pass"] == ["large.Add[float32]"]
    assert "It was run with threads=4, and is right with threads=1." in results["large.Add[float32]"].message
    (alone,) = quick("Threaded", "large.Add[float32]", threads=1).values()
    assert (alone.verdict, alone.largest["threads"]) == ("pass", 1)
    assert "threads" not in quick("TakesAnyOption", MATMUL)[MATMUL].largest


@pytest.mark.parametrize(
    "fault",
    [
        "last-panel-lost",
        "halo-not-loaded",
        "offsets-in-sixteen-bits",
        "scatter-add-races",
        "stale-buffer-returned",
        "tiled-products-keep-eleven-bits",
    ],
)
@pytest.mark.thorough
def test_planted_faults_of_size_show_only_here(fault):
    near = [f"op.{name}[float32]" for name in ("MatMul", "Conv", "Gather", "Transpose", "ScatterND")]
    results = examine(f"simulator:fault={fault},threads=4,isolate=false", *near, "stability.long", effort="ci")
    assert (not_passed(results), in_process("faults", fault).status) == ({}, 0)


@pytest.mark.thorough
def test_a_hunt_finds_it_too_and_its_finding_replays():
    done = command("hunt", "--backend", backend("Threaded"), "--seconds", 8, "-n", 1)
    found = [each for name, each in done.verdicts().items() if name.startswith("hunt.large[")]
    assert found
    assert (
        in_process("check", Path("graphcert-results", found[0]["findings"][0]), "--backend", backend("Threaded")).status
        == 1
    )


def claimed(spec, *more):
    """The part of core@2 that is about products. The rest is not run, and so only what is unmet besides is told."""
    done = command("run", "--backend", spec, "--claim", "core", "--only", MATMUL, "--only", "op.MatMul", *more)
    (run,) = json.loads(Path("graphcert-results/certificate.json").read_text())["runs"]
    return done, run, {name: why for name, why in run["claims"][0]["unmet"].items() if why != "not run"}


@pytest.mark.thorough
def test_a_refused_case_needs_a_waiver_that_names_its_reason():
    done, _, unmet = claimed(backend("RefusesLarge"), "--write-waivers", "drafts.toml")
    assert (done.status, done.verdicts()[MATMUL]["verdict"], unmet) == (1, "pass", {MATMUL: "1 refused"})
    assert 'signature = "unsupported: an axis of does not fit the DMA engine"' in Path("drafts.toml").read_text()
    _, run, unmet = claimed(backend("RefusesLarge"), "--waivers", "drafts.toml")
    assert (unmet, run["claims"][0]["waived"], len(run["waivers"])) == ({}, [MATMUL], 1)
    Path("any.toml").write_text('[[waiver]]\nrequirement="*"\nsignature="unsupported: *"\nversions="*"\nreason="Any."')
    assert "matches anything" in claimed(backend("RefusesLarge"), "--waivers", "any.toml")[1]["claims"][0]["objection"]


@pytest.mark.thorough
def test_a_declared_limit_is_tried_to_its_edge_and_certified():
    _, run, unmet = claimed(backend("RefusesLarge", size_limits="axis:8192"))
    assert (unmet, run["refused_cases"], run["size_limits"]) == ({}, 0, {"axis": 8192})
    assert run["claims"][0]["largest"]["axis"] == run["largest"][MATMUL]["axis"] == 8192
    Path("graphcert-results").rename("before")
    assert claimed(backend("RefusesLarge", size_limits="axis:9000"))[2] == {MATMUL: "1 refused"}
    claimed(backend("RefusesLarge", size_limits="axis:512"))
    done = in_process("diff", "before", "graphcert-results")
    assert (done.status, "size_limits axis" in done.out) == (1, True)


@pytest.mark.parametrize(
    ("text", "cause"), [("rows:4", "unknown measure 'rows'"), ("axis:0", "from 1 up"), ("axis", "from 1 up")]
)
def test_a_bad_limit_is_named(text, cause):
    done = in_process("run", "--backend", f"reference:size_limits={text}")
    assert (done.status, cause in done.err) == (2, True)


@pytest.mark.thorough
def test_the_simulator_holds_the_newest_versions():
    done = command("run", "--claim", "core", "--claim", "float16", "--claim", "int8")
    assert (done.status, len(re.findall(r"@3 on simulator: holds: .*tried up to", done.out))) == (0, 3)
    assert in_process("verify", "graphcert-results").status == 0
