"""A result folder can be published: it holds no secret, no command and no absolute path, and loses no file."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert.interface.publishing import without_paths
from graphcert.results.records import USERS_MODEL
from harnessing import HERE, checked, command, flawed, in_process, local, saved_model

pytestmark = pytest.mark.usefixtures("counted_time")

SECRET = "hunter2-token"
RELU = "(float[4] x) => (float[4] y) { y = Relu(x) }"
TALKATIVE = """
import graphcert

class Talkative:
    def __init__(self, key, dump_folder):
        self.key, self.dumps = key, dump_folder

    def describe(self):
        return graphcert.Description(version=f"1.0+{self.key}", device=f'{self.key} "/opt/My SDK/lib/card"')

    def compile(self, model):
        (self.dumps / f"{self.key}.txt").write_text(self.key, encoding="utf-16")
        print(f"logging in with {self.key} from {__file__}")
        (self.dumps / "log.txt").write_text(f"{self.key} {self.dumps}")
        (self.dumps / "core.bin").write_bytes(b"\\0" + self.key.encode())
        raise RuntimeError(f"the licence {self.key} in {__file__} has run out")
"""


def leaks(folder, *secrets):
    in_process("report", folder)
    wanted = [each.encode() for each in (*secrets, str(Path.cwd()), str(HERE), sys.prefix, "/tmp/")]
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {(str(path), each) for path in files for each in wanted if each in path.read_bytes() + bytes(path)}


@pytest.mark.parametrize("label", ["", ",label=acme"])
def test_a_private_option_is_in_no_file_though_the_backend_prints_it(label):
    Path("adapter.py").write_text(TALKATIVE)
    spec = f"local:factory={Path.cwd()}/adapter.py:Talkative,key={SECRET}{label}"
    done = command("run", "--backend", spec, "--only", "op.Relu[float32]", "--against", flawed(key=SECRET, label="g"))
    assert (done.status, f"--backend {spec}" in done.out) == (1, True)
    assert leaks("graphcert-results", SECRET, "\0".join(SECRET), "My SDK") == set()
    (account,) = Path("graphcert-results/findings").glob("*/README.txt")
    assert "the licence <key> in .../adapter.py has run out" in account.read_text()
    replay = re.search(r"graphcert (check \. .*) --against", account.read_text())[1].replace("'", "").split()
    assert "does not show the value of" in in_process(*replay).err


def test_a_command_is_in_no_file_and_only_the_end_of_what_it_prints():
    Path("noisy.py").write_text(
        "import os, sys\nif b'Relu' in open(sys.argv[1] + '/model.onnx', 'rb').read():\n"
        "    print('x' * 5_000_000, os.environ['KEY'], sys.argv[1])\n    sys.exit(3)\nsys.exit(77)"
    )
    done, _ = checked(saved_model(RELU), f"command:run=env KEY={SECRET} {sys.executable} noisy.py")
    assert (done.status, leaks("out", SECRET, "noisy.py")) == (1, set())
    assert sum(path.stat().st_size for path in Path("out/findings").rglob("*")) < 200_000


def test_two_configurations_are_told_apart_and_can_each_be_resumed():
    backends = [word for key in "ab" for word in ("--backend", local("Flawed", "flawed_backends", op="Sin", key=key))]
    run = "run", *backends, "--only", "op.Neg[float32]"
    labels = [each["backend"] for each in command(*run).results()["runs"]]
    assert len(set(labels)) == 2
    assert all(re.fullmatch(r"local:factory=\.\.\./\w+.py:Flawed,op=Sin,key=\.\.\.#\w{8}", each) for each in labels)
    assert "nothing was run" in command(*run, "--resume").err


def test_a_waiver_file_from_pyproject_goes_on_the_certificate_by_its_name():
    Path("pyproject.toml").write_text('[tool.graphcert]\nwaivers = "w.toml"')
    Path("w.toml").write_text('[[waiver]]\nrequirement = "*"\nsignature = "*"\nversions = "*"\nreason = "r"')
    done = command("run", "--backend", flawed(op="Relu", gain=2), "--only", "op.Relu[float32]")
    assert (done.verdicts()["op.Relu[float32]"]["waivers"][0]["source"], leaks("graphcert-results")) == (
        "w.toml, line 1",
        set(),
    )


def test_an_unreadable_model_is_named_without_its_folder():
    saved_model(RELU, "zoo/a/model.onnx")
    Path("zoo/broken.onnx").write_text("no model")
    assert (checked(Path("zoo").resolve(), flawed())[0].status, leaks("out")) == (3, set())


def test_files_with_pieces_of_a_users_model_say_so():
    done, results = checked(saved_model(RELU), flawed(op="Relu", gain=2))
    in_process("report", "out")
    folder = Path("out", results["check.given"]["findings"][0])
    texts = [folder / name for name in ("README.txt", "report.md", "reproduce.py", "original/README.txt")]
    texts += [Path("out", name) for name in ("report.html", "summary.md", "junit.xml")]
    assert [path for path in texts if "pieces of a user" not in path.read_text()] == []
    assert {onnx.load(path).doc_string for path in folder.rglob("model.onnx")} == {USERS_MODEL}
    assert (json.loads((folder / "finding.json").read_text())["holds_users_model"], "pieces" in done.out) == (
        True,
        True,
    )


def test_a_hunt_stores_no_piece_of_a_users_model_and_marks_its_findings():
    weights = ", ".join(map(str, np.arange(1.25, 5)))
    text = (
        f"(float[2,2] x) => (float[2,2] y) <float[2,2] crown = {{{weights}}}> {{ s = Mul(x, crown)  y = MatMul(s, x) }}"
    )
    hunt = "hunt", "--from", saved_model(text), "--only", "from", "--seconds", 0.5, "-n", 1, "--backend"
    in_process(*hunt, local("Careless", "rewriting_backends", isolate="false"))
    results = json.loads(Path("graphcert-results/results.json").read_text())["runs"][0]["results"]
    assert {each["holds_users_model"] for each in results if each["findings"]} == {True}
    in_process(*hunt, local("AlwaysFires", "flawed_backends", isolate="false"))
    (state,) = json.loads(Path("graphcert-results/hunt.json").read_text())["backends"].values()
    assert state["seeds"] == {"Fuse": []}


def test_the_printed_replay_of_a_check_works_twice():
    done = in_process("check", saved_model(RELU), "--backend", flawed(op="Relu", gain=2))
    replay = next(line for line in done.out.splitlines() if "graphcert check" in line).split()[1:]
    assert [in_process(*replay).status for _ in range(2)] == [1, 1]
    assert "choose another --out" in in_process(*replay, "--out", "graphcert-results/check").err


def test_a_users_own_hunt_file_is_never_replaced_or_moved():
    Path("mine").mkdir()
    Path("mine/hunt.json").write_text('{"format": 1}')
    done = in_process("hunt", "--backend", flawed(), "--seconds", 0.1, "-n", 1, "--out", "mine")
    assert (done.status, "is not from a graphcert run" in done.err) == (2, True)
    for _ in range(2):
        checked(saved_model(RELU), flawed(), out="mine")
    assert Path("mine/hunt.json").read_text() == '{"format": 1}'


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('File "/home/a/b/c.py", line 3', 'File ".../c.py", line 3'),
        ("cc -I/opt/sdk/include -o/srv/a/b.o PATH=/a/b:/c/d", "cc -I.../include -o.../b.o PATH=.../b:.../d"),
        ("file:///srv/a/b.onnx", ".../b.onnx"),
        ("a/b/c, 1/2, x / y, https://example.com/a/b and </a>", None),
    ],
)
def test_only_absolute_paths_are_cut(text, shown):
    assert without_paths(text) == (shown or text)


def test_a_draft_names_nothing_of_a_users_model_and_a_findings_tensors_say_whose_they_are():
    saved_model("(float[4] x) => (float[4] confidential) { confidential = Relu(x) }")
    only = "--only", "from", "--from", "model.onnx", "--seconds", 0.5, "-n", 1
    assert (
        in_process("hunt", "--backend", flawed(op="Relu", bug="offset"), *only, "--write-waivers", "w.toml").status == 1
    )
    assert "confidential" not in Path("w.toml").read_text()
    tensors = list(Path("graphcert-results").rglob("*.pb"))
    assert {onnx.load_tensor(str(path)).doc_string for path in tensors} == {USERS_MODEL}
