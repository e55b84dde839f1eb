"""Finding a node that is wrong only when it is fused with the next, in a model that rounds its activations.

Such a model turns a change in the last bit into noise of a few percent within a few nodes, in which a slight error
would drown. So each node is run with just those whose results it reads, all fed with what the backend gave before.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.estimates.drift import unrounded_node
from graphcert.estimates.perturbation import Perturber
from graphcert.estimates.scaling import require_right_scale
from graphcert.findings.counterexample import Counterexample
from graphcert.interface.arrays import Array, Arrays, overlaid
from graphcert.interface.cases import GraphCase
from graphcert.interface.failure import Failure
from graphcert.interface.progress import counted
from graphcert.interface.thresholds import SLIGHT
from graphcert.modelcheck.trial import MOST_RETURNED, Trial, judged, saying
from graphcert.models.cutting import folded, stretch_case, stretches
from graphcert.ops.graph import Node
from graphcert.oracle.distance import Distance
from graphcert.oracle.evidence import Evidence
from graphcert.results.records import Outcome
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of

PAIRS = "check.pairs"
_LAST_BITS = 16  # ULP, by which a fused pair of nodes may differ without further thought


class PairCheck:
    """The runs of one trial that each hide some results. What reads those is compared with the `observed` tensors."""

    def __init__(self, trial: Trial, observed: Arrays) -> None:
        self._trial, self._observed, self._values = trial, observed, overlaid(observed, trial.values)
        self._makers = {name: node for node in trial.graph.nodes for name in node.outputs if name}
        self._weights = folded(trial.graph)

    def outcome(self, run: Callable[[GraphCase], Arrays | Outcome]) -> Outcome:
        """Judge all pairs. `run` gives the outputs of a case, or the outcome if it has none."""
        trial, evidence = self._trial, Evidence()
        for hidden in self._turns():
            for nodes in stretches(trial.graph, self._values, MOST_RETURNED // 2):
                if isinstance(returned := run(self._case(nodes, hidden)), Outcome):
                    return returned
                made = {name for node in nodes for name in node.outputs}
                for node in counted("judging pairs of nodes", nodes, len(nodes)):
                    before = [self._makers[name] for name in node.inputs if name in hidden and name in made]
                    names = [name for name in node.outputs if name in returned]
                    if not (names and (before or not hidden.isdisjoint(node.outputs))):
                        continue
                    pair = [*{id(each): each for each in before}.values(), node]
                    try:
                        evidence += self._judge(pair, names, returned)
                    except Failure as failure:
                        return self._blamed(pair, names, hidden, failure)
        return judged(PAIRS, evidence, "each node was also run fused with those before it")

    def _turns(self) -> Iterator[set[str]]:
        """Yield sets of tensors to hide, so that each is hidden once, and never with one that it is computed from."""
        graph, turns = self._trial.graph, dict[str, int]()
        kept = {*self._weights, *graph.outputs}
        for node in graph.nodes:
            taken = {turns[name] for name in node.inputs if name in turns}
            floats = (x for x in node.outputs if x and x not in kept and type_of(self._values[x]).is_float)
            turns |= dict.fromkeys(floats, min(set(range(len(taken) + 1)) - taken))
        return ({name for name in turns if turns[name] == turn} for turn in sorted(set(turns.values())))

    def _case(self, nodes: Sequence[Node], hidden: Collection[str]) -> GraphCase:
        """Make a case in which each node reads only the `hidden` results of others, and is fed the rest."""
        graph, weights = self._trial.graph, self._weights
        fed = {x: f"{x}/fed" for node in nodes for x in node.outputs if x and x not in hidden and x not in weights}
        cut = [replace(node, inputs=tuple(fed.get(name, name) for name in node.inputs)) for node in nodes]
        read = {name for node in cut for name in node.inputs}
        values = overlaid({new: self._values[old] for old, new in fed.items() if new in read}, self._values)
        returned = [name for node in nodes for name in node.outputs if name in fed or (name and name not in read)]
        return stretch_case(graph, cut, values, returned)

    def _judge(self, pair: Sequence[Node], names: Sequence[str], returned: Arrays) -> Evidence:
        size = sum(returned[name].size for name in names)
        if all(_are_alike(returned[name], self._observed[name]) for name in names):
            return Evidence(size, size)
        made, node = {name for each in pair for name in each.outputs}, pair[-1]
        given = {name: self._values[name] for each in pair for name in each.inputs if name and name not in made}
        graph = replace(self._trial.graph, nodes=tuple(pair), constants={})
        ensembles = dict(Perturber(graph, given, self._trial.numerics, self._observed).ensembles(names))
        evidence = sum((each.judge(name, returned[name]) for name, each in ensembles.items()), Evidence())
        operands = {name: self._values[name] for name in node.inputs if name}
        unrounded = unrounded_node(node, operands)
        for hidden in (name for name in dict.fromkeys(node.inputs) if name and name in made):
            usual, scaled = (unrounded({hidden: as_float64(operands[hidden]) * each}) for each in (1, 1 + SLIGHT))
            for name, each in ((name, each) for name, each in ensembles.items() if each.type.is_float):
                error, effect = as_float64(returned[name]) - each.centre, (scaled[name] - usual[name]) / SLIGHT
                require_right_scale(name, error, effect, each.deviation, hidden)
        return evidence + Evidence(size - evidence.elements)

    def _blamed(self, pair: Sequence[Node], names: Sequence[str], hidden: Collection[str], failure: Failure) -> Outcome:
        """Name the node whose result puts the pair right by being returned."""
        trial, judge = self._trial, partial(self._judge, pair, names)
        case = self._case(pair, hidden)

        def is_cured_by(node: Node) -> bool:
            others = {name for name in hidden if name not in node.outputs}
            return not Counterexample.of(trial.backend, lambda *both: judge(trial.run(*both)), self._case(pair, others))

        culprit = next(filter(is_cured_by, pair[:-1]), pair[-1]) if len(pair) > 2 else pair[0]
        others = f", or {trial.label(pair[-1])} when fused with it" * (culprit is not pair[-1])
        outcome = trial.investigated(PAIRS, trial.shown_by(judge, case, failure))
        first = f"the wrong node is {trial.label(culprit)}{others or ', when it is fused'}"
        return saying(outcome, f"{first}: {failure.summary}, by an estimate", *outcome.result.message.splitlines()[1:])


@np.errstate(all="ignore")
def _are_alike(ours: Array, theirs: Array) -> bool:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    type_ = type_of(theirs)
    share = type_.epsilon * (1 if type_.is_coarse else _LAST_BITS) if type_.is_float else 0
    return Distance.between(ours, theirs).is_within(share)
