"""The rules that `check` and `hunt` apply to any graph. No suite defines them, so their ids are fixed here."""

from graphcert.driver.checks import AnsweredCase, check_graph, outputs_of
from graphcert.driver.target import Target
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.oracle.evidence import Evidence

ALLOWED = "Every output is one that ONNX allows."
NARROWING, NARROWING_RULE = "cast.narrowing", "An explicit narrowing Cast really rounds."


def is_built_in(requirement: str) -> bool:
    return requirement == NARROWING or requirement.startswith(("check.", "hunt."))


def has_casts(case: GraphCase) -> bool:
    return any(node.op_type == "Cast" for node in case.model.graph.node)


def check_narrowing(backend: Target, case: GraphCase) -> Evidence:
    """Raises `Failure` only for outputs that would be right if a Cast could keep extra precision."""
    try:
        answered = AnsweredCase.with_answers(case, outputs_of(backend, case))
        check_graph(backend, answered)
    except Failure as failure:
        raise CannotJudge("it fails under any reading of its casts") from failure
    return check_graph(backend, answered, strict_casts=True)
