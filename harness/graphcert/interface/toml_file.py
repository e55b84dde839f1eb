"""TOML files as people save them, with errors that name the line."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from graphcert.interface.errors import SetupError


class TomlFile:
    """A parsed file that can still say on which line a key stands."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from error
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = content.decode("utf-16" if is_wide else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise SetupError(f"{path}, line {line}: this is not UTF-8; save the file in that encoding") from error
        self._lines = re.split(r"\r\n|\r|\n", text)
        try:
            self.data: dict[str, Any] = tomllib.loads("\n".join(self._lines))
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{path} is not valid TOML: {error}") from error

    def place(self, table: str = "", key: str = "", index: int = 0) -> str:
        """Name the file and, if found, the line of a key in the `index`th table of this name, or else of the table."""
        headers = self._matching(rf"\[+\s*{re.escape(table)}\s*\]") if table else []
        start = headers[index] if index < len(headers) else None
        spelling = re.escape(key).replace("_", "[_-]")
        keys = self._matching(rf"""(?:\[+\s*|.*[{{,.]\s*)?["']?{spelling}["']?\s*[=\].]""") if key else []
        line = next((number for number in keys if number >= (start or 0)), start)
        return f"{self.name}, line {line}" if line else self.name

    def place_of_item(self, key: str, item: str) -> str:
        """Name the line of some text in the list under a key, or else that of the key."""
        start = min(self._matching(rf"""["']?{re.escape(key)}["']?\s*="""), default=0)
        lines = [number for number in self._matching(rf"""[^#]*["']{re.escape(item)}["']""") if number >= start]
        return f"{self.name}, line {lines[0]}" if lines else self.place(key=key)

    def _matching(self, pattern: str) -> list[int]:
        return [number for number, line in enumerate(self._lines, 1) if re.match(pattern, line.strip())]
