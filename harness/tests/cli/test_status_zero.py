"""Status 0 means that everything that was asked for has been checked."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from folder_runner import run_folder
from graphcert.findings.reduction import Budget
from graphcert.interface.cases import GraphCase
from graphcert.models.testdata import layout_files
from harnessing import HERE, checked, command, flawed, in_process, local, model, saved_model, started

pytestmark = pytest.mark.usefixtures("counted_time")

RELU, ABS = (f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}" for op in ("Relu", "Abs"))
NEG = "op.Neg[float32]"
UNRULED = "(float[30,2] x) => (float[30,2] y) { y = ai.onnx.ml.Scaler<offset = [1.5], scale = [3.0]>(x) }"


def with_data(text, *inputs, folder="steps"):
    for number, x in enumerate(inputs):
        for name, content in layout_files(GraphCase(model(text), {"x": np.float32(x)}), {}, number).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
    return folder


@pytest.mark.parametrize("options", [(), ("--accept-undecided",)])
def test_a_model_that_is_refused_is_not_made_up_for_by_another(options):
    saved_model(ABS, "zoo/a/model.onnx"), saved_model(RELU, "zoo/b/model.onnx")
    done, results = checked("zoo", flawed(refuses="Relu"), *options)
    assert (done.status, "no Relu" in results["check.skipped[b]"]["message"]) == (3, True)


@pytest.mark.parametrize(
    "place", ["b/onnx/model.onnx", "b/model.json", "stray.onnx", "a/second.onnx", "a/b/c/net.onnx", ".cache/b.onnx"]
)
def test_a_wrong_model_is_found_wherever_it_lies(place):
    saved_model(ABS, "zoo/a/model.onnx"), saved_model(ABS, "zoo/top.onnx"), saved_model(RELU, f"zoo/{place}")
    Path("zoo/a/config.json").write_text('{"hidden_size": 4}')
    assert [checked("zoo", flawed(op=op, bug="offset"))[0].status for op in ("Relu", "Sin")] == [1, 0]


@pytest.mark.parametrize("link", ["zoo/b", "zoo/c/model.onnx"])
def test_a_link_that_leads_nowhere_is_named(link):
    saved_model(ABS, "zoo/a/model.onnx")
    Path("zoo/c").mkdir()
    Path(link).symlink_to("gone")
    Path("zoo/a/round").symlink_to("..")
    done, results = checked("zoo", flawed())
    assert (done.status, f"check.skipped[{link.removeprefix('zoo/')}]" in results) == (3, True)


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.0001, 0), (1.02, 3), (1.2, 3), (1.5, 1)])
def test_only_close_agreement_decides_an_output(factor, status):
    spec = local("Rescaled", "flawed_backends", gain=factor, isolate="false")
    done, results = checked(
        saved_model(UNRULED, domain="ai.onnx.ml"), spec, "--against", "onnx-reference:isolate=false"
    )
    assert (done.status, results["check.against"]["verdict"]) == (
        status,
        {0: "pass", 3: "undecided", 1: "fail"}[status],
    )
    if status == 1:
        replay = next(line for line in done.out.splitlines() if "graphcert check" in line).split()[1:]
        assert in_process(*replay).status == 1


def test_a_backend_under_another_label_is_no_second_opinion():
    spec = local("Rescaled", "flawed_backends", gain=2, isolate="false")
    assert checked(saved_model(UNRULED, domain="ai.onnx.ml"), spec, "--against", f"{spec},label=golden")[0].status == 3


@pytest.mark.parametrize("depth", [1, 120])
def test_one_compiled_model_runs_the_data_sets_in_order(depth):
    nodes = "  ".join(["t0 = Exp(x)", *(f"t{n + 1} = Neg(t{n})" for n in range(depth))])
    folder = with_data(f"(float[2] x) => (float[2] t{depth}) {{ {nodes} }}", [1, 2], [3, 4], [0, 1])
    stale = flawed(op="Exp", gain=1.4, after=2)
    done, results = checked(folder, stale)
    (failed,) = (each for each in results.values() if each["verdict"] == "fail")
    replays = [checked(Path("out", failed["findings"][0]), each, out="again")[0].status for each in (stale, flawed())]
    assert (done.status, replays) == (1, [1, 0])


def runner(mistake):
    return f"command:run={sys.executable} {HERE / 'folder_runner.py'} {mistake},self_check=false"


def test_the_spec_of_a_command_overrides_its_profile():
    Path("chip.toml").write_text("opset = 20\nflushes_subnormals = true\nfinite_only = true")
    with started(runner("throws") + ",profile=chip.toml,opset=17,flushes_subnormals=no") as backend:
        numerics = backend.numerics
        assert (backend.description.opset, numerics.flushes_subnormals, numerics.finite_only) == (17, False, True)


def test_a_command_gets_large_data_sets_in_one_folder_too_and_so_does_its_script(monkeypatch):
    folder = with_data("(float[200000] x) => (float[200000] y) { y = Neg(x) }", *np.ones((2, 200_000)))
    monkeypatch.setattr("graphcert.cli.check._BUDGET", Budget())
    done, results = checked(folder, runner("wrong-later"))
    assert done.status == 1
    script = Path("out", results["check.given"]["findings"][0], "reproduce.py")
    ended = [
        subprocess.run([sys.executable, script], env=os.environ | given, capture_output=True, text=True)
        for given in ({}, *({"GRAPHCERT_RUN": runner(each)[12:].partition(",")[0]} for each in ("wrong-later", "none")))
    ]
    assert ([each.returncode for each in ended], "Set GRAPHCERT_RUN" in ended[0].stderr) == ([2, 1, 0], True)


def test_a_backend_is_not_blamed_for_rejecting_inputs_that_we_made_up():
    path, spec = saved_model(UNRULED, domain="ai.onnx.ml"), local("Picky", "flawed_backends", isolate="false")
    done, results = checked(path, spec)
    assert (done.status, "The inputs were generated" in results["check.skipped"]["message"]) == (3, True)
    np.save("x.npy", np.ones((30, 2), np.float32))
    assert [checked(path, spec, "--inputs", "x.npy")[0].status, checked(saved_model(RELU), spec)[0].status] == [1, 1]


def test_a_prefix_or_a_hunts_word_of_which_nothing_ran_is_named():
    done = command("run", "--backend", flawed(refuses="Relu"), "--only", "op.Relu", "--only", NEG)
    assert (done.status, "Nothing of --only op.Relu was checked" in done.out) == (3, True)
    only = "--only", "Relu[float32]", "--only", "Neg[float32]", "--only", "Abs[float32]"
    done = in_process("hunt", "--backend", flawed(refuses="Relu"), *only, "--seconds", 0.3, "-n", 1)
    assert (done.status, "no case of Relu[float32] was" in done.verdicts()["hunt.skipped"]["message"]) == (3, True)


def test_a_hunt_tells_apart_two_models_whose_files_have_one_name():
    models = "--from", saved_model(ABS, "a/model.onnx"), "--from", saved_model(RELU, "b/model.onnx")
    done = in_process("hunt", "--backend", flawed(refuses="Relu"), *models, "--only", "from", "--seconds", 0.3, "-n", 1)
    message = done.verdicts()["hunt.skipped"]["message"]
    assert (done.status, "no case of pieces of model.onnx (model 2)," in message) == (3, True)


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shard") / "first"
    assert part(flawed(key="one"), 1, folder).status == 0
    return folder


def part(spec, number, out, *options):
    only = "--only", NEG, "--only", "op.Abs[float32]"
    return command("run", "--backend", spec, *only, "--shard", f"{number}/2", "--out", out, *options)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"key": "two"}, "a private option"),
        ({"key": "one", "op": "Sin"}, "the option op"),
        ({"key": "one", "timeout": 9}, "timeout"),
    ],
)
def test_runs_of_two_configurations_are_neither_merged_nor_resumed(shard, other, named):
    part(flawed(**other), 2, "second")
    merged = in_process("merge", shard, "second", "--out", "all")
    resumed = in_process(
        "run",
        "--backend",
        flawed(**other),
        "--only",
        NEG,
        "--only",
        "op.Abs[float32]",
        "--shard",
        "1/2",
        "--out",
        shutil.copytree(shard, "copy"),
        "--resume",
    )
    assert [(each.status, named in each.err) for each in (merged, resumed)] == [(2, True)] * 2


def test_an_adapter_counts_by_its_file_and_not_by_its_folder(shard):
    for folder, addition in (("same", ""), ("edited", "\nBUGS = {}\n")):
        Path(folder).mkdir()
        Path(folder, "flawed_backends.py").write_text((HERE / "flawed_backends.py").read_text() + addition)
        part(flawed(key="one").replace(str(HERE), str(Path(folder).resolve())), 2, f"{folder}-part")
    assert [in_process("merge", shard, f"{each}-part", "--out", "all").status for each in ("same", "edited")] == [0, 2]


def test_resuming_a_finished_run_says_so_and_touches_nothing(shard):
    (Path(shutil.copytree(shard, "copy")) / "certificate.json.sig").write_text("signed")
    before = {path: path.read_bytes() for path in Path("copy").iterdir()}
    done = part(flawed(key="one"), 1, "copy", "--resume")
    assert (done.status, "nothing was run" in done.err) == (0, True)
    assert {path: path.read_bytes() for path in Path("copy").iterdir()} == before


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "trip"
    assert (
        in_process("export", "--backend", "chip", "--only", NEG, "--only", "op.Abs[float32]", "--out", folder).status
        == 0
    )
    return folder


def trip(mistake, with_status=True):
    for case in Path("trip").glob("cases/*"):
        status = run_folder(case, mistake)
        if with_status:
            (case / "status").write_text(str(status))


def age(seconds):
    for path in (Path("trip"), *Path("trip").rglob("*")):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


@pytest.mark.parametrize(
    ("had_status", "was_judged", "seconds"), [(True, False, 2), (False, True, 2), (False, False, 100)]
)
def test_the_outputs_of_an_earlier_trip_do_not_pass(exported, had_status, was_judged, seconds):
    shutil.copytree(exported, "trip")
    trip("none", had_status)
    assert not was_judged or [in_process("judge", "trip").status for _ in range(2)] == [0, 0]
    age(seconds)
    trip("idles")
    for _ in range(2):
        done = in_process("judge", "trip")
        assert (done.status, "outputs from an earlier run" in done.err, NEG in done.verdicts()) == (3, True, False)
    trip("none")
    assert in_process("judge", "trip").status == 0


def test_a_status_of_zero_without_outputs_is_a_failure(exported):
    shutil.copytree(exported, "trip")
    trip("idles")
    done = in_process("judge", "trip")
    assert (done.status, "did not write" in done.verdicts()[NEG]["message"]) == (1, True)


@pytest.mark.parametrize("drops_cases", [False, True])
def test_a_failing_requirement_cannot_be_taken_out_of_the_manifest(exported, drops_cases):
    shutil.copytree(exported, "trip")
    trip("wrong")
    manifest = json.loads(Path("trip/manifest.json").read_text())
    manifest["only"].remove(NEG)
    manifest["cases"].pop(NEG if drops_cases else "", None)
    Path("trip/manifest.json").write_text(json.dumps(manifest))
    assert in_process("judge", "trip").status == 2


def test_waivers_that_judge_drafts_cover_the_same_outputs(exported):
    shutil.copytree(exported, "trip")
    trip("wrong")
    assert [in_process("judge", "trip", each, "w.toml").status for each in ("--write-waivers", "--waivers")] == [1, 0]


def test_a_data_set_with_a_name_is_run_too():
    with_data(RELU, [-1, -2, -3, -4], [1, 2, 3, 4])
    Path("steps/test_data_set_1").rename("steps/test_data_set_positive")
    assert checked("steps", flawed(op="Relu", gain=2))[0].status == 1


def test_a_tolerance_that_takes_anything_is_refused():
    assert [checked(saved_model(RELU), flawed(), "--rtol", each)[0].status for each in ("nan", "inf")] == [2, 2]


@pytest.mark.parametrize("options", [("--only", "Relu", "--only", "Abs"), ("--only", "from", "--from", "model.onnx")])
def test_a_hunt_names_the_operator_that_only_its_edits_got_past(options):
    saved_model(RELU)
    spec = local("Refusing", "flawed_backends", isolate="false", refuses="Relu")
    done = in_process("hunt", "--backend", spec, *options, "--seconds", 1, "-n", 1, "--out", "out")
    assert (done.status, "Relu was judged" in done.verdicts("out")["hunt.skipped"]["message"]) == (3, True)


def test_a_distance_is_not_replayed_without_the_other_backend():
    spec, against = flawed(op="Exp", gain=1.0000002), ("--against", flawed(label="golden"), "--max-ulp", 0)
    assert command("run", "--backend", spec, "--only", "op.Exp[float32]", *against).status == 1
    finding = next(Path("graphcert-results/findings").iterdir())
    assert [checked(finding, spec, *each)[0].status for each in ((), against[:2], against)] == [3, 3, 1]


def test_a_wrong_shape_on_the_other_side_is_not_held_against_the_backend():
    other = local("Misshapen", "flawed_backends", isolate="false", self_check="false", form="padded")
    done = command("run", "--backend", flawed(), "--only", NEG, "--against", other, "--max-ulp", 0)
    assert (done.status, "cannot be compared with" in done.out) == (3, True)


def test_what_pytest_deselects_leaves_the_folder_incomplete(pytester):
    options = "--pyargs", "graphcert_conformance", "--graphcert-backend", flawed(), "--graphcert-only", "op.Neg[float"
    assert pytester.runpytest_subprocess(*options, "-k", "not float32").ret == 3
    (run,) = json.loads((pytester.path / "graphcert-results/results.json").read_text())["runs"]
    assert set(run["planned"]) - {each["id"] for each in run["results"]} == {NEG}
