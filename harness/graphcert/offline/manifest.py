"""The manifest of an export: how its cases were drawn, and the digest of each file."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import SetupError
from graphcert.models.answers import case_files
from graphcert.results.files import read_record

FORMAT = 1
MANIFEST_FILE, CASES_FOLDER = "manifest.json", "cases"


@dataclass(frozen=True)
class Entry:
    """One exported case. `files` has the SHA-256 of its model and of each input."""

    folder: str
    files: dict[str, str]


@dataclass(kw_only=True)
class Manifest:
    """`cases` has the entries of each requirement."""

    format: int = FORMAT
    backend: str
    seed: int
    effort: str
    only: list[str]
    claim: list[str]
    versions: dict[str, str]
    suite: str
    cases: dict[str, list[Entry]] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.cases.values() for entry in entries]


def digests_of(case: GraphCase) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in case_files(case).items()}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise SetupError(f"{folder} is not an export: it has no {MANIFEST_FILE}")
    manifest = read_record(path, Manifest, FORMAT, "manifest")
    for name in (f"{entry.folder}/{name}" for entry in manifest.entries for name in entry.files):
        if not re.fullmatch(rf"{CASES_FOLDER}(/\w[\w.-]{{0,200}})+", name):
            raise SetupError(f"{path} refers to {name!r}, which is not under {CASES_FOLDER}/")
    return manifest


def altered_files(folder: Path, manifest: Manifest) -> Iterator[Path]:
    """Find the models and inputs that came back changed. They need not come back at all."""
    for entry in manifest.entries:
        for name, wanted in entry.files.items():
            if (path := folder / entry.folder / name).is_file():
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != wanted:
                        yield path
