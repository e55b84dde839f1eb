"""From a wrong tensor to the node that is to blame, and to a small model that shows it."""

import contextlib
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphcert.driver.checks import check_graph
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.rules import ALLOWED, STABILITY, StrictRule
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.modelcheck.trial import MOST_RETURNED, Trial, saying
from graphcert.models.cutting import label, piece
from graphcert.ops.graph import Node
from graphcert.ops.registry import operator_named
from graphcert.results.records import Outcome

_PIECE_NODES = (1, 4, 16, 48)
_FOLLOWERS = 3  # of a node that is wrong only when fused
_REPRODUCERS = 3
_LISTED_NODES = 100


def cut(
    trial: Trial, node: Node, values: Arrays, count: int, rule: StrictRule | None = None
) -> Counterexample[GraphCase] | None:
    """The node and those before it, `count` in all, if they fail as a model of their own."""
    with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
        case = piece(trial.graph, values, filter(None, node.outputs), count)
        return Counterexample.of(
            trial.backend, partial(rule.strict_check if rule else check_graph, trial.backend), case
        )
    return None


def wrong_nodes(
    trial: Trial,
    name: str,
    wrong: Mapping[int, Failure],
    values: Arrays,
    case: GraphCase,
    rule: StrictRule | None = None,
) -> Outcome:
    """All are listed. The first few get the smallest piece of the model that fails by itself, or else the case."""
    statement, outcomes, lines = rule.statement if rule else ALLOWED, list[Outcome](), []
    for number, (position, failure) in enumerate(list(wrong.items())[:_LISTED_NODES]):
        node = trial.graph.nodes[position]
        lines.append(f"{'also wrong is' if number else 'the first wrong node is'} {label(node)}: {failure.summary}")
        counts = _PIECE_NODES[: 1 if rule else None] if trial.reduce and number < _REPRODUCERS else ()
        if found := next(filter(None, (cut(trial, node, values, count, rule) for count in counts)), None):
            outcomes.append(trial.reduced(name, found, statement))
            lines.append(_size_of(found.case))
        elif not number:
            outcomes.append(trial.failed(name, case, failure, statement))
            lines.append(_size_of(case))
    if len(wrong) > _LISTED_NODES:
        lines.append(f"And {len(wrong) - _LISTED_NODES} more nodes are wrong.")
    findings = list(dict.fromkeys(folder for each in outcomes for folder in each.result.findings))
    signatures = list(dict.fromkeys(signature for each in outcomes for signature in each.result.signatures))
    files = {path: content for each in outcomes for path, content in each.files.items()}
    return saying(Outcome(replace(outcomes[0].result, findings=findings, signatures=signatures), files), *lines)


def poor_nodes(trial: Trial, poor: Mapping[int, Failure], values: Arrays, case: GraphCase) -> list[Outcome]:
    """Each under the rule of its weakness."""
    by_rule: dict[StrictRule, dict[int, Failure]] = {}
    for position, failure in sorted(poor.items()):
        by_rule.setdefault(STABILITY[operator_named(trial.graph.nodes[position].op).weakness], {})[position] = failure
    return [wrong_nodes(trial, rule.id, nodes, values, case, rule) for rule, nodes in by_rule.items()]


def hidden_node(
    trial: Trial, name: str, case: GraphCase, failure: Failure, is_right: Callable[[Arrays], bool], values: Arrays
) -> Outcome:
    """For a case that goes wrong, though it `is_right` when every tensor is returned.

    Ever more tensors are returned, from the first on. The node to blame is the one whose result then puts it right.
    """
    nodes, returned = trial.graph.nodes, [value.name for value in case.model.graph.output]

    def is_cured(*by: Node) -> bool:
        by = by[bisect_left(range(len(by)), True, key=lambda at: _fit_in_one_run(trial, by[at:])) :]
        with contextlib.suppress(Unsupported, Failure):
            return is_right(
                trial.run(trial.observing([*returned, *(each for node in by for each in node.outputs if each)]))
            )
        return False

    hidden = [node for node in nodes if not set(node.outputs) <= {"", *returned}]
    position = bisect_left(range(len(hidden)), True, key=lambda at: is_cured(*hidden[: at + 1]))
    if position == len(hidden):
        return trial.failed(name, case, failure)
    if position == 0 and len(hidden) > 1 and is_cured(hidden[-1]):
        reason = "It is right once any inner tensor is returned too, as with a bad memory plan."
        return saying(trial.failed(name, case, failure), failure.summary, reason)
    node = hidden[position]
    heading = f"the wrong node is {label(node)}, or one that is fused with it: {failure.summary}"
    reason = "That is right once the node's result is returned too."
    made = set(node.outputs)
    followers: list[Node] = []
    for later in nodes:
        if made.intersection(later.inputs) and len(followers) < _FOLLOWERS:
            followers.append(later)
            made.update(later.outputs)
    cuts = (cut(trial, later, values, count) for later in followers if trial.reduce for count in _PIECE_NODES[1:3])
    if found := next(filter(None, cuts), None):
        return saying(trial.reduced(name, found), heading, reason, _size_of(found.case))
    return saying(trial.failed(name, case, failure), heading, reason, _size_of(case))


def _fit_in_one_run(trial: Trial, nodes: Sequence[Node]) -> bool:
    return len(nodes) == 1 or trial.elements(name for node in nodes for name in node.outputs) <= 2 * MOST_RETURNED


def _size_of(case: GraphCase) -> str:
    size = len(case.model.graph.node)
    return f"The reproducer has {size} {'node' if size == 1 else 'nodes'}."
