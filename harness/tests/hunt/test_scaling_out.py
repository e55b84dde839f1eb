"""A hunt in shards, and on another host."""

import json
import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphcert.hunt import hunter, sweep
from graphcert.hunt.options import read_progress
from graphcert.hunt.shards import _added
from graphcert.interface.cases import GraphCase
from graphcert.results.records import Result, Verdict
from harnessing import Finished, flawed, in_process, launched, local, model, saved_model

PIPELINE = local("Pipeline", "rewriting_backends", isolate="false", label="npu")


def results(folder):
    return {each["id"]: each for each in Finished.results(folder)["runs"][0]["results"]}


def hunted(monkeypatch, shard, *bodies):
    """Hunt a shard that meets just these graphs, into a folder named by its number."""

    def work(self, until):
        for type_, body in bodies:
            x = np.array([[1, -2], [3, 5]], "float32" if type_ == "float" else type_)
            self.attempt(GraphCase(model(f"({type_}[2,2] x) => ({type_}[2,2] y) {{ {body} }}"), {"x": x}))
        self._deadline = 0

    monkeypatch.setattr(hunter.Hunter, "_work", work)
    return in_process("hunt", "--backend", PIPELINE, "--seconds", 100, "--shard", shard, "--out", shard[0])


def test_shards_try_other_cases_wherever_each_goes_on_from(monkeypatch, counted_time):
    turns = []
    monkeypatch.setattr(sweep, "_generators", lambda *scope: [("graph", [sweep.free_graphs(2, 2)])])
    monkeypatch.setattr(hunter.Hunter, "explore", lambda self, generator, draw: not turns.append(generator.turn))

    def tried(shard, out, *options):
        turns.clear()
        in_process("hunt", "--backend", PIPELINE, "--seconds", 0.025, "--shard", shard, "--out", out, *options)
        return turns.copy()

    assert (tried("1/3", "a"), tried("3/3", "b")) == ([0, 3, 6], [2, 5, 8])
    assert (tried("1/3", "c", "--since", "a"), tried("2/3", "d", "--since", "b")) == ([9, 12, 15], [10, 13, 16])
    in_process("merge", "c", "d", "--out", "both")
    assert read_progress(Path("both"))["npu"].turns == 17


def test_merged_shards_have_one_result_for_each_cause_and_name_a_missing_shard(monkeypatch):
    right, floats, integers = ("float", "y = Neg(x)"), ("float", "y = Abs(x)"), ("int32", "y = Abs(x)")
    transposes = "t = Transpose(x)  y = Transpose<perm=[0, 1]>(t)"
    hunted(monkeypatch, "1/2", right, floats, floats, integers, ("float", transposes))
    hunted(monkeypatch, "2/2", right, integers, floats, ("int32", transposes), ("float", "y = Relu(x)"))
    assert results("1")["hunt.finding[Abs]"]["group"] != results("2")["hunt.finding[Abs]"]["group"]
    assert in_process("merge", 1, 2, "--out", "all").status == 1
    whole = results("all")
    causes = {name: (each["cases"], len(each["findings"])) for name, each in whole.items() if each["findings"]}
    assert causes == {"hunt.finding[Abs]": (3, 1), "hunt.finding[Abs,2]": (2, 1), "hunt.finding[Transpose]": (2, 2)}
    assert whole["hunt.finding[Abs]"]["message"].count("Cases with this cause") == 1
    assert whole["hunt.other-graphs"]["cases"] == sum(results(each)["hunt.other-graphs"]["cases"] for each in "12")
    assert len(list(Path("all/findings").iterdir())) == 4
    assert len(json.loads(Path("all/hunt.json").read_text())["backends"]["npu"]["found"]) == 4
    half = in_process("merge", 2, "--out", "half")
    assert ("these shards are missing: 1/2" in half.out, Finished.results("half")["complete"]) == (True, False)
    assert [in_process("verify", each).status for each in ("all", "half", 1)] == [0, 3, 3]
    hunted(monkeypatch, "3/3", right)
    assert in_process("merge", 3, "--out", "third").status == 3
    for other, complaint in (("all", "only shards can be merged"), (3, "the number of shards")):
        done = in_process("merge", 1, other, "--out", "none")
        assert (done.status, complaint in done.err) == (2, True)


@pytest.mark.parametrize("verdict", [Verdict.UNDECIDED, Verdict.UNSUPPORTED])
def test_one_shards_pass_does_not_decide_another(verdict):
    passed = Result(id="hunt.other-graphs", verdict=Verdict.PASS, route="direct", cases=9, decided=1.0)
    assert _added([passed, replace(passed, verdict=verdict, cases=0)]).verdict is Verdict.UNDECIDED


def test_a_host_needs_no_file_from_here_and_its_loss_keeps_its_findings(lab):
    saved_model("(float[4] x) => (float[4] y) { t = Tanh(x)  y = Relu(t) }")  # the host works in another folder
    host = "lab:" + ",".join(f"{key}={value}" for key, value in lab.options.items())
    spec = flawed(op="Relu", gain=2, isolate="true")
    with launched(
        "hunt", "--backend", spec, "--host", host, "--from", "model.onnx", "--only", "from", "--seconds", 200
    ) as hunt:
        try:
            assert hunt.stdout.readline().startswith("found hunt.finding[Relu]")
            os.kill(int(subprocess.check_output(["pgrep", "-P", str(hunt.pid)])), signal.SIGKILL)  # its ssh
            output = hunt.communicate(timeout=60)[0]
        finally:
            hunt.kill()
    assert (hunt.returncode, "a job on lab was lost" in output, "The run is incomplete" in output) == (1, True, True)
    assert results("graphcert-results")["hunt.finding[Relu]"]["holds_users_model"]
    assert in_process("verify", "graphcert-results").status == 3


@pytest.mark.thorough
def test_jobs_here_and_on_a_host_make_one_complete_hunt(lab):
    host = "lab:" + ",".join(f"{key}={value}" for key, value in lab.options.items())
    options = "--backend", flawed(op="Relu", gain=2, isolate="true"), "--seconds", 1, "--host", host
    done = in_process("hunt", *options, "-n", 1, "--only", "Relu[float32]", "--only", "Neg[float32]")
    assert (done.status, done.err, done.out.count("found "), done.results()["complete"]) == (1, "", 1, True)
    for mistake, complaint in (
        (("--only", "Rellu"), "'Rellu' names no"),
        (("--host", f"{host},wrokers=2"), "'workers'"),
        (("--backend", "reference:isolate=false"), "is for a debugger"),
    ):
        done = in_process("hunt", *options, *mistake)
        assert (done.status, done.err.count("\n"), complaint in done.err) == (2, 1, True)
