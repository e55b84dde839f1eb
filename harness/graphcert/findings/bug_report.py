"""A finding as Markdown, for the compiler's bug tracker."""

import platform
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from graphcert.results.records import USERS_MODEL
from graphcert.results.text import clipped, printable

_MOST_LINES = 30  # of what the backend printed


def bug_report(record: Mapping[str, Any], headline: str, graph: str, script: str | None) -> str:
    """Write a finding as Markdown. `graph` is the model as text, which is shown unless the script spells it out."""
    backend, details = record["backend"], record["details"]
    output = "\n".join(details.get("output", "").strip().splitlines()[-_MOST_LINES:])
    is_inline = bool(script and "parse_model(" in script)
    setting = (
        f"{backend['backend']} {backend['version']} on {backend['device']}\n"
        f"onnx {onnx.__version__}, numpy {np.__version__}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}"
    )
    if script:
        attach = " Attach the folder, whose files it reads." * ("HERE / " in script)
        steps = f"Run this script.{attach}\n\n{_fenced(script, 'python')}"
    else:
        steps = "Attach the folder, and replay it with `graphcert check`. Its README.txt has the whole case."
    sections = {
        "Before you publish this": USERS_MODEL * record["holds_users_model"],
        "What happens": _fenced(headline),
        "What should happen": _fenced(record["rule"]),
        "The model": "" if is_inline else _fenced(graph),
        "To reproduce": steps,
        "Output": output and _fenced(output),
        "Versions": _fenced(setting),
    }
    heading = re.sub(r"[\\`*<>\[\]@#!&]", r"\\\g<0>", clipped(f"{backend['backend']}: {record['title']}", 200))
    parts = [f"# {heading}", *(f"## {name}\n\n{text}" for name, text in sections.items() if text)]
    return printable("\n\n".join(parts).expandtabs()) + "\n"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.strip()}\n{fence}"
