"""The result folder of a run in progress. Files appear whole or not at all, and no earlier run is lost."""

import fcntl
import json
import os
import platform
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path

import graphcert
from graphcert.interface.errors import SetupError
from graphcert.results.records import BackendRecord, Outcome, Results

RESULTS_FILE = "results.json"
FINDINGS_FOLDER = "findings"
_EARLIER_FOLDER = "earlier"
_SECONDS_BETWEEN_SAVES = 1.0


class ResultFolder:
    def __init__(self, path: Path, seed: int, effort: str, only: Sequence[str] = ()) -> None:
        self.path = path
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.results = Results(seed=seed, effort=effort, only=list(only), started=started, versions=_versions())
        self._saved_at = 0.0
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise SetupError(f"cannot write results to {path}: {reason}") from error
        try:
            self._claim()
        except BaseException:
            os.close(self._lock)
            raise

    def add(self, backend: BackendRecord, outcome: Outcome) -> None:
        if all(run.backend != backend.backend for run in self.results.runs):
            self.results.runs.append(replace(backend, results=[]))
        self._write_findings(outcome.files)
        next(run for run in self.results.runs if run.backend == backend.backend).results.append(outcome.result)
        if outcome.files or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save()

    def finish(self, complete: bool) -> None:
        self.results.complete = complete
        try:
            self._save()
        finally:
            os.close(self._lock)

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another run is writing to {self.path}; give this one an --out of its own") from None
        except OSError:
            pass  # some network file systems have no locks
        try:
            self._move_earlier_run()
            self._save()
        except OSError as error:
            raise SetupError(f"cannot write results to {self.path}: {error.strerror}") from error

    def _move_earlier_run(self) -> None:
        present = [path for name in (FINDINGS_FOLDER, RESULTS_FILE) if (path := self.path / name).exists()]
        if not present:
            return
        if not _is_ours(self.path / RESULTS_FILE):
            raise SetupError(f"{present[-1]} is not from a graphcert run; move it, or choose another --out")
        aside = next(path for number in count(1) if not (path := self.path / _EARLIER_FOLDER / str(number)).exists())
        aside.mkdir(parents=True)
        for path in present:
            path.rename(aside / path.name)

    def _write_findings(self, files: Mapping[str, bytes]) -> None:
        staging = self.path / ".partial"
        for name, content in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content)
        if files:
            (self.path / FINDINGS_FOLDER).mkdir(exist_ok=True)
            for folder in {"/".join(name.split("/")[:2]) for name in files}:
                if not (self.path / folder).exists():
                    (staging / folder).rename(self.path / folder)
            shutil.rmtree(staging)

    def _save(self) -> None:
        partial = self.path / f".{RESULTS_FILE}.partial"
        partial.write_text(json.dumps(asdict(self.results), indent=1) + "\n", encoding="utf-8")
        partial.replace(self.path / RESULTS_FILE)
        self._saved_at = time.monotonic()


def _is_ours(path: Path) -> bool:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(data, dict) and {"format", "runs"} <= set(data)


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("hypothesis", "numpy", "onnx")}
    return {"graphcert": graphcert.__version__, "python": platform.python_version(), **libraries}
