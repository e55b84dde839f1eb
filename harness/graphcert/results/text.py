"""Text from users and backends, made safe to show."""

import shlex
from pathlib import Path


def printable(text: str) -> str:
    """With every control character but the line feed written as an escape, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def clipped(text: str, limit: int = 400) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def replay_command(finding: Path | str, spec: str) -> str:
    return printable(shlex.join(["graphcert", "check", str(finding), "--backend", spec]))
