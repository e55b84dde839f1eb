"""The result folder of a run in progress. Files appear whole or not at all, and no earlier run is lost."""

import fcntl
import json
import os
import platform
import shutil
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import graphcert
from graphcert.interface.cache import RECORDED_LIBRARIES
from graphcert.interface.errors import SetupError
from graphcert.results.certificate import certificate_of
from graphcert.results.files import (
    CERTIFICATE_FILE,
    FINDINGS_FOLDER,
    HUNT_FILE,
    REPORT_FILES,
    RESULTS_FILE,
    SIGNATURE_FILE,
    as_json,
    findings_of,
    is_our_report,
    read_results,
    write_whole,
)
from graphcert.results.growing_file import GrowingFile
from graphcert.results.merging import backend_difference, joined_devices
from graphcert.results.records import BackendRecord, Outcome, Result, Results, Verdict

_EARLIER_FOLDER = "earlier"
_STAGING_FOLDER = ".graphcert-partial"


def library_versions() -> dict[str, str]:
    """Return the versions of graphcert and of the libraries that results and exports record."""
    return {"graphcert": graphcert.__version__, **{name: version(name) for name in RECORDED_LIBRARIES}}


def new_results(**fields: Any) -> Results:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    return Results(started=started, versions=library_versions() | {"python": platform.python_version()}, **fields)


def earlier_results(path: Path) -> Results | None:
    """Read the results that a folder holds, if it has any that can be read."""
    try:
        return read_results(path)
    except SetupError:
        return None


class ResultFolder:
    """A result folder that is being written.

    `results` start a run. With `resume`, they take over what an earlier one of the same kind has finished. If that
    `was_finished` altogether, no file is touched.
    """

    def __init__(self, path: Path, results: Results, resume: bool = False) -> None:
        self.path, self.results, self.was_finished = path, results, False
        self._file = GrowingFile(path / RESULTS_FILE, results)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise SetupError(f"cannot write results to {path}: {reason}") from error
        try:
            self._claim(resume)
        except BaseException:
            os.close(self._lock)
            raise

    def run_of(self, backend: BackendRecord) -> BackendRecord:
        """Return the backend's entry in the results, which is made if there is none."""
        run = next((run for run in self.results.runs if run.backend == backend.backend), None)
        if run is None:
            self.results.runs.append(run := replace(backend, results=[], lapsed_waivers=[]))
        elif difference := backend_difference(run, backend):
            raise SetupError(f"the results in {self.path} and the new ones do not go together: {difference}")
        elif (device := joined_devices([run, backend])) != run.device:
            self.results.runs[self.results.runs.index(run)] = run = replace(run, device=device)
        return run

    def add(self, backend: BackendRecord, outcome: Outcome) -> None:
        """Add a result, in place of a provisional one with the same id."""
        self.write_findings(outcome.files)
        if not self.withdraw(backend, outcome.result.id, outcome.result):
            (run := self.run_of(backend)).results.append(outcome.result)
            self._file.add_latest(run)

    def withdraw(self, backend: BackendRecord, name: str, *instead: Result) -> bool:
        """Take out the provisional result with this id, and its finding. Tell whether there was one."""
        results = self.run_of(backend).results
        withdrawn = [result for result in results if result.is_provisional and result.id == name]
        if withdrawn:
            self.replace_results(backend, [*(result for result in results if result not in withdrawn), *instead])
            self._remove_findings(withdrawn)
        return bool(withdrawn)

    def replace_results(self, backend: BackendRecord, results: list[Result]) -> None:
        self.run_of(backend).results[:] = results
        self._file.rewrite()

    def write_findings(self, files: Mapping[str, bytes]) -> None:
        staging = self.path / _STAGING_FOLDER
        # The names of dumps come from a backend, perhaps on another host.
        given = {PurePosixPath(name): content for name, content in files.items()}
        paths = [path for path in given if path.parts[0] == FINDINGS_FOLDER and ".." not in path.parts]
        try:
            for path in paths:
                (staging / path).parent.mkdir(parents=True, exist_ok=True)
                write_whole(staging / path, given[path])
            for folder in {Path(*path.parts[:2]) for path in paths}:
                if not (self.path / folder).exists():
                    (self.path / FINDINGS_FOLDER).mkdir(exist_ok=True)
                    (staging / folder).rename(self.path / folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def finish(self, complete: bool) -> None:
        results = self.results
        if self.was_finished:
            os.close(self._lock)
            return
        for run in results.runs:
            positions = {name: position for position, name in enumerate(run.planned)}
            run.results.sort(key=lambda result: positions.get(result.id, len(positions)))
        is_settled = not any(result.is_provisional for result in results.all_results)
        results.complete = complete and is_settled and not any(run.missing(results.shard) for run in results.runs)
        results.digest = results.case_digest()
        try:
            write_whole(self.path / RESULTS_FILE, as_json(results))
            write_whole(self.path / CERTIFICATE_FILE, as_json(certificate_of(results, self.path)))
        finally:
            os.close(self._lock)

    def _claim(self, resume: bool) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another run is writing to {self.path}; give this one an --out of its own") from None
        except OSError:
            pass  # some network file systems have no locks
        try:
            present = self._earlier_files()
            shutil.rmtree(self.path / _STAGING_FOLDER, ignore_errors=True)
            if resume and present:
                self._take_over(earlier := read_results(self.path))
                is_whole = [run.results for run in earlier.runs] == [run.results for run in self.results.runs]
                if earlier.complete and is_whole and (self.path / CERTIFICATE_FILE).exists():
                    self.results, self.was_finished = earlier, True
                    return
                present = [path for path in present if path.name not in (FINDINGS_FOLDER, RESULTS_FILE)]
                self._remove_findings([result for result in earlier.all_results if result.is_provisional])
            self._move_aside(present)
            write_whole(self.path / RESULTS_FILE, as_json(self.results))
        except OSError as error:
            raise SetupError(f"cannot write results to {self.path}: {error.strerror}") from error

    def _earlier_files(self) -> list[Path]:
        """List the files that an earlier run has left in the folder.

        The results come last, so that a move which is cut short leaves a folder that is still known as ours.
        """
        hunt = self.path / HUNT_FILE
        own = [self.path / name for name in (FINDINGS_FOLDER, CERTIFICATE_FILE, RESULTS_FILE)]
        if self.results.effort == "hunt":
            own.append(hunt)
        present = [path for path in own if path.exists()]
        for path in present:
            if not is_ours(path if path.is_file() else self.path / RESULTS_FILE):
                raise SetupError(f"{path} is not from a graphcert run; move it, or choose another --out")
        if not present:
            return []
        beside = [path for name in REPORT_FILES if is_our_report(path := self.path / name)]
        beside += [*filter(Path.exists, [self.path / SIGNATURE_FILE]), *filter(is_ours, [hunt])]
        return list(dict.fromkeys([*beside, *present]))

    def _remove_findings(self, results: list[Result]) -> None:
        for finding in {name for result in results for name in result.findings} - set(findings_of(self.results)):
            shutil.rmtree(self.path / finding, ignore_errors=True)

    def _take_over(self, earlier: Results) -> None:
        results = self.results
        difference = earlier.difference(results)
        if (earlier.only, earlier.shard) != (results.only, results.shard):
            difference = "they differ in --only or --shard"
        if (earlier.skip, earlier.inference_only) != (results.skip, results.inference_only):
            difference = "they differ in --skip or --inference-only"
        if earlier.waivers != results.waivers:
            difference = "they differ in their waivers"
        asked = {run.backend: run for run in results.runs}  # empty where only other hosts have the backends
        runs = dict(asked)
        for run in earlier.runs:
            new = asked.get(run.backend, run)
            if (run.planned, run.claims) != (new.planned, new.claims) or (asked and run.backend not in asked):
                difference = difference or f"they do not ask the same of {run.backend}"
            difference = difference or backend_difference(run, new)
            kept = [result for result in run.results if result.verdict != Verdict.ERROR and not result.is_provisional]
            runs[run.backend] = replace(run, results=kept, lapsed_waivers=[])
        if difference:
            raise SetupError(f"the run in {self.path} cannot be resumed by this one: {difference}")
        results.started, results.runs = earlier.started, list(runs.values())

    def _move_aside(self, paths: list[Path]) -> None:
        if paths:
            aside = next(at for number in count(1) if not (at := self.path / _EARLIER_FOLDER / str(number)).exists())
            aside.mkdir(parents=True)
            for path in paths:
                path.rename(aside / path.name)


def is_ours(path: Path) -> bool:
    """Tell whether a JSON file of a result folder was written by graphcert."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(data, dict) and {"format", "backends" if path.name == HUNT_FILE else "runs"} <= set(data)
