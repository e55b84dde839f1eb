"""The manual is current, and its examples run. `manual_commands.py` runs those that need the compilers."""

import json
import re
import shlex
import sys
from unittest.mock import Mock

import click
import msgspec
import numpy as np
import pytest

import graphcert
from graphcert import strategies, testing
from graphcert.cli import cli
from graphcert.ops.composite import composite, number
from graphcert.ops.graph import Node
from graphcert.ops.subject import Subject
from graphcert.results.records import Results
from graphcert.results.waiver_file import read_waivers
from graphcert.suite.settings import load_settings
from graphcert.tensors.domains import FINITE
from harnessing import command, model, started
from pages import PAGES, blocks, example
from reference_pages import GENERATED, RENEW, current


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    stale = path.read_text() != current(path)
    assert not stale, f"run: {RENEW}"


def test_the_pages_that_people_read_stay_short():
    written = (page for page in PAGES if page not in GENERATED and page.parent.name != "bugs")
    assert sum(len(page.read_text().split()) for page in written) < 20_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(((?!http)[\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_example_adapter_passes_its_example_command(tmp_path):
    (tmp_path / "adapter.py").write_text(blocks("connect.md", "python")[0])
    done = command(*blocks("connect.md", "sh")[0].split()[1:], cwd=tmp_path)
    assert (done.status, done.err) == (0, "")


def test_the_example_tests_pass(pytester):
    pytester.makepyfile(**{f"test_{index}": text for index, text in enumerate(blocks("extending.md", "python")[:3])})
    pytester.runpytest_subprocess(*blocks("extending.md", "sh")[0].split()[1:]).assert_outcomes(passed=3)


def test_the_public_names_and_flags_are_those_of_the_manual():
    text = "\n".join(page.read_text() for page in PAGES)
    names = [*graphcert.__all__, *testing.__all__, *strategies.__all__, *cli.commands]
    options = (each for command_ in cli.commands.values() for each in command_.params if isinstance(each, click.Option))
    flags = {flag for option in options for flag in option.opts}
    assert [name for name in (*names, *flags) if not re.search(rf"[` .(\[]{name}\b", text)] == []
    for line in re.findall(r"`graphcert ([a-z][^`]*)`", text):
        name, *words = shlex.split(line)
        known = {flag for option in cli.commands[name].params for flag in option.opts}
        assert {word.strip("[]") for word in words if word.strip("[]").startswith("-")} <= known, line


def test_the_example_files_are_read(tmp_path):
    (tmp_path / "pyproject.toml").write_text(*blocks("run.md", "toml"))
    assert load_settings({}, tmp_path).effort == "ci"
    (tmp_path / "waivers.toml").write_text(*blocks("failures.md", "toml"))
    assert len(read_waivers(tmp_path / "waivers.toml")) == 1
    assert msgspec.convert(json.loads(*blocks("run.md", "json")), Results).runs[0].results[0].verdict == "fail"


def test_the_example_device_is_leased(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCERT_LEASES", str(tmp_path))
    monkeypatch.setitem(sys.modules, "sdk", sdk := Mock())
    adapter, methods = blocks("connect.md", "python")[0], example("connect.md", "def use").partition("\n")[2]
    (tmp_path / "adapter.py").write_text(f"import sdk\n{adapter}\n{methods}")
    with started(f"local:factory={tmp_path}/adapter.py:Acme,isolate=false") as backend:
        backend.run(model("(float x) => (float y) { y = Neg(x) }"), {"x": np.float32(1)})
    sdk.attach.assert_called_once_with(["acme:0"])


def test_the_example_program_has_the_state_that_the_page_names():
    names = {"model": model("(float x) => (float loss) <float w = {2}> { loss = Mul(x, w) }")}
    exec(*blocks("training.md", "python"), names)
    assert set(names["program"].state()) == {"w", "optimizer/w/v"}


def test_the_example_operator_computes():
    names = {"composite": composite, "number": number, "Subject": Subject, "FINITE": FINITE}
    swish = eval(*blocks("architecture.md", "python"), names)
    assert swish.values(Node("Swish", ("x",), ("y",)), np.float32([0, 40]))[0].tolist() == [0, 40]


def test_the_worked_example_has_the_bounds_that_the_page_gives():
    names, text = {}, example("judging.md", "judge(")
    with pytest.raises(testing.Failure) as raised:
        exec(text, names)
    assert f"# {raised.value.summary}" in text
    answer = {"y": np.float16([[3.9512]])}
    testing.judge(names["model"], names["inputs"], answer)
    with pytest.raises(testing.Failure, match=r"from 3\.9550781 to 3\.9648438"):
        testing.judge(names["model"], names["inputs"], answer, graphcert.Numerics(accumulator="float32"))


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent.name == "bugs"], ids=lambda page: page.name)
def test_the_graphs_of_confirmed_bugs_are_valid(page):
    graphs = blocks(page, "")
    assert graphs
    for text in graphs:
        opset = re.search(r"# opset (\d+)", text) or re.search(r"opset (\d+)", page.read_text())
        for graph in re.split(r"^case ", text, flags=re.MULTILINE)[1:]:
            model(graph, int(opset[1]))
