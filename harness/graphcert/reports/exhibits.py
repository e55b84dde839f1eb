"""A stored finding, as the report shows it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from onnx import ModelProto

from graphcert.findings.writing import FORMAT
from graphcert.interface.codec import decode
from graphcert.interface.errors import SetupError, one_line
from graphcert.interface.failure import WrongMap
from graphcert.models.testdata import MODEL_FILE
from graphcert.reports.diagram import Diagram, diagram
from graphcert.reports.grids import Grid, grid
from graphcert.reports.plots import Gauge, Plot, gauge, number, plot
from graphcert.results.files import ACCOUNT_FILE, FINDING_FILE, read_json

_MOST_TEXT = 20_000


@dataclass(frozen=True)
class Element:
    index: list[int]
    actual: str
    lo: str
    hi: str
    expected: str

    @property
    def gauge(self) -> Gauge | None:
        return gauge(number(self.lo), number(self.hi), number(self.actual))


@dataclass(frozen=True)
class Details:
    tensor: str = ""
    step: int | None = None
    rule: str = ""
    elements: list[Element] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    map: WrongMap | None = None
    course: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Exhibit:
    """A finding as the report shows it. If the finding cannot be read, `summary` says why."""

    path: str
    summary: str
    rule: str = ""
    cause: str = ""
    signatures: list[str] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)
    details: Details = field(default_factory=Details)
    graph: Diagram | None = None
    account: str = ""
    grids: list[Grid] = field(default_factory=list)

    @property
    def plots(self) -> list[Plot]:
        details, first = self.details, next(iter(self.details.elements), None)
        plots = [plot("The loss", details.course.get("loss", ()))]
        if first:
            title, bound = f"{details.tensor}{first.index or ''}", (number(first.lo), number(first.hi))
            plots.insert(0, plot(title, details.course.get("element", ()), bound))
        return [each for each in plots if each]


def exhibit(folder: Path, finding: str) -> Exhibit:
    try:
        paths = [folder / finding / name for name in (FINDING_FILE, MODEL_FILE, ACCOUNT_FILE)]
        record_path, model_path, account_path = paths
        if any(not path.resolve().is_relative_to(folder.resolve()) for path in paths):
            raise ValueError("it links to a file outside the result folder")
        record: dict[str, Any] = read_json(record_path, FORMAT, "finding")
        details = msgspec.convert(decode(record["details"], lambda name: b""), Details)
        # A case that is too large is not kept, and an empty model has no diagram.
        model = ModelProto.FromString(model_path.read_bytes() if model_path.exists() else b"")
        return Exhibit(
            path=finding,
            **{key: str(record[key]) for key in ("summary", "rule", "cause")},
            signatures=msgspec.convert(record.get("signatures", []), list[str]),
            passes=msgspec.convert(record.get("passes") or [], list[str]),
            details=details,
            grids=[grid(details.map["shape"], each) for each in details.map["pictures"]] if details.map else [],
            graph=diagram(model, details.tensor),
            account=account_path.read_text(encoding="utf-8", errors="replace")[:_MOST_TEXT],
        )
    except (DecodeError, LookupError, OSError, SetupError, TypeError, ValueError, msgspec.ValidationError) as error:
        return Exhibit(finding, f"This finding cannot be read: {one_line(error)}")
