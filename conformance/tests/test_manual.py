"""The manual is current, and its examples run."""

import re
from pathlib import Path

import pytest

from graphcert_conformance import manual
from harnessing import command

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_list_of_requirements_is_current():
    stale = (ROOT / "docs/requirements.md").read_text() != "\n".join(manual.page()) + "\n"
    assert not stale, "run: python -m graphcert_conformance.manual > docs/requirements.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(((?!http)[\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_example_adapter_passes_its_example_command(tmp_path):
    (tmp_path / "adapter.py").write_text(blocks("backends.md", "python")[0])
    done = command(*blocks("backends.md", "sh")[0].split()[1:], cwd=tmp_path)
    assert (done.status, done.err) == (0, "")


def test_the_example_tests_pass(pytester):
    pytester.makepyfile(**{f"test_{index}": text for index, text in enumerate(blocks("own-tests.md", "python"))})
    pytester.runpytest_subprocess(*blocks("own-tests.md", "sh")[0].split()[1:]).assert_outcomes(passed=3)
