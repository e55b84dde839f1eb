"""The signature of a failure: a short text that stays the same for one bug, and that a waiver names."""

from collections.abc import Sequence

from graphcert.findings.grouping import symptom, traits
from graphcert.generate.validation import INVALID
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import Cause, Failure
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph

_QUOTED_WORDS = 10


def signatures(case: Case, failure: Failure, severities: Sequence[str]) -> list[str]:
    """One for each severity among the wrong elements, so that a new error does not hide in a known one's tensor."""
    subject = _pattern(case) if isinstance(case, GraphCase) else "session"
    if failure.cause in (Cause.REFUSED, Cause.CRASH):
        subject += ": " + " ".join(symptom(failure).split()[1:][-_QUOTED_WORDS:])
    elif "rule" in failure.details:
        subject += f": {failure.details['rule']}"
    causes = [f"{failure.cause} ({severity})" for severity in severities if failure.cause is Cause.WRONG_VALUE]
    return [" ".join(f"{cause}: {subject}".split()) for cause in causes or [failure.cause]]


def _pattern(case: GraphCase) -> str:
    operators = ", ".join(dict.fromkeys(node.op_type for node in case.model.graph.node))
    try:
        graph = Graph.from_model(case.model)
        shown = traits(graph.nodes, Evaluator().tensors(graph, case.inputs))
    except INVALID:
        return operators
    return f"{operators} [{', '.join(sorted({*shown, *['later run'] * bool(case.later)}))}]"
