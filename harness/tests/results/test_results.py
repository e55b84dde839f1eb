"""The result folder, and the summary on the terminal."""

import io
import json
import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from rich.console import Console

from graphcert import SetupError
from graphcert.results.folder import ResultFolder, new_results
from graphcert.results.merging import backend_difference
from graphcert.results.records import BackendRecord, Outcome, Result, Verdict
from graphcert.results.status import exit_status
from graphcert.results.terminal import print_summary


def filled(*verdicts, name="npu", message="", complete=True):
    folder = ResultFolder(Path("out"), new_results(seed=0, effort="smoke"))
    backend = BackendRecord(
        backend=name,
        spec=name,
        kind="hardware",
        version="1",
        device="",
        opset=21,
        isolated=True,
        features=[],
        numerics={},
    )
    for index, verdict in enumerate(verdicts):
        files = {f"findings/f{index}/model.onnx": b"model"} if verdict == "fail" else {}
        folder.add(backend, Outcome(Result(id=f"a.b{index}", verdict=verdict, route="direct", message=message), files))
    folder.finish(complete)
    return folder


@pytest.mark.parametrize(
    ("verdicts", "complete", "status"),
    [
        ("pass unsupported undecided", True, 0),
        ("pass fail error", False, 1),
        ("pass", False, 3),
        ("pass error", True, 3),
        ("unsupported undecided", True, 3),
        ("", True, 3),
    ],
)
def test_exit_status(verdicts, complete, status):
    assert exit_status(filled(*verdicts.split(), complete=complete).results) == status


def test_an_earlier_run_is_moved_aside_and_other_files_are_left():
    filled("fail")
    Path("out/notes.txt").write_text("mine")
    filled("pass")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "certificate.json",
        "earlier",
        "notes.txt",
        "results.json",
    ]
    assert Path("out/earlier/1/findings/f0/model.onnx").read_bytes() == b"model"
    assert json.loads(Path("out/earlier/1/results.json").read_text())["runs"][0]["results"][0]["verdict"] == "fail"


def test_someone_elses_results_are_never_touched():
    Path("out").mkdir()
    Path("out/results.json").write_text("[1]")
    with pytest.raises(SetupError, match="not from a graphcert run"):
        filled("pass")
    assert Path("out/results.json").read_text() == "[1]"


def test_two_runs_cannot_share_a_folder():
    first = ResultFolder(Path("out"), new_results(seed=0, effort="smoke"))
    with pytest.raises(SetupError, match="another run is writing"):
        filled("pass")
    first.finish(True)


def test_markup_and_control_characters_stay_text():
    folder, text = filled("fail", name="[red]npu\x07", message="\x1b[2J[/bold]"), io.StringIO()
    print_summary(Console(file=text, width=100), folder.results, folder.path)
    assert "[red]npu\\x07" in text.getvalue()
    assert "\\x1b[2J[/bold]" in text.getvalue()
    assert not {"\x1b", "\x07"} & set(text.getvalue())


def test_a_run_whose_backends_are_all_on_other_hosts_resumes_each_and_retries_errors():
    earlier = ResultFolder(Path("out"), new_results(seed=0, effort="ci"))
    for name, verdict in product("pq", (Verdict.PASS, Verdict.ERROR)):
        backend = BackendRecord(backend=name, kind="hardware", version="1")
        earlier.add(backend, Outcome(Result(id=f"op.{verdict}", verdict=verdict, route="direct")))
    earlier.finish(complete=False)
    resumed = ResultFolder(Path("out"), new_results(seed=0, effort="ci"), resume=True)
    resumed.finish(complete=False)
    assert [[result.id for result in run.results] for run in resumed.results.runs] == [["op.pass"]] * 2


def test_results_are_readable_after_each_one_and_rarely_rewritten():
    folder, path, rewrites = ResultFolder(Path("out"), new_results(seed=0, effort="ci")), Path("out/results.json"), 0
    expected = {"a": [], "b": []}
    for index in range(300):
        name = "aab"[index % 3]
        message = "\udc80" if index == 7 else "é" * (3000 if index == 100 else index * 37 % 500)
        expected[name].append(message)
        with path.open() as before:
            result = Result(id=f"a.b{index}", verdict=Verdict.PASS, route="direct", message=message)
            folder.add(BackendRecord(backend=name, kind="hardware", version="1"), Outcome(result))
            rewrites += os.fstat(before.fileno()).st_nlink == 0
        stored = {
            run["backend"]: [each["message"] for each in run["results"]]
            for run in json.loads(path.read_bytes())["runs"]
        }
        assert stored == {name: messages for name, messages in expected.items() if messages}
    assert rewrites < 10


@pytest.mark.parametrize("declared", [{"containers": ["sequence"]}, {"domains": ["com.microsoft"]}, {"opset": 13}])
def test_runs_that_declare_differently_do_not_go_together(declared):
    record = BackendRecord(backend="npu", kind="hardware", version="1")
    assert next(iter(declared)) in backend_difference(record, replace(record, **declared))
