"""The files of a result folder: their names, and reading and writing each one whole."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from graphcert.interface.errors import SetupError
from graphcert.results.records import FORMAT, Results

T = TypeVar("T")

RESULTS_FILE = "results.json"
CERTIFICATE_FILE = "certificate.json"
SIGNATURE_FILE = "certificate.json.sig"
HUNT_FILE = "hunt.json"
FINDINGS_FOLDER = "findings"
FINDING_FILE, ACCOUNT_FILE = "finding.json", "README.txt"
ORIGINAL_FOLDER = "original"  # in a finding
BUG_REPORT_FILE, SCRIPT_FILE = "report.md", "reproduce.py"
REPORT_FILES = ("report.html", "junit.xml", "summary.md", "badge.svg")
REPORT_MARK = "<!-- Written by graphcert report -->"


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def as_json(value: Any, indented: bool = True) -> bytes:
    try:
        content = msgspec.json.encode(value)
    except UnicodeEncodeError:  # half of a surrogate pair, as in a path that is not UTF-8
        return json.dumps(value, default=vars, indent=1).encode() + b"\n"
    return (msgspec.json.format(content, indent=1) if indented else content) + b"\n"


def read_json(path: Path, newest: int, what: str) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise SetupError(f"{path} is not a graphcert {what}: it has no format number")
    if data["format"] > newest:
        raise SetupError(f"{path} has format {data['format']}, and this graphcert reads up to {newest}; upgrade it")
    return data


def read_record(path: Path, type_: type[T], newest: int, what: str) -> T:
    try:
        return msgspec.convert(read_json(path, newest, what), type_)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SetupError(f"{path} is damaged: {error}") from error


def folder_of(path: Path) -> Path:
    """Return the result folder that a user means by this path."""
    folder = path.parent if path.name in (RESULTS_FILE, CERTIFICATE_FILE) and path.is_file() else path
    if not (folder / RESULTS_FILE).is_file():
        raise SetupError(
            f"{path} is not a result folder: it has no {RESULTS_FILE}" if path.exists() else f"there is no {path}"
        )
    return folder


def read_results(folder: Path) -> Results:
    path = folder / RESULTS_FILE
    results = read_record(path, Results, FORMAT, "result file")
    if results.shard and not 1 <= results.shard[0] <= results.shard[1]:
        raise SetupError(f"{path} is damaged: there is no shard {results.shard[0]} of {results.shard[1]}")
    for finding in findings_of(results):
        if not re.fullmatch(rf"{FINDINGS_FOLDER}/\w[\w.-]{{0,200}}", finding):
            raise SetupError(f"{path} refers to {finding!r}, which is not a folder under {FINDINGS_FOLDER}/")
    return results


def findings_of(results: Results) -> list[str]:
    return list(dict.fromkeys(name for result in results.all_results for name in result.findings))


def files_of(folder: Path, finding: str) -> Iterator[tuple[str, bytes]]:
    """Yield a finding's files, by their paths in the result folder. A link that leads out of it is not followed."""
    for path in sorted((folder / finding).rglob("*")):
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            yield path.relative_to(folder).as_posix(), path.read_bytes()


def is_our_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return REPORT_MARK.encode() in file.read(200)


def slug(text: str) -> str:
    """Turn text into a part of a file's name."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.")
