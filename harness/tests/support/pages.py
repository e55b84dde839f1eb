"""The manual, for the tests that run its examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    """`page` is a path, or a name under docs."""
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return [text for tag, text in fenced if tag == language]


def example(page, words, language="python"):
    """Return the one block of a page that has these words."""
    (text,) = (text for text in blocks(page, language) if words in text)
    return text
