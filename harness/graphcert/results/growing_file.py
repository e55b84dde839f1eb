"""`results.json` during a run: each result is written into blank space, so the file is valid JSON at any moment.

A journal beside it would be simpler, but a killed run would then leave a file that other tools read as empty.
"""

import os
from pathlib import Path
from typing import Any

from graphcert.results.files import as_json, write_whole
from graphcert.results.records import BackendRecord, Results

# A write within one page is never cut short, not even by SIGKILL.
_PAGE = 4096
_LEAST_ROOM = 16 * _PAGE


class GrowingFile:
    """The `results.json` of a run in progress, with blank room for each backend's further results.

    It is rewritten only when a backend's room is used up, which then doubles, or for a result of over a page.
    """

    def __init__(self, path: Path, results: Results) -> None:
        self._path, self._results = path, results
        self._room: dict[str, range] = {}  # the offsets that are still blank, by backend

    def add_latest(self, run: BackendRecord) -> None:
        entry, room = b"," + as_json(run.results[-1], indented=False), self._room.get(run.backend, range(0))
        left_in_page = -room.start % _PAGE
        start = room.start + (left_in_page if len(entry) > left_in_page else 0)
        if len(run.results) == 1 or len(entry) > _PAGE or start + len(entry) > room.stop:
            self.rewrite()
            return
        with self._path.open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), entry, start)
        self._room[run.backend] = range(start + len(entry), room.stop)

    def rewrite(self) -> None:
        try:
            self._write(with_room=True)
        except OSError:  # a disk that is nearly full may still take the results alone
            self._write(with_room=False)

    def _write(self, with_room: bool) -> None:
        content, room = _opened(self._results, "runs"), {}
        for position, run in enumerate(self._results.runs):
            entries = b",".join(as_json(result, indented=False) for result in run.results)
            content += b"," * (position > 0) + _opened(run, "results") + entries
            room[run.backend] = range(len(content), len(content) + with_room * max(len(entries), _LEAST_ROOM))
            content += b" " * len(room[run.backend]) + b"]}"
        write_whole(self._path, content + b"]}\n")
        self._room = room


def _opened(record: Any, key: str) -> bytes:
    """Write the record as JSON with the list `key` last, and stop after that list's opening bracket."""
    others = {name: value for name, value in vars(record).items() if name != key}
    return as_json(others, indented=False).rstrip().removesuffix(b"}") + f',"{key}":['.encode()
