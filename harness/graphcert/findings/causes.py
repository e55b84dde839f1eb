"""What further trials of a reduced failure have shown, and so which failures go together and which come first.

Failures are grouped by the first of these that applies: a general cause that further trials confirm; a refusal's
message, apart from names and numbers; the passes, and the operators that are left after reduction.

A group is not a signature. Waivers rest on signatures, which say only what went wrong. Groups also use the backend's
passes, which come and go between its versions.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphcert.findings.fingerprint import KINDS_OF_ELEMENT, Fingerprint, element_types
from graphcert.findings.hints import Changes, as_arguments
from graphcert.findings.rules import STRICT_RULES
from graphcert.interface.cases import Case
from graphcert.interface.failure import Cause, Failure
from graphcert.reduce.smaller_graphs import STAND_IN
from graphcert.results.records import rule_id
from graphcert.tensors import types as t

_COMMON_TYPES = {t.FLOAT32, t.FLOAT16, t.BFLOAT16, t.INT8, t.UINT8, t.INT32, t.INT64, t.BOOL}
_SILENT = (Cause.WRONG_VALUE, Cause.WRONG_SHAPE, Cause.WRONG_TYPE, Cause.UNSTABLE, Cause.NOT_REFUSED)
_RARE_VALUES = {"empty", "not finite"}
_DISTINCTIVE_WORDS, _QUOTED_WORDS = 4, 12  # of a message
_IN_WORDS = {
    "flushes_subnormals": "subnormal numbers are flushed",
    "integer_bits": "integers beyond int32 are computed in 32 bits",
    "finite_only": "infinities and NaN are not kept",
}
_FILLERS = {"node", "name", "op_type", "optype", "compile", "run", "raised"}


@dataclass(frozen=True)
class Diagnosis:
    """A failure, with what makes it go away: fewer `passes` or `threads`, or another `declaration`."""

    case: Case
    failure: Failure
    fingerprint: Fingerprint
    passes: list[str] | None = None
    declaration: Changes = field(default_factory=dict)
    general_cause: str | None = None
    threads: int | None = None
    is_in_baseline: bool = False

    def notes(self) -> Iterator[str]:
        if self.is_in_baseline:
            yield "The same translation fails in the plain framework on the CPU, so the bug is its own or graphcert's."
        if self.passes:
            yield f"It goes away without {' and '.join(self.passes)}."
        if self.threads:
            yield f"It was run with threads={self.threads}, and is right with threads=1."
        if self.general_cause:
            yield f"It has a general cause: {self.general_cause}."
        if self.declaration:
            declared = f"Numerics({as_arguments(self.declaration)})"
            yield f"It would pass with {declared}; `graphcert probe` shows how the backend computes."

    def title(self, requirement: str) -> str:
        """Describe the failure in a few words, for a list of findings."""
        if self._one_cause:
            return self._one_cause
        if _is_strict(requirement):
            return rule_id(requirement) + self._without
        if self.fingerprint.operators is None:
            subject = f"a session ({self.fingerprint.rule or rule_id(requirement)})"
        else:
            subject = ", ".join(sorted(self.fingerprint.kinds - {STAND_IN} or self.fingerprint.kinds))
        kind = "wrong result" if self.failure.cause in _SILENT else self.failure.cause
        return f"{kind} in {subject}{self._without}"

    def group(self, requirement: str) -> str:
        """Return a text that is the same for failures that are taken to have one cause."""
        title, operators = self.title(requirement), self.fingerprint.operators or ()
        cause = self.failure.cause
        if self._one_cause or _is_strict(requirement) or cause in (Cause.CRASH, Cause.TIMEOUT):
            return title
        if cause is not Cause.REFUSED:
            return title + self._conditions()
        words = [word for word in self.fingerprint.symptom.words if word.lower() not in _FILLERS]
        general = [word for word in words if not any(op in word for op in operators)][-_QUOTED_WORDS:]
        # A message that names the operator may be all that the backend ever says, unless a pass is behind it.
        is_general = len(general) >= _DISTINCTIVE_WORDS and (self.passes or general == words[-_QUOTED_WORDS:])
        return f"{f'refused{self._without}' if is_general else title}: {' '.join(general)}"

    @property
    def _one_cause(self) -> str | None:
        """The cause in words, if it is one that makes many operators fail at once."""
        for name in ("float64_in", "float32_in"):
            if name in self.declaration:
                return f"{name.removesuffix('_in')} is computed in {self.declaration[name]}"
        named = (words for name, words in _IN_WORDS.items() if self.declaration.keys() == {name})
        return self.general_cause or next(named, None)

    @property
    def _without(self) -> str:
        return f", goes away without {' and '.join(self.passes)}" if self.passes else ""

    def priority(self, requirement: str) -> int:
        """Rank the failure from 1, the most serious, to 5. `Result.priority` says what each rank means."""
        if self.failure.cause not in _SILENT:
            return 4 if self.failure.cause is Cause.REFUSED else 3
        if _is_strict(requirement) or (self.declaration and not self.passes):
            return 5
        is_rare = self.general_cause or _RARE_VALUES & self.fingerprint.condition_names
        return 2 if is_rare or not element_types(self.case) <= _COMMON_TYPES else 1

    def _conditions(self) -> str:
        """Name what the failure needs, or its kinds of element if nothing else tells two wrong kernels apart."""
        names = self.fingerprint.needs
        if not (names or self.passes) and self.failure.cause is Cause.WRONG_VALUE:
            names = set(KINDS_OF_ELEMENT & self.fingerprint.condition_names)
        return f" [{', '.join(sorted(names))}]" if names else ""


def _is_strict(requirement: str) -> bool:
    return any(rule.id == rule_id(requirement) for rule in STRICT_RULES)
