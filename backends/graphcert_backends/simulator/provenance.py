"""Where each operator came from."""

from collections.abc import Iterable
from typing import Any


class Provenance:
    """A growing list of records. Each pass adds one for each operator that it makes, under those that it came from."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []

    def add(self, layer: str, name: str, operator: str, parents: Iterable[int] = ()) -> int:
        number = len(self.records)
        self.records.append(
            {"id": number, "parents": list(parents), "layer": layer, "name": name, "operator": operator}
        )
        return number
