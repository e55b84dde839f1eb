"""A tolerance for a whole deep graph, on which worst-case bounds say nothing.

The graph is computed in float64, and again several times with every result pushed as far as its own rounding could
take it. How far those runs drift from the first shows how the graph amplifies errors. That is an estimate and no
proof, so it is given a wide margin.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, walk
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64, ElementType, type_of

_RANDOM_RUNS = 5  # beside one that always errs upwards
_MARGIN = 4


@dataclass(frozen=True)
class _Runs:
    """One tensor in the plain run and in the perturbed ones."""

    type: ElementType
    centre: Array
    perturbed: list[Array]  # none if they all equal the centre

    def point(self) -> Interval:
        return Interval.between(self.type, *[as_float64(self.centre) if self.type.is_float else self.centre] * 2)

    def envelope(self) -> Interval:
        if not self.perturbed:
            return self.point()
        drifts = np.abs(np.where(np.equal(self.perturbed, self.centre), 0.0, np.subtract(self.perturbed, self.centre)))
        drift = np.asarray(drifts.max(axis=0))
        # All runs may by chance stay close at one element, so none is held tighter than is typical of the tensor.
        typical = np.median(finite) if (finite := drift[np.isfinite(drift) & (drift > 0)]).size else 0.0
        reach, is_lost = _MARGIN * np.maximum(drift, typical), ~np.isfinite(drift)
        return Interval.between(self.type, self.centre - reach, self.centre + reach, undefined=is_lost)


@np.errstate(all="ignore")
def envelopes(graph: Graph, inputs: Arrays, numerics: Numerics) -> tuple[dict[str, Interval], str]:
    """The acceptable values of each tensor that has an estimate, and the first reason why another has none."""
    given, generator = {**graph.constants, **inputs}, np.random.default_rng(0)
    runs: dict[str, _Runs] = {}
    found: dict[str, Interval] = {}
    reasons = []
    for _, node, spent in walk(graph):
        if all(name in runs or name in given for name in node.inputs if name):
            try:
                operands = {
                    name: runs.get(name) or _Runs(type_of(given[name]), given[name], []) for name in node.inputs if name
                }
                _advance(node, operands, numerics, generator, runs, found)
            except (CannotJudge, InvalidGraph) as gap:
                reasons.append(f"at {node.op} {node.name or node.outputs[0]}, {gap}")
        for name in spent:
            runs.pop(name, None)
    return found, reasons[0] if reasons else ""


def _advance(
    node: Node,
    operands: dict[str, _Runs],
    numerics: Numerics,
    generator: Generator,
    runs: dict[str, _Runs],
    found: dict[str, Interval],
) -> None:
    local = Bounder(numerics).node(node, {name: each.point() for name, each in operands.items()})
    jumps = has_trait(node.op, Trait.JUMPS)
    if jumps or not all(bounds.type.is_float for bounds in local.values()):
        wide = Bounder(numerics).node(node, {name: each.envelope() for name, each in operands.items()})
        found |= wide
        # A few runs may all miss a jump, so nothing is estimated beyond one that is within reach.
        if not all(bounds.is_point.all() for bounds in wide.values() if jumps or not bounds.type.is_float):
            raise CannotJudge("rounding errors may change a discrete result")
        if jumps or not any(bounds.type.is_float for bounds in local.values()):
            runs |= {name: _Runs(bounds.type, bounds.lo, []) for name, bounds in wide.items()}
            return

    def results(run: int | None) -> dict[str, Array]:
        values = {
            name: x.centre if run is None or not x.perturbed else x.perturbed[run] for name, x in operands.items()
        }
        computed = Evaluator(FLOAT64, lambda x, _: as_float64(x)).node(node, [values.get(name) for name in node.inputs])
        return dict(zip(node.outputs, computed, strict=False))

    centres, drifts = results(None), any(each.perturbed for each in operands.values())
    others = [results(run) if drifts else centres for run in range(_RANDOM_RUNS + 1)]
    for name, bounds in local.items():
        perturbed, centre = [], centres[name]
        if bounds.type.is_float:
            centre = as_float64(centre)
            bias, noise = _rounding_errors(centre, bounds)
            signs = (generator.integers(0, 2, centre.shape, np.int8) * 2 - 1 for _ in range(_RANDOM_RUNS))
            errors = [bias, *(sign * noise for sign in signs)]
            if drifts or noise.any():
                perturbed = [np.asarray(run[name] + error) for run, error in zip(others, errors, strict=True)]
        runs[name] = _Runs(bounds.type, centre, perturbed)
        found[name] = runs[name].envelope()


def _rounding_errors(centre: Array, bounds: Interval) -> tuple[Array, Array]:
    """Their size if all roundings go one way, and if each goes either way."""
    overflows = np.isfinite(centre) & (np.abs(centre) > bounds.type.highest * (1 + bounds.type.epsilon / 4))
    if (bounds.undefined | (bounds.nan & ~bounds.only_nan) | overflows).any():
        raise CannotJudge("the result may overflow or is undefined")
    below, above = (np.nan_to_num(gap, nan=0, posinf=0) for gap in (centre - bounds.lo, bounds.hi - centre))
    reach = np.asarray(np.maximum(below, above))
    terms = bounds.expression.terms if bounds.expression else 1
    if terms <= 16:
        return reach, reach
    # The errors of a long sum add up like a random walk (Higham and Mary, 2019), in steps whose deviation is under a
    # quarter of the worst. If they all go one way, each is on average half an ULP of half the result.
    noise = reach / (4 * math.sqrt(terms))
    bias = terms * bounds.type.epsilon / 4 * np.abs(np.nan_to_num(centre, posinf=0, neginf=0))
    return np.asarray(np.minimum(reach, noise + bias)), np.asarray(noise)
