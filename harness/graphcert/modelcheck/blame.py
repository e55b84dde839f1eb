"""From a wrong tensor to the node that is to blame, and to a small model that shows it.

`check.nodes` lists every node that is wrong on its own operands. The first three get a reproducer: the smallest piece
before the node that fails by itself, reduced further. If no piece of up to 48 nodes does, it is the model as it was
run.

For an error that vanishes when every tensor is returned, ever more tensors are returned until the answer is right. The
node whose result does that is named. The fault is in that node, or in one that the compiler fuses with it.
"""

import contextlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphcert.driver.checks import check_graph, check_stability
from graphcert.driver.target import Target
from graphcert.estimates.drift import error_and_allowance, estimate_node
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.rules import ALLOWED, STABILITY, StrictRule
from graphcert.interface.arrays import Arrays, overlaid
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.modelcheck.trial import MOST_RETURNED, Trial, saying
from graphcert.models.blockwise import is_plain_result
from graphcert.models.cutting import observing, piece
from graphcert.ops.graph import Graph, Node, needed_for
from graphcert.ops.registry import operator_named
from graphcert.oracle.bounds import Bounder, Deviation
from graphcert.oracle.judge import has_readings
from graphcert.oracle.observed import Coverage, ObservedJudge
from graphcert.results.records import Outcome, Verdict
from graphcert.results.waivers import joined

_PIECE_NODES = (1, 4, 16, 48)
_FOLLOWERS = 3  # of a node that is wrong only when fused
_REPRODUCERS = 3
LISTED_NODES = 100
_WORTH_A_TRY = 2**14  # elements


def judge_nodes(trial: Trial, graph: Graph, observed: Arrays, may_run: bool = True) -> Coverage:
    """Judge each node of the trial's graph, or of a part of it, from the tensors that the backend has returned."""
    given, values = {**graph.constants, **trial.case.inputs}, overlaid(observed, trial.values)

    def fails_alone(node: Node) -> bool:
        return may_run and bool(cut(trial, node, values, 1))

    def is_plainly_right(node: Node) -> bool:
        """Spare a node with many elements its bounds, where its operands were returned and its result is our own."""
        names = [name for name in (*node.inputs, *node.outputs) if name]
        is_known = all(name in observed or name in given for name in names) and not trial.layers
        return is_known and values[names[-1]].size >= _WORTH_A_TRY and is_plain_result(node, overlaid(observed, given))

    def judged(deviation: Deviation) -> Coverage:
        bounder, estimate = Bounder(trial.numerics, deviation=deviation), partial(estimate_node, trial.numerics)
        return ObservedJudge(
            graph,
            given,
            observed,
            bounder,
            estimate,
            fails_alone=fails_alone,
            inside_layers=trial.inside_layers - observed.keys(),
            is_plainly_right=is_plainly_right,
            measure=error_and_allowance,
        ).coverage()

    coverage = judged(Deviation.ACCURATE)
    if coverage.wrong and has_readings(graph.nodes, Deviation.LEGAL):
        illegal = judged(Deviation.LEGAL).wrong
        coverage.poor |= {at: failure for at, failure in coverage.wrong.items() if at not in illegal}
        coverage.wrong = illegal
    return coverage


def cut(
    trial: Trial, node: Node, values: Arrays, count: int, rule: StrictRule | None = None
) -> Counterexample[GraphCase] | None:
    """Return the node and those before it, `count` in all, if they fail as a model of their own.

    A quantised layer counts as one node.
    """
    graph = trial.graph
    if count == 1 and (layer := trial.layers.get(node.outputs[0])):
        graph, count = replace(graph, nodes=layer.nodes), len(layer.nodes)
    with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
        case = piece(graph, values, filter(None, node.outputs), count)
        return Counterexample.of(trial.backend, check_stability if rule else check_graph, case)
    return None


def accusation(label: str, failure: Failure, is_first: bool) -> str:
    """Write one line of a list of wrong nodes."""
    return f"{'the first wrong node is' if is_first else 'also wrong is'} {label}: {failure.summary}"


def wrong_nodes(
    trial: Trial,
    name: str,
    wrong: Mapping[int, Failure],
    values: Arrays,
    case: GraphCase,
    rule: StrictRule | None = None,
) -> Outcome:
    """List the wrong nodes. The first, and those with the largest errors, get a reproducer.

    So do the others, as long as all are waived: a waiver excuses only a node that was held against it.
    """
    statement, outcomes, lines = rule.statement if rule else ALLOWED, list[Outcome](), []
    first, *others = wrong
    worst = sorted(others, key=lambda at: -wrong[at].error)[: (_REPRODUCERS - 1) * bool(trial.inquiry.budget.calls)]
    listed = dict.fromkeys([first, *worst, *others[: LISTED_NODES - 1]])
    for position in listed:
        node, failure = trial.graph.nodes[position], wrong[position]
        lines.append(accusation(trial.label(node), failure, is_first=not outcomes))
        if position in (first, *worst) or all(each.result.verdict == Verdict.WAIVED for each in outcomes):
            found = Counterexample(
                trial.backend, partial(_check_node, trial, node, bool(rule)), case, failure, is_fixed=True
            )
            pieces = (cut(trial, node, values, count, rule) for count in _PIECE_NODES[: 1 if rule else None])
            outcomes.append(trial.investigated(name, found, statement, filter(None, pieces)))
            lines += outcomes[-1].result.message.splitlines()[1:]
            lines += [f"That is waived by {each.source}." for each in outcomes[-1].result.waivers[:1]]
    if more := len(wrong) - len(listed):
        lines.append(f"And {more} more nodes are wrong.")
    results = [each.result for each in outcomes]
    leading = min(results, key=lambda each: each.verdict == Verdict.WAIVED)
    result = replace(
        leading,
        verdict=Verdict.FAIL if more else leading.verdict,
        findings=list(dict.fromkeys(finding for each in (leading, *results) for finding in each.findings)),
        signatures=list(dict.fromkeys(signature for each in results for signature in each.signatures)),
        occurrences=[found for each in results for found in each.occurrences],
        waivers=joined(waiver for each in results for waiver in each.waivers),
    )
    return saying(Outcome(result, {path: content for each in outcomes for path, content in each.files.items()}), *lines)


def _check_node(trial: Trial, node: Node, may_be_poor: bool, backend: Target, case: GraphCase) -> None:
    """Run the model again with every tensor returned, and judge one node from its operands there."""
    observed, graph = trial.every_tensor(backend), trial.graph
    nodes = needed_for(graph.nodes, filter(None, node.outputs))[0][-_PIECE_NODES[2] :]
    coverage = judge_nodes(trial, replace(graph, nodes=tuple(nodes), outputs={}), observed)
    if failure := (coverage.wrong | (coverage.poor if may_be_poor else {})).get(len(nodes) - 1):
        raise failure


def poor_nodes(trial: Trial, poor: Mapping[int, Failure], values: Arrays, case: GraphCase) -> list[Outcome]:
    """Report each node under the rule of its weakness."""
    by_rule: dict[StrictRule, dict[int, Failure]] = {}
    for position, failure in sorted(poor.items()):
        by_rule.setdefault(STABILITY[operator_named(trial.graph.nodes[position].op).weakness], {})[position] = failure
    return [wrong_nodes(trial, rule.id, nodes, values, case, rule) for rule, nodes in by_rule.items()]


def hidden_node(
    trial: Trial, name: str, case: GraphCase, failure: Failure, judge: Callable[[Arrays], object], values: Arrays
) -> Outcome:
    """Explain a case that this `judge` fails, though each node is right when every tensor is returned.

    Ever more tensors are returned, from the first on. The node to blame is the one whose result then puts it right.
    """
    nodes, returned = trial.graph.nodes, [value.name for value in case.model.graph.output]

    def is_cured(*by: Node) -> bool:
        by = by[bisect_left(range(len(by)), True, key=lambda at: _fit_in_one_run(trial, by[at:])) :]
        observing_case = trial.observing([*returned, *(each for node in by for each in node.outputs if each)])
        with contextlib.suppress(Unsupported, Failure):
            judge(trial.run(trial.backend, observing_case))
            return True
        return False

    def explained(found: GraphCase, *lines: str, pieces: Iterable[Counterexample[GraphCase]] = ()) -> Outcome:
        outcome = trial.investigated(name, trial.shown_by(judge, found, failure), ALLOWED, pieces, are_proven=True)
        return saying(outcome, *lines, *outcome.result.message.splitlines()[1:]) if lines else outcome

    if is_cured():  # so it needs the earlier runs, or does not come back at all
        if case is trial.case and trial.earlier:
            return explained(trial.sequence, failure.summary, "It is right without the runs before it.")
        return explained(case)
    hidden = [node for node in nodes if not set(node.outputs) <= {"", *returned}]
    position = bisect_left(range(len(hidden)), True, key=lambda at: is_cured(*hidden[: at + 1]))
    if position == len(hidden):
        return explained(case)
    if position == 0 and len(hidden) > 1 and is_cured(hidden[-1]):
        reason = "It is right once any inner tensor is returned too, as with a bad memory plan."
        return explained(case, failure.summary, reason)
    node = hidden[position]
    made = set(node.outputs)
    followers: list[Node] = []
    for later in nodes:
        if made.intersection(later.inputs) and len(followers) < _FOLLOWERS:
            followers.append(later)
            made.update(later.outputs)

    def has_same_cure(found: Counterexample[GraphCase]) -> bool:
        if not any(node.outputs[0] in inner.output for inner in found.case.model.graph.node):
            return False
        return not found.on(replace(found.case, model=observing(found.case.model, filter(None, node.outputs), values)))

    cuts = (cut(trial, later, values, count) for later in followers for count in _PIECE_NODES[1:3])
    return explained(
        case,
        f"the wrong node is {trial.label(node)}, or one that is fused with it: {failure.summary}",
        "That is right once the node's result is returned too.",
        pieces=(each for each in cuts if each and has_same_cure(each)),
    )


def _fit_in_one_run(trial: Trial, nodes: Sequence[Node]) -> bool:
    return len(nodes) == 1 or trial.elements(name for node in nodes for name in node.outputs) <= 2 * MOST_RETURNED
