"""Cases that are carried to a device and back, and signatures on the certificate."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from folder_runner import run_folder
from graphcert.interface.errors import Unsupported
from graphcert.interface.hooks import InputFormat
from graphcert.offline.manifest import digests_of
from graphcert.testing import GraphCase
from harnessing import examine, in_process

NEG, ABS, TRAINING = "op.Neg[float32]", "op.Abs[float32]", "loss-scaling.whole-step[fixed]"
needs_ssh = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "trip"
    only = [word for name in (NEG, ABS, TRAINING) for word in ("--only", name)]
    assert in_process("export", "--backend", "chip:version=2.1", *only, "--out", folder).status == 0
    return folder


def returned(exported, mistake="none"):
    """The folders of Neg's cases, in a copy that has been run."""
    cases = sorted(shutil.copytree(exported, Path("trip")).glob("cases/*"))
    for case in cases:
        if status := run_folder(case, mistake):
            (case / "status").write_text(f"\ufeff{status}\r\n")
    return [case for case in cases if "Neg" in case.name]


def verdicts(done):
    return {name: each["verdict"] for name, each in done.verdicts().items()}


def test_an_export_gives_no_answer_away(exported):
    assert {path.stem.partition("_")[0] for path in exported.glob("cases/**/*.*[bx]")} == {"model", "input"}


def test_right_outputs_earn_the_results_of_a_linked_run(exported):
    returned(exported)
    done = in_process("judge", "trip")
    assert (done.status, verdicts(done)) == (3, {NEG: "pass", ABS: "pass", TRAINING: "unsupported"})
    assert f"Nothing of --only {TRAINING} was checked" in done.out
    assert done.verdicts()[NEG]["cases"] == examine("reference:isolate=false", NEG)[NEG].cases
    assert (done.results()["runs"][0]["version"], in_process("verify", "graphcert-results").status) == ("2.1", 0)


@pytest.mark.parametrize(
    ("mistake", "verdict", "cause"),
    [
        ("wrong-later", "fail", "wrong-value"),
        ("garbles", "fail", "wrong-type"),
        ("throws", "fail", "refused"),
        ("refuses", "unsupported", None),
    ],
)
def test_what_went_wrong_on_the_device_gets_its_verdict(exported, mistake, verdict, cause):
    returned(exported, mistake)
    results = in_process("judge", "trip").verdicts()
    assert (results[NEG]["verdict"], results[NEG]["cause"], results[ABS]["verdict"]) == (verdict, cause, "pass")


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda case: next(case.rglob("output_0.pb")).unlink()])
def test_a_missing_output_leaves_the_run_incomplete(exported, lose):
    lose(returned(exported)[-1])
    done = in_process("judge", "trip")
    assert (done.status, NEG in verdicts(done), "lack an output" in done.err) == (3, False, True)
    assert in_process("verify", "graphcert-results").status == 3


def zeroed_input(case, manifest):
    path = case / "test_data_set_0/input_0.pb"
    tensor = onnx.load_tensor(path)
    zeros = np.zeros_like(onnx.numpy_helper.to_array(tensor))
    onnx.save_tensor(onnx.numpy_helper.from_array(zeros, tensor.name), path)
    return {tensor.name: zeros}


def zeroed_input_with_its_digest(case, manifest):
    manifest["cases"][NEG][-1]["files"] |= digests_of(
        GraphCase(onnx.load(case / "model.onnx"), zeroed_input(case, manifest))
    )


def case_left_out(case, manifest):
    manifest["cases"][NEG].pop()


@pytest.mark.parametrize("alter", [zeroed_input, zeroed_input_with_its_digest, case_left_out])
def test_outputs_for_other_cases_are_rejected(exported, alter):
    case, path = returned(exported)[-1], Path("trip/manifest.json")
    alter(case, manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))
    done = in_process("judge", "trip")
    assert (done.status, "rejected" in done.err) == (2, True)


def as_from_another_release(**changes):
    path = Path("trip/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"generator": "another", **changes}))


def test_stored_cases_confirm_no_claim_and_merge_with_no_drawn_ones():
    assert (
        in_process(
            "export", "--backend", "chip", "--claim", "int8", "--only", "cast.int-to-int[", "--out", "trip"
        ).status
        == 0
    )
    for case in Path("trip").glob("cases/*"):
        run_folder(case, "none")
    assert in_process("judge", "trip", "--out", "drawn").status != 1
    as_from_another_release()
    done = in_process("judge", "trip")
    assert (done.status, done.results()["runs"][0]["claims"], "cannot confirm int8@" in done.err) == (3, [], True)
    assert set(verdicts(done).values()) == {"pass"}
    assert "origin of the cases" in in_process("merge", "drawn", "graphcert-results", "--out", "both").err


def test_stored_cases_must_come_back(exported):
    (returned(exported)[0] / "model.onnx").unlink()
    as_from_another_release()
    done = in_process("judge", "trip")
    assert (done.status, "model.onnx" in done.err) == (2, True)


def test_an_export_replaces_nothing(exported):
    done = in_process("export", "--backend", "chip", "--only", NEG, "--out", exported)
    assert (done.status, "not an empty folder" in done.err) == (2, True)


@pytest.mark.parametrize("option", ["pack=8", "pack=8,profile=chip.toml", "memory_limit=100", "isolate=false"])
def test_an_option_that_needs_a_link_is_refused(option):
    Path("chip.toml").write_text("pack = 4")
    done = in_process("export", "--backend", f"chip:{option}", "--only", NEG, "--out", "trip")
    assert (done.status, "no meaning for a device without a link" in done.err) == (2, True)


def test_the_spec_of_a_device_overrides_its_profile():
    Path("chip.toml").write_text("pack = 4\nopset = 20\nflushes_subnormals = true\nfinite_only = true")
    spec = "chip:profile=chip.toml,opset=17,flushes_subnormals=false"
    assert in_process("export", "--backend", spec, "--only", NEG, "--out", "trip").status == 0
    run = in_process("judge", "trip").results()["runs"][0]
    assert (run["pack"], run["opset"]) == (1, 17)
    assert (run["numerics"]["flushes_subnormals"], run["numerics"]["finite_only"]) == (False, True)


def test_an_exported_case_is_translated_once_and_a_refused_one_stays_refused(monkeypatch):
    texts = []

    def translate(model, inputs):
        if model.graph.node[0].op_type == "Abs":
            raise Unsupported("it has no word for Abs")
        texts.append(f"translation {len(texts)}")
        return texts[-1]

    Path("chip.toml").write_text("static_shapes = false")
    spec = "chip:input=text,profile=chip.toml"
    monkeypatch.setattr("graphcert.offline.sources._input_format", lambda name: InputFormat("model.txt", translate, {}))
    assert in_process("export", "--backend", spec, "--only", NEG, "--only", ABS, "--out", "trip").status == 0
    cases = sorted(Path("trip").glob("cases/*"))
    for case in cases:
        run_folder(case)
    done = in_process("judge", "trip")
    assert verdicts(done) == {NEG: "pass", ABS: "unsupported"}
    assert done.results()["runs"][0]["static_shapes"]
    assert "no word for Abs" in done.verdicts()[ABS]["message"]
    assert [(case / "model.txt").read_text() for case in cases] == texts


@pytest.fixture
def results(exported):
    returned(exported)
    in_process("judge", "trip", "--out", "release")
    for name in ("lab", "vendor"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
        Path(f"{name}.txt").write_text(f"\ufeff{name}@example.com {Path(f'{name}.pub').read_text()}", newline="\r\n")
    return Path("release")


@needs_ssh
def test_a_signature_counts_only_for_its_signer(results):
    def statuses():
        return [in_process("verify", results, "--signers", f"{name}.txt").status for name in ("lab", "vendor")]

    assert statuses() == [1, 1]
    assert "not show that the run happened" in in_process("sign", results, "--key", "vendor").out
    assert statuses() == [1, 0]
    in_process("sign", results, "--key", "lab")
    assert statuses() == [0, 0]
    assert "Signed by lab@example.com." in in_process("verify", results, "--signers", "lab.txt").out


@needs_ssh
def test_a_signature_does_not_carry_over_to_other_results(results):
    in_process("sign", results, "--key", "vendor")
    shutil.rmtree(next(Path("trip/cases").iterdir()))
    in_process("judge", "trip", "--out", "other")
    assert in_process("sign", "other", "--key", "vendor").status == 2  # it is incomplete
    shutil.copy(results / "certificate.json.sig", "other")
    assert in_process("verify", "other", "--signers", "vendor.txt").status == 1
    shutil.copy("other/results.json", results)
    assert in_process("verify", results, "--signers", "vendor.txt").status == 1


@needs_ssh
@pytest.mark.parametrize("arguments", [("sign", "--key", "lab.txt"), ("verify", "--signers", "lab.pub")])
def test_the_wrong_kind_of_file_is_one_line(results, arguments):
    done = in_process(*arguments, results)
    assert (done.status, done.err.count("\n")) == (2, 1)
