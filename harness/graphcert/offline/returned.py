"""What has come back in the folder of an exported case, and whether it is from the latest trip to the device."""

import contextlib
from pathlib import Path

from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import SetupError
from graphcert.interface.failure import KEPT_OUTPUT
from graphcert.models.answers import output_paths

_STATUS_FILE, _LOG_FILE, _JUDGED_FILE = "status", "log.txt", "judged"
_WRITING_SECONDS = 0.5  # from making a file to the end of writing it


def status_of(folder: Path) -> int:
    path = folder / _STATUS_FILE
    try:
        return int(path.read_text("utf-8-sig")) if path.is_file() else 0
    except ValueError:
        raise SetupError(f"{path} must hold the exit status of the run, as a number in plain text") from None


def log_of(folder: Path) -> str:
    path = folder / _LOG_FILE
    return path.read_text("utf-8-sig", "replace")[-KEPT_OUTPUT:] if path.is_file() else ""


def is_answered(folder: Path, case: GraphCase) -> bool:
    """Tell whether a case has all its outputs or a status. A status of 0 without an output is a failure."""
    return (folder / _STATUS_FILE).is_file() or all(path.exists() for path in _outputs(folder, case))


def has_stale_outputs(export: Path, folder: Path, case: GraphCase, timeout: float) -> bool:
    """Tell whether a status of 0 was written by a later run than one of the outputs beside it.

    A run does not go on for longer than its `timeout` after its last output. Nor can the last judging lie within one
    run, or the making of a status file that was rewritten later.
    """
    status, times = folder / _STATUS_FILE, [path.stat().st_mtime for path in _outputs(folder, case) if path.exists()]
    if not (times and status.is_file()) or status_of(folder):
        return False
    ended, made, mark = status.stat().st_mtime, folder.stat().st_mtime, export / _JUDGED_FILE
    between = [made] * (made < ended - _WRITING_SECONDS) + ([mark.stat().st_mtime] if mark.exists() else [])
    return max(times) < ended - timeout or any(min(times) <= moment < ended for moment in between)


def note_judging(export: Path) -> None:
    with contextlib.suppress(OSError):  # no runner can write into a folder that is read-only either
        (export / _JUDGED_FILE).touch()


def _outputs(folder: Path, case: GraphCase) -> list[Path]:
    return [path for run in range(len(case.runs)) for path in output_paths(folder, case, run)]
