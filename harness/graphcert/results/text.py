"""Text from users and backends, made safe to show."""

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


def printable(text: str) -> str:
    """Escape every control character but the line feed, so that the text cannot drive a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def clipped(text: str, limit: int = 400) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def listed(items: Sequence[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def replay_command(finding: Path | str, spec: str, against: Mapping[str, Any] | None = None) -> str:
    if not spec:  # a device without a link
        return printable(f"A copy of {finding} runs on the device, as any exported case does.")
    words = ["graphcert", "check", str(finding), "--backend", spec]
    if against:
        words += ["--against", str(against.get("spec"))]
        words += [] if against.get("max_ulp") is None else ["--max-ulp", str(against["max_ulp"])]
    return printable(shlex.join(words))


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(f"graphcert: warning: {clipped(warning, 1000)}", file=sys.stderr)
