"""What an earlier release stored still opens, whole. A folder in `released/` has the name of its commit."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert import BackoffScaling, Hyperparameter, Optimizer, Program
from graphcert.testing import Checkpoint, Run, TrainingCase, check
from harnessing import command, in_process, started

UNSIGNED = "simulator:fault=bytes-unsigned,label=acme"


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(Path(__file__).with_name("released") / "43d2ac2", tmp_path, dirs_exist_ok=True)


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


def test_waivers_keep_matching_and_the_same_cases_are_drawn():
    done = command("run", "--backend", UNSIGNED, "--claim", "int8@1", "--waivers", "waivers.toml")
    assert (done.status, done.results()["digest"]) == (0, done.results("certified")["digest"])
    assert in_process("diff", "certified", "graphcert-results").status == 0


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
