"""The rules that `check` and `hunt` apply to any graph. No suite defines them, so their ids are fixed here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from graphcert.driver.target import Target
from graphcert.estimates.drift import SUMS, judge_stability
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import op_name
from graphcert.ops.registry import FOREIGN, OPERATORS
from graphcert.ops.traits import Trait
from graphcert.oracle.case_judge import Judge, judge_case
from graphcert.oracle.evidence import Evidence

LARGE_FINDING = "hunt.large"  # which is replayed with threads, as it was found
ALLOWED = "Every output is one that ONNX allows."


@dataclass(frozen=True)
class StrictRule:
    """A rule that forbids one allowed deviation, so that a backend with that deviation fails this rule and no other."""

    id: str
    statement: str
    applies_to: Callable[[GraphCase], bool]
    strict_judge: Judge

    def judge(self, case: GraphCase, answers: Answers, numerics: Numerics) -> Evidence:
        """Raise `Failure` only for answers that would be right with the forbidden deviation."""
        try:
            judge_case(case, answers, numerics)
        except Failure as failure:
            raise CannotJudge("it fails under any reading") from failure
        return self.strict_judge(case, answers, numerics)

    def check(self, backend: Target, case: GraphCase) -> Evidence:
        if not self.applies_to(case):
            raise CannotJudge(f"it has no node that {self.id} is about")
        try:
            answers = backend.answers(case)
        except Failure as failure:
            raise CannotJudge("it gets no answers") from failure
        return self.judge(case, answers, backend.numerics)


def _has_casts(case: GraphCase) -> bool:
    return any(node.op_type == "Cast" for node in case.model.graph.node)


def _has_weakness(weakness: str, case: GraphCase) -> bool:
    nodes = case.model.graph.node
    known = [record for name in map(op_name, nodes) if (record := OPERATORS.get(name) or FOREIGN.get(name))]
    sums = Trait.ACCUMULATES | Trait.SUMS_PRODUCTS
    return any(
        each.poor_readings or (len(nodes) == 1 and (each.traits & sums or each.name in SUMS))
        for each in known
        if each.weakness == weakness
    )


_WEAKNESSES = {
    "overflow": "An exponential on the way to a moderate result does not overflow.",
    "variance": "A variance keeps its digits under a large mean.",
    "long-sum": "A long sum does not drift from its exact value.",
    "ties": "A coordinate that lies exactly on a pixel, or halfway between two, is rounded as the node says.",
    "fourier": "A long Fourier transform keeps its digits.",
    "rounded-operand": "A product that may round its first operand is off by no more than that explains.",
}
STABILITY = {
    name: StrictRule(f"stability.{name}", statement, partial(_has_weakness, name), judge_stability)
    for name, statement in _WEAKNESSES.items()
}
STRICT_RULES = (
    StrictRule(
        "cast.narrowing",
        "An explicit narrowing Cast really rounds.",
        _has_casts,
        partial(judge_case, strict_casts=True),
    ),
    *STABILITY.values(),
)


def is_built_in(requirement: str) -> bool:
    return any(requirement == rule.id for rule in STRICT_RULES) or requirement.startswith(("check.", "hunt."))
