"""Reports, with hostile text in every place that a backend or a user can write to."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from faulty_backends import Hostile
from harnessing import checked, command, flawed, in_process, local, saved_model

HOSTILE = Hostile.text
SHOWN = HOSTILE.replace("\x1b", "\\x1b")
ONLY = (
    "cast.stream[int8]",
    "cast.float-to-int[float32-int8]",
    "mixed-mode.update[sgd]",
    "op.Add[float32]",
    "rng.seed-adv",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "results é"
    backends = local("Hostile", label=HOSTILE.replace("=", "")), "reference"
    done = command(
        "run", "--out", out, *(f"--backend={each}" for each in backends), *(f"--only={each}" for each in ONLY)
    )
    assert (done.status, "\x1b" in done.out + done.err) == (1, False)
    assert in_process("report", out).status == 0
    return out


@pytest.fixture(scope="module")
def page(folder):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ("background-networking", "component-update", "gpu", "quic", "sync")
    for flag in (
        "headless",
        "no-first-run",
        *(f"disable-{each}" for each in quiet),
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get((folder / "report.html").as_uri())
        yield browser


def found(page, selector):
    return page.find_elements(By.CSS_SELECTOR, selector)


def test_junit_is_well_formed_and_passes_only_passes(folder):
    hostile, reference = ElementTree.parse(folder / "junit.xml").getroot()
    assert [hostile.get(key) for key in ("tests", "failures", "skipped")] == ["5", "4", "1"]
    assert [reference.get(key) for key in ("tests", "failures", "skipped")] == ["5", "0", "0"]
    assert any(SHOWN in each.get("message") for each in hostile.iter("failure"))
    assert "4 failed" in "".join(ElementTree.parse(folder / "badge.svg").getroot().itertext())


def test_markdown_keeps_text_as_text(folder):
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render((folder / "summary.md").read_text())
    assert not any(markup in html for markup in ("<img", "<strong>b<", "\x1b"))
    assert "&lt;img" in html
    assert html.count("<th>") == 6


def test_the_summary_has_a_score_for_each_operator(folder):
    rows = (folder / "summary.md").read_text().partition("Score by operator")[2].splitlines()
    assert [row.split("|")[2:4] for row in rows if "Add" in row] == [[" 0/1, **1 fail** ", " 1/1 "]]


def test_someone_elses_file_is_not_replaced(folder):
    Path("summary.md").write_text("mine")
    assert (in_process("report", folder, "--out", ".").status, Path("summary.md").read_text()) == (2, "mine")
    assert in_process("report", folder).status == 0


def test_a_finding_whose_model_was_too_large_to_keep_is_shown(monkeypatch):
    monkeypatch.setattr("graphcert.findings.writing.is_heavy", lambda model: True)
    monkeypatch.setattr("graphcert.findings.writing._MOST_ORIGINAL_BYTES", 0)
    checked(saved_model("(float[8] x) => (float[8] y) { y = Relu(x) }"), flawed(op="Relu", gain=2))
    assert in_process("report", "out").status == 0
    page = Path("out/report.html").read_text()
    assert ("The case is not kept" in page, "cannot be read" in page) == (True, False)


def test_the_page_loads_nothing_and_shows_markup_as_text(page):
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.get_log("browser") == []
    assert not found(page, "img")
    assert SHOWN in page.execute_script("return document.body.textContent")


def test_filters_narrow_the_matrix(page):
    def shown():
        return [row.text.split()[0] for row in found(page, "#matrix tbody tr") if row.is_displayed()]

    assert len(shown()) == 5
    Select(found(page, "#verdict")[0]).select_by_visible_text("fail")
    assert len(shown()) == 4
    found(page, "#search")[0].send_keys("ADD float")
    assert shown() == ["op.Add[float32]"]


def test_a_finding_has_its_graph_its_elements_its_steps_and_its_command(page):
    page.refresh()
    found(page, "#matrix a[href*=mixed-mode]")[0].click()
    (finding,) = found(page, ".finding[id*=mixed-mode]")
    for part in (".graph .node", ".elements .gauge", ".plot circle.miss"):
        assert found(finding, part)[0].is_displayed()
    assert found(finding, ".command")[0].text.startswith("graphcert check findings/")
