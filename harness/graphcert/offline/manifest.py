"""The manifest of an export: how its cases were drawn, and the digest of each file."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from onnx import ModelProto

from graphcert.interface.arrays import Arrays, fed_inputs
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import nestings
from graphcert.interface.errors import SetupError
from graphcert.models.answers import case_files, read_value
from graphcert.models.testdata import MODEL_FILE, read_bytes
from graphcert.results.files import read_record
from graphcert.results.records import Claimed

FORMAT = 1
MANIFEST_FILE, CASES_FOLDER = "manifest.json", "cases"


@dataclass(frozen=True)
class Entry:
    """One exported case. `files` has the SHA-256 of its model and of each input."""

    folder: str
    files: dict[str, str]


@dataclass(kw_only=True)
class Manifest:
    """How an export was drawn. `generator` is a digest of the code that did it, and `cases` go by requirement."""

    format: int = FORMAT
    backend: str
    seed: int
    effort: str
    only: list[str]
    skip: list[str] = field(default_factory=list)
    inference_only: bool = False
    claim: list[str]
    custom_claims: list[Claimed] = field(default_factory=list)  # so that judging does not need their files
    versions: dict[str, str]
    suite: str
    generator: str = ""
    cases: dict[str, list[Entry]] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.cases.values() for entry in entries]


def digests_of(case: GraphCase) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in case_files(case).items()}


def stored_case(folder: Path, entry: Entry) -> GraphCase:
    """Read an exported case, whose files are known to be unaltered."""
    folder /= entry.folder
    model = ModelProto.FromString(read_bytes(folder / MODEL_FILE))
    containers, runs = nestings(model.graph.input), list[Arrays]()
    while (data := folder / f"test_data_set_{len(runs)}").is_dir() or not runs:
        paths = {name: data / f"input_{index}.pb" for index, name in enumerate(fed_inputs(model))}
        runs.append({name: read_value(path, containers.get(name)) for name, path in paths.items()})
    case = GraphCase(model, runs[0], runs[1:])
    if case_files(case).keys() != entry.files.keys():
        raise SetupError(f"the outputs are rejected, since {folder} has other inputs than {MANIFEST_FILE} lists")
    return case


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise SetupError(f"{folder} is not an export: it has no {MANIFEST_FILE}")
    manifest = read_record(path, Manifest, FORMAT, "manifest")
    for name in (f"{entry.folder}/{name}" for entry in manifest.entries for name in entry.files):
        if not re.fullmatch(rf"{CASES_FOLDER}(/\w[\w.-]{{0,200}})+", name):
            raise SetupError(f"{path} refers to {name!r}, which is not under {CASES_FOLDER}/")
    for claim in (each for each in manifest.custom_claims if not (each.is_custom and each.title in manifest.claim)):
        raise SetupError(f"{path} defines {claim.title}, which is not a custom claim that it asks for")
    return manifest


def altered_files(folder: Path, manifest: Manifest) -> Iterator[Path]:
    """Find the models and inputs that came back changed. They need not come back at all."""
    for entry in manifest.entries:
        for name, wanted in entry.files.items():
            if (path := folder / entry.folder / name).is_file():
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != wanted:
                        yield path
