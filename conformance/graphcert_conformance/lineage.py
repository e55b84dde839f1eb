"""Reading a session's provenance records."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from graphcert import Program
from graphcert.driver.target import Target
from graphcert.interface.failure import Cause
from graphcert.testing import Failure


class Record(NamedTuple):
    """One provenance record."""

    id: int | str
    parents: list[int | str]
    layer: str
    name: str
    operator: str


class Lineage:
    """A session's provenance records, as a graph.

    Raises `Failure` unless the records are well formed: complete, with ids of their own, and with no cycle.
    """

    def __init__(self, backend: Target, program: Program) -> None:
        with backend.open(program) as session:
            session.prepare()
            records = [_record(each) for each in session.provenance()]
        self.records = {record.id: record for record in records}
        if len(self.records) < len(records):
            raise broken("two records have the same id")
        for record in records:
            if missing := [parent for parent in record.parents if parent not in self.records]:
                raise broken(f"record {record.id!r} has the parent {missing[0]!r}, which is not a record")
        self.roots: dict[int | str, set[int | str]] = {}
        try:
            for number in TopologicalSorter({record.id: record.parents for record in records}).static_order():
                parents = self.records[number].parents
                self.roots[number] = set().union(*(self.roots[parent] for parent in parents)) if parents else {number}
        except CycleError as error:
            raise broken(f"records {error.args[1]} are their own ancestors") from None

    def having(self, **fields: str) -> Iterator[Record]:
        return (each for each in self.records.values() if all(getattr(each, key) == fields[key] for key in fields))


def broken(summary: str) -> Failure:
    return Failure(Cause.WRONG_VALUE, summary)


def _record(given: Any) -> Record:
    if not isinstance(given, dict) or not set(Record._fields) <= set(given):
        raise broken(f"a record must have the fields {', '.join(Record._fields)}, and {given!r} does not")
    record = Record(*(given[field] for field in Record._fields))
    has_ids = isinstance(record.parents, list) and all(isinstance(n, int | str) for n in (record.id, *record.parents))
    if not has_ids or not all(isinstance(text, str) for text in record[2:]):
        raise broken(f"ids must be numbers or strings, and the other fields strings, unlike in {given!r}")
    return record
