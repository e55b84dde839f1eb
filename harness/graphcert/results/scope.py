"""How much of ONNX a backend's declaration is. Only what was tried counts, whatever the declaration names.

- A requirement drops out only if the backend refused and failed none of its cases, and `op_types`, `element_types`,
  `opset`, `size_limits`, `containers` or the numerics leave too few for a verdict. Graphs are drawn without regard to
  `op_types`, so with a short list few of them fit. The search takes minutes, and what it finds depends on the seed and
  the effort.
- The share counts the `op` requirements, one for each operator in each type, among all that the suite has. It is
  rounded down. A pair counts only if it ran: `Equal` does not without `bool`. An operator in `op_types` that ran in no
  requirement of its own is named as not tried.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphcert.results.records import BackendRecord, Claimed, Result, Verdict
from graphcert.results.text import listed

PAIR = re.compile(r"op\.(\w+)\[(\w+)\]")  # the id of one operator in one type
_OWN_REQUIREMENT = re.compile(r"(?:op\.|large\.|rng\.random-node\[)([A-Z]\w*)")


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The types in which each operator was tried. They make `pairs` of the `all_pairs` that the suite has.

    `untried` has the operators that the backend names, and that ran in no requirement of their own.
    """

    operators: dict[str, list[str]]
    opset: int
    pairs: int
    all_pairs: int
    share: str
    untried: list[str]

    def clauses(self) -> Iterator[str]:
        types = list(dict.fromkeys(name for names in self.operators.values() for name in names))
        yield f"{self.pairs:,} of {self.all_pairs:,} pairs of an operator and a type"
        if self.operators:
            yield f"{listed(list(self.operators))} in {listed(types)}, up to opset {self.opset}"
        if self.untried:
            yield f"declared but not tried alone: {listed(self.untried)}"


def scope_of(run: BackendRecord, claim: Claimed, results: Sequence[Result]) -> Scope:
    """Measure a claim that follows the declaration, from the results of its members."""
    # What the backend refuses altogether is no part of its share, even with a waiver.
    ids = sorted(each.id for each in results if each.verdict != Verdict.UNSUPPORTED)
    operators: dict[str, list[str]] = {}
    for pair in filter(None, map(PAIR.fullmatch, ids)):
        operators.setdefault(pair[1], []).append(pair[2])
    tried = {match[1] for match in map(_OWN_REQUIREMENT.match, ids) if match}
    pairs, all_pairs = sum(map(len, operators.values())), sum(bool(PAIR.fullmatch(x)) for x in claim.requirements)
    tenths = 1000 * pairs // max(all_pairs, 1)  # rounded down, so that only the whole is 100%
    return Scope(
        operators=operators,
        opset=run.opset,
        pairs=pairs,
        all_pairs=all_pairs,
        share=f"{tenths / 10:g}%" if tenths or not pairs else "under 0.1%",
        untried=[name for name in run.op_types or () if not name.startswith("-") and name not in tried],
    )
