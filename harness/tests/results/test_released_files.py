"""What an earlier release stored still opens, whole. A folder in `released/` has the name of its commit."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from folder_runner import run_folder
from graphcert import BackoffScaling, Hyperparameter, Optimizer, Program
from graphcert.hunt.options import read_progress
from graphcert.offline.manifest import altered_files, read_manifest
from graphcert.testing import Checkpoint, Run, TrainingCase, check
from harnessing import command, explain_waivers, in_process, started

UNSIGNED = "simulator:fault=bytes-unsigned,label=acme"


RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(RELEASED / "43d2ac2", tmp_path, dirs_exist_ok=True)
    shutil.copytree(RELEASED / "f4d6e23", tmp_path / "second")


def test_a_certificate_verifies():
    done = in_process("verify", "certified")
    assert (done.status, "int8@1 on acme: holds" in done.out) == (0, True)


@pytest.mark.parametrize(("folder", "shown"), [("certified", "is 255.0, but must be -1.0"), ("failed", "The loss")])
def test_results_and_findings_are_reported(folder, shown):
    assert in_process("report", folder).status == 0
    page = Path(folder, "report.html").read_text()
    assert (shown in page, "cannot be read" in page) == (True, False)


@pytest.mark.parametrize(("folder", "fault"), [("certified", "bytes-unsigned"), ("failed", "eps-inside-root")])
def test_findings_replay(folder, fault):
    finding = min(Path(folder, "findings").iterdir())
    specs = f"simulator:fault={fault},isolate=false", "simulator:isolate=false"
    assert [in_process("check", finding, "--backend", spec).status for spec in specs] == [1, 0]


@pytest.mark.parametrize("release", [".", "second"])
def test_waivers_keep_matching(release):
    explain_waivers(waivers := Path(release, "waivers.toml"))
    done = command("run", "--backend", UNSIGNED, "--claim", "int8@1", "--waivers", waivers)
    assert (done.status, "have no limit" in done.out) == (0, True)
    assert in_process("diff", Path(release, "certified"), "graphcert-results").status == 0


def test_a_signed_certificate_of_format_2_verifies_by_its_own_rules():
    signers = ("--signers", "second/signers.txt") if shutil.which("ssh-keygen") else ()
    done = in_process("verify", "second/certified", *signers)
    assert (done.status, "whose reason is a placeholder" in done.out) == (0, True)
    assert in_process("report", "second/certified").status == 0


def test_a_hunt_of_format_1_is_continued():
    (state,) = read_progress(Path("second/hunt")).values()
    assert [entry.graph() is not None for seeds in state.seeds.values() for entry in seeds][:1] == [True]
    only = "--only", "transposed-product", "--no-steer", "--seconds", 1.5, "-n", 1
    done = in_process("hunt", "--backend", "onnxruntime", *only, "--since", "second/hunt")
    used = [waiver["source"] for each in done.verdicts().values() for waiver in each["waivers"]]
    assert (state.signatures, done.status != 2, set(used) <= {"--since"}) == (
        ["wrong-value (gross): Transpose, MatMul [float]"],
        True,
        True,
    )


def test_an_export_of_format_1_is_whole():
    manifest = read_manifest(Path("second/export"))
    assert (len(manifest.entries), list(altered_files(Path("second/export"), manifest))) == (4, [])


@pytest.mark.parametrize("backend", ["reference", "simulator", "onnxruntime"])
def test_a_session_goes_on_from_a_checkpoint(backend):
    optimizer = Optimizer("adam", loss_scale=Hyperparameter(8, True))
    options = {"loss": "loss", "weights": ["w"], "optimizer": optimizer, "scaling": BackoffScaling(interval=2)}
    program = Program(onnx.load("checkpoint.onnx"), **options)
    counters = {name: array.item() for name, array in program.state().items() if not array.ndim}
    assert counters == {"optimizer/step": 3, "loss_scale/factor": 2, "loss_scale/counter": 1}
    with started(f"{backend}:isolate=false") as target:
        assert check(
            target, TrainingCase(program, [Run({"x": np.ones((1, 1, 1, 2), np.float32)}), Checkpoint()])
        ).decided


@pytest.mark.parametrize(("is_right", "status", "verdict"), [(True, 0, "pass"), (False, 1, "fail")])
def test_an_export_of_format_1_is_judged_from_its_stored_cases(is_right, status, verdict):
    for case in sorted(Path("second/export/cases").iterdir()):
        (case / "test_data_set_0").mkdir(exist_ok=True)  # git keeps no empty folder
        run_folder(case, "none")
    if not is_right:
        output = onnx.load_tensor(path := case / "test_data_set_0/output_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(output) + 1, output.name), path)
    done = in_process("judge", "second/export")
    assert (done.status, [each["verdict"] for each in done.verdicts().values()]) == (status, [verdict])
    assert "cannot confirm a claim" in " ".join(done.err.split())
