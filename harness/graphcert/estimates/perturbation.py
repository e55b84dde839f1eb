"""A tolerance for a deep graph, on which worst-case bounds say nothing.

The graph is computed in float64, and again several times with every result pushed as far as its own rounding could
take it. How far those runs drift from the first shows how the graph amplifies errors. That is an estimate and no
proof, so it is given a wide margin.

There are six such runs. In one the error always goes upwards, in five at random, and one of those adds the errors that
the backend made in `check.nodes`. A sum in 16 bits is moved as far as adding its terms one by one typically would. The
runs go on through quantisation and other jumps. Where they seldom cross one by themselves, each jump within reach is
crossed on purpose.

An answer fails if any element is off by 4 times the largest drift there, or the tensor's median drift (after many
jumps, its largest). It also fails if its root mean square error is 2.5 times that of the worst run, or up to 10.5 times
where few elements carry the drift.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphcert.estimates.ensemble import Ensemble
from graphcert.interface.arrays import Array, Arrays, overlaid, shape_and_type
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.interface.progress import counted
from graphcert.interface.room import require_room
from graphcert.models.cutting import label
from graphcert.models.unrolling import spelled_out
from graphcert.ops.blocks import AFFORDABLE, Blocks
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, walk
from graphcert.ops.registry import has_trait, is_random, operator_for
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation
from graphcert.oracle.declared import quantized_layers
from graphcert.oracle.distance import rms
from graphcert.oracle.large import is_splittable, require_room_for
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import every, some
from graphcert.tensors.rounding import as_float64, spacing, store
from graphcert.tensors.types import FLOAT64, ElementType, type_of

_RUNS = 6
_SHORT_SUM = 16
_MANY_JUMPS = 8  # in each run. With fewer, all runs may by chance miss the one that matters.


class Perturber:
    """The perturbed runs of one graph. The last also makes the errors that the `observed` run made at each node."""

    def __init__(
        self,
        graph: Graph,
        inputs: Arrays,
        numerics: Numerics,
        observed: Arrays,
        generator: np.random.Generator | None = None,
    ) -> None:
        self._graph, self._given = graph, {**graph.constants, **inputs}
        self._observed = overlaid(self._given, observed)
        self._bounder = Bounder(numerics, deviation=Deviation.ACCURATE)
        self._generator = generator or np.random.default_rng(0)
        self._layer_results = set(quantized_layers(graph) if numerics.requantization else ())
        self.gaps: dict[str, str] = {}  # why a tensor has no ensemble

    def ensembles(self, wanted: Collection[str], restarts: Arrays | None = None) -> Iterator[tuple[str, Ensemble]]:
        """Yield the ensemble of each wanted tensor that has one. The runs go on from each value in `restarts`."""
        live, self.gaps, restarts = dict[str, Ensemble](), {}, restarts or {}
        yield from ((name, Ensemble.of(self._given[name])) for name in wanted if name in self._given)
        nodes, read = self._needed(wanted, restarts)
        for at, node, spent in counted("estimating rounding errors", walk(self._graph), len(self._graph.nodes)):
            if at in nodes:
                names = filter(None, node.inputs)
                try:
                    live |= self._results(node, {x: live.get(x) or Ensemble.of(self._given[x]) for x in names})
                except (CannotJudge, InvalidGraph) as gap:
                    self._lose(at, f"at {label(node)}, {gap}", restarts)
                    nodes &= self._needed([name for name in wanted if name not in self.gaps], restarts)[0]
            yield from ((name, live[name]) for name in node.outputs if name in wanted and name in live)
            live |= {name: self._around(restarts[name]) for name in node.outputs if name in restarts and name in read}
            for name in spent:
                live.pop(name, None)

    def _lose(self, position: int, reason: str, restarts: Arrays) -> None:
        """Record why a node's results have no ensemble, nor any tensor that is computed from them."""
        first, *later = self._graph.nodes[position:]
        lost = set(filter(None, first.outputs))
        for node in later:
            if any(name in lost and name not in restarts for name in node.inputs):
                lost.update(filter(None, node.outputs))
        self.gaps |= dict.fromkeys(lost, reason)

    def _needed(self, wanted: Collection[str], restarts: Arrays) -> tuple[set[int], set[str]]:
        """Find the positions of the nodes that lead from restarts to the wanted tensors, and the tensors they read."""
        nodes, made, read = set[int](), set(wanted), set[str]()
        for at, node in reversed(list(enumerate(self._graph.nodes))):
            if not made.isdisjoint(filter(None, node.outputs)):
                nodes.add(at)
                read.update(node.inputs)
                made.update(name for name in node.inputs if name not in restarts)
        return nodes, read

    @np.errstate(all="ignore")
    def _around(self, observed: Array) -> Ensemble:
        """Spread an observed value, since the backend may hold a float in more precision or range than it returned."""
        exact = Ensemble.of(observed)
        if _is_discrete(exact.type):
            return exact
        centre = as_float64(observed)
        step = np.where(np.isfinite(centre) & (centre != 0), spacing(centre, exact.type), 0)
        runs = [np.asarray(centre + self._signs(centre) * step) for _ in range(_RUNS)]
        runs[1] = np.asarray(np.where(np.isinf(centre), np.sign(centre) * exact.type.highest, runs[1]))
        return Ensemble(exact.type, centre, runs)

    def _signs(self, like: Array) -> Array:
        return np.asarray(self._generator.integers(0, 2, like.shape, np.int8) * 2 - 1)

    @np.errstate(all="ignore")
    def _results(self, node: Node, operands: dict[str, Ensemble]) -> dict[str, Ensemble]:
        operator = operator_for(node)
        types = [operands[name].type if name else None for name in node.inputs]
        if has_trait(node.op, Trait.CONTAINS | Trait.UNROLLS) or any(each and each.nesting for each in types):
            raise CannotJudge("no estimate is carried through a container, or through a way that depends on rounding")
        if node.op in ("Shape", "Size"):  # which no value changes, not even an undefined one
            return {node.outputs[0]: Ensemble.of(*Evaluator().node(node, [operands[node.inputs[0]].shape_and_type()]))}
        is_long = has_trait(node.op, Trait.HAS_BODY | Trait.MANY_STEPS)
        if operator.bound is None and (is_long or any(map(_is_discrete, operator.result_types(node, types)))):
            return self._spelled_out(node, operands)
        if has_trait(node.op, Trait.MOVES) and not any(each.runs for each in operands.values()):
            stored = [operands[name].stored(None) if name else None for name in node.inputs]
            if stored[0] is not None and stored[0].size > AFFORDABLE:  # such as a table of weights that is transposed
                moved = zip(node.outputs, Evaluator().node(node, stored), strict=False)
                return {name: Ensemble.of(x) for name, x in moved if name}
        if node.op == "QuantizeLinear" and node.outputs[0] in self._layer_results:
            operands = operands | {node.inputs[0]: self._requantized(*(operands[name] for name in node.inputs[:2]))}
        if rounded := self._in_blocks(node, operands):
            return rounded
        local = self._bounder.node(node, {name: each.point() for name, each in operands.items()})
        jumps = has_trait(node.op, Trait.JUMPS)
        # A jump is found from values that the type can hold, as a backend would find it.
        stores = jumps or all(_is_discrete(bounds.type) for bounds in local.values())

        def run(number: int | None) -> dict[str, Array]:
            return _evaluated(
                node, {name: each.stored(number) if stores else each.run(number) for name, each in operands.items()}
            )

        drifting = [name for name, each in operands.items() if each.runs]
        if drifting and drifting == [node.inputs[0]] and _takes_further_rows(node, operands):
            first, weights = operands[drifting[0]], {name: each.centre for name, each in operands.items()}
            ((name, stack),) = _evaluated(node, weights | {drifting[0]: np.stack([first.centre, *first.runs])}).items()
            centres, *others = ({name: each} for each in stack)
        else:
            centres = run(None)
            others = [run(number) if drifting else centres for number in range(_RUNS)]
        results, is_noisy = {}, any(each.is_noisy for each in operands.values())
        for name, bounds in local.items():
            runs = [np.asarray(other[name]) for other in others]
            if any(each.shape != bounds.shape for each in runs):
                raise CannotJudge("rounding errors may change the shape of its result")
            result = Ensemble(bounds.type, np.asarray(centres[name]), runs, is_noisy)
            if jumps or _is_discrete(bounds.type):
                result = self._jumped(node, name, operands, result, bounds)
            else:
                uses_bounds = is_random(node.op) or node.op in self._bounder.numerics.functions
                result = self._rounded(result, bounds, uses_bounds, self._observed_error(node, name, bounds.shape))
            is_still = all(np.array_equal(each, result.centre, equal_nan=bounds.type.is_float) for each in result.runs)
            results[name] = replace(result, runs=[]) if is_still else result
        return results

    def _requantized(self, x: Ensemble, scale: Ensemble) -> Ensemble:
        """Push the real value of a quantised layer by what its declaration allows beyond rounding to nearest."""
        reach = ((self._bounder.numerics.requantization or 0.5) - 0.5) * np.abs(as_float64(scale.centre)).max(initial=0)
        return replace(x, runs=[x.run(number) + self._signs(x.centre) * reach for number in range(_RUNS)])

    def _in_blocks(self, node: Node, operands: dict[str, Ensemble]) -> dict[str, Ensemble] | None:
        """Perturb a large node with one result in blocks, but not a jump, which is counted over a whole tensor."""
        if len(node.outputs) > 1 or has_trait(node.op, Trait.JUMPS) or (name := node.outputs[0]) not in self._observed:
            return None
        like = self._observed[name]
        tensors = {name: shape_and_type(like)} | {key: each.shape_and_type() for key, each in operands.items()}
        if _is_discrete(type_of(like)) or not is_splittable(node, tensors):
            return None
        blocks = list(Blocks([node], tensors, [name]).split())
        require_room_for(blocks[0], name)
        if len(blocks) < 2:
            return None
        centre, *runs = (np.empty(like.shape) for _ in range(_RUNS + 1))
        is_noisy = has_runs = False
        for block in blocks:
            seen = block.take(self._observed, (key for key in block.regions if key in self._observed))
            inner = Perturber(block.graph, {}, self._bounder.numerics, seen, self._generator)
            known = {key: each.part(block.index(key)) for key, each in operands.items()}
            known |= {key: Ensemble.of(array) for key, array in block.graph.constants.items()}
            for part in block.graph.nodes:
                known |= inner._results(part, {key: known[key] for key in part.inputs if key})
            for number, whole in zip((None, *range(_RUNS)), (centre, *runs), strict=True):
                whole[block.index(name)] = known[name].run(number)
            is_noisy, has_runs = is_noisy or known[name].is_noisy, has_runs or bool(known[name].runs)
        return {name: Ensemble(type_of(like), centre, runs if has_runs else [], is_noisy)}

    def _spelled_out(self, node: Node, operands: dict[str, Ensemble]) -> dict[str, Ensemble]:
        """Perturb a node step by step, so that a scale, a zero point and what they quantised agree in each run.

        And worst-case bounds on a long formula would overstate its own rounding.
        """
        builder = spelled_out(node, {name: each.stored(None) for name, each in operands.items()})
        known = operands | {name: Ensemble.of(array) for name, array in builder.constants.items()}
        for part in builder.nodes:
            known |= self._results(part, {name: known[name] for name in part.inputs if name})
        if any(known[name].runs for name in builder.assumed):
            raise CannotJudge("rounding errors may change which steps it takes")
        return {name: known[name] for name in node.outputs if name}

    def _observed_error(self, node: Node, name: str, shape: tuple[int, ...]) -> Array:
        known = self._observed
        if not all(each in known for each in (name, *node.inputs) if each) or known[name].shape != shape:
            return np.zeros(())
        right = _evaluated(node, known)[name]
        return _finite_or_zero(as_float64(known[name]) - right)

    def _rounded(self, result: Ensemble, bounds: Interval, uses_bounds: bool, seen: Array) -> Ensemble:
        centre, type_ = as_float64(result.centre), bounds.type
        bias, noise = _rounding_errors(centre, bounds, uses_bounds)
        errors = [bias, *(self._signs(centre) * noise for _ in range(_RUNS - 1))]
        errors[-1] = errors[-1] + seen
        runs = [np.asarray(run + error) for run, error in zip(result.runs, errors, strict=True)]
        # Extra precision may hide an overflow, so only every other run has it.
        for number in range(0, _RUNS, 2):
            if some(overflows := np.abs(runs[number]) > type_.highest):
                runs[number] = np.where(overflows, as_float64(store(runs[number], type_.working)), runs[number])
        if bounds.undefined.any():
            runs = [np.where(bounds.undefined, np.nan, run) for run in runs]
        return replace(result, centre=centre, runs=runs)

    def _jumped(
        self, node: Node, name: str, operands: dict[str, Ensemble], result: Ensemble, local: Interval
    ) -> Ensemble:
        """Cross each jump that is within reach on purpose, where few runs cross one by themselves."""
        floats = [each for each in operands.values() if each.runs and not _is_discrete(each.type)]
        if local.undefined.any() or any(each.is_lost().any() for each in floats):
            raise CannotJudge("its result is undefined, or an operand may overflow")
        crossings = min(int(np.count_nonzero(run != result.centre)) for run in result.runs[1:])
        if floats and crossings < _MANY_JUMPS:
            local = self._bounder.node(node, {key: each.envelope() for key, each in operands.items()})[name]
            if local.undefined.any():
                raise CannotJudge("rounding errors may make its result undefined")
        unsure = ~local.is_point
        sides = [np.array(True), np.array(False), *(self._signs(unsure) > 0 for _ in range(_RUNS - 2))]
        runs = [
            np.where(unsure & (run == result.centre), np.where(side, local.hi, local.lo).astype(run.dtype), run)
            for run, side in zip(result.runs, sides, strict=True)
        ]
        return replace(result, runs=runs, is_noisy=result.is_noisy or crossings >= _MANY_JUMPS)


def require_room_to_perturb(graph: Graph, values: Arrays) -> None:
    """Require memory for each live tensor in every run, as float64, and as much again to judge an output."""
    live = dict[str, int]()
    for _, node, spent in walk(graph):
        is_computed = any(name in graph.inputs or name in live for name in node.inputs)
        live |= {name: values[name].size for name in node.outputs if name in values and is_computed}
        count = sum(live.values()) + 2 * max((live.get(name, 0) for name in node.outputs), default=0)
        require_room(
            8 * (_RUNS + 1) * count, f"estimating errors at {label(node)}, with {sum(live.values()):,} live elements,"
        )
        for name in set(spent) - graph.outputs.keys():
            live.pop(name, None)


def _takes_further_rows(node: Node, operands: Mapping[str, Ensemble]) -> bool:
    """Tell whether all runs of a node's first operand can be stacked and multiplied at once, to read weights once."""
    if not has_trait(node.op, Trait.BY_ROWS):
        return False
    rows, weights = (operands[name] for name in node.inputs[:2])
    is_one_matrix = weights.centre.ndim == 2 or _is_discrete(weights.type)
    return is_one_matrix and node.inputs[0] != node.inputs[1] and not _is_discrete(rows.type)


def without_observed_errors(ensemble: Ensemble) -> Ensemble:
    return replace(ensemble, runs=ensemble.runs[:-1])


def _evaluated(node: Node, values: Arrays) -> dict[str, Array]:
    evaluator = Evaluator(FLOAT64, lambda x, type_: store(x, type_) if _is_discrete(type_) else as_float64(x))
    return dict(zip(node.outputs, evaluator.node(node, [values.get(name) for name in node.inputs]), strict=False))


def _is_discrete(type_: ElementType) -> bool:
    return not type_.is_float or type_.bits <= 8


def _rounding_errors(centre: Array, bounds: Interval, uses_bounds: bool) -> tuple[Array, Array]:
    """Estimate the size of the rounding errors if all go one way, and if each goes either way.

    A random node, or a function with a declared error, `uses_bounds` to their ends.
    """
    if bounds.deviation is not None:  # each run moves an element that far, where a real error is at times far larger
        return bounds.deviation, 1.5 * bounds.deviation
    size, type_, expression = np.abs(_finite_or_zero(centre)), bounds.type, bounds.expression
    reach = np.where(np.isfinite(centre), np.maximum(centre - bounds.lo, bounds.hi - centre), 0)
    bias = noise = reach = np.asarray(np.fmax(reach, 0))
    if uses_bounds:
        return bias, noise
    likely_bias = likely_noise = type_.epsilon * (size + rms(size))
    if expression and expression.terms > _SHORT_SUM:
        # The errors of a long sum add up like a random walk (Higham and Mary, 2019), in steps whose deviation is under
        # a quarter of the worst. If they all go one way, each is on average half an ULP of half the result.
        noise = reach / (4 * math.sqrt(expression.terms))
        bias = np.minimum(reach, noise + expression.roundings * type_.epsilon / 4 * size)
        # In fact a step is about a fifth of an ULP of a partial sum, which is about half the size of the results.
        likely_noise = likely_noise * (1 + math.sqrt(expression.terms) / 10)
    # In 16 bits, or without a finite bound, the generous model would leave nothing to decide.
    is_tight = np.isinf(reach) | type_.is_coarse
    if some(is_tight):
        bias = np.where(is_tight, np.minimum(bias, likely_bias), bias)
        noise = np.where(is_tight, np.minimum(noise, likely_noise), noise)
    return bias, noise


def _finite_or_zero(values: Array) -> Array:
    return np.asarray(values) if every(is_finite := np.isfinite(values)) else np.where(is_finite, values, 0.0)
