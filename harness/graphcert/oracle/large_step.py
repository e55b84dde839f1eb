"""Judging one training step of a real model: each observed tensor from the nearest observed ones, block by block."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from graphcert.estimates.drift import MOST_DRIFT, is_wide
from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, shape_and_type
from graphcert.interface.cases import GraphCase
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.program import Program
from graphcert.ops.blocks import Block, Blocks, Index
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, TensorType
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation, around_observed
from graphcert.oracle.distance import rms
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import allowing_double_rounding, judge_tensor, require_identical
from graphcert.oracle.large import require_room_for
from graphcert.oracle.semantics import moving_statistics, state_variables
from graphcert.oracle.step import stored, unscaled, updated
from graphcert.oracle.wrong_values import joined
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64, type_of

_CHUNK = 2**14  # elements of an update, whose bounds then stay in the processor's cache
_NOISE = 64  # roundings of its operands, below which a result that cancels to nothing is only noise
_FUSED, _PRODUCT = 4, 3  # observed tensors that a fusion may compute again, of which a product counts as three
Parts = Iterator[tuple[Index, Callable[[], Evidence]]]


class StepJudge:
    """The steps of a program with one micro-batch, which observes its state and its weights' gradients.

    `loose` gathers the tensors in which a gross error could hide.
    """

    def __init__(self, program: Program, numerics: Numerics) -> None:
        self._program, self._batch = program, micro_batch(program)
        self._numerics = allowing_double_rounding(numerics)
        self._makers = {name: at for at, node in enumerate(self._batch.nodes) for name in node.outputs if name}
        self._shapes_and_types = self._outlined(self._batch)
        self._given: Arrays = {}
        self._seen: Arrays = {}
        self.loose: dict[str, None] = {}

    @staticmethod
    def _outlined(batch: Graph) -> dict[str, Array]:
        values = {**batch.constants, **{name: each.zeros() for name, each in batch.inputs.items()}}
        shapes_and_types = {name: shape_and_type(x) for name, x in values.items()}
        for node in Evaluator().steps(replace(batch, outputs={}), values):
            shapes_and_types |= {name: shape_and_type(values[name]) for name in node.outputs if name}
        return shapes_and_types

    @np.errstate(all="ignore")
    def judge(self, inputs: Arrays, before: Arrays, seen: Arrays) -> Evidence:
        """Judge a step from the state `before`. Raises `Failure` for the first wrong tensor, gradient or update."""
        program, optimizer = self._program, self._program.optimizer
        assert optimizer is not None
        scale = {names.SCALE_IN_USE: np.array(optimizer.loss_scale.value, np.float32)}
        self._given, self._seen, evidence = {**self._batch.constants, **inputs, **before, **scale}, seen, Evidence()
        for name in (name for name in self._makers if name in seen):
            rule = "backpropagation from the loss scale" if name.startswith(names.GRADIENT) else "the forward pass"
            evidence += self._judged(name, rule, self._tensor)
        for old, new in moving_statistics(program).items():
            evidence += require_identical(old, seen[old], seen[new], rule="running statistics move once a micro-batch")
        if names.STEP in before:
            evidence += require_identical(names.STEP, seen[names.STEP], np.asarray(before[names.STEP] + 1))
        for weight in program.weights:
            evidence += self._judged(weight, f"the {optimizer.algorithm} update", self._update)
        return evidence

    def piece(self, name: str) -> GraphCase | None:
        """Make a plain model of the nodes that give a tensor of the latest step from the observed ones before it."""
        if name not in self._makers:
            return None
        nodes = self._segment(name, 0)
        made = {each for node in nodes for each in node.outputs}
        read = {each: self._value(each) for node in nodes for each in node.inputs if each and each not in made}
        fed = {key: x for key, x in read.items() if key not in self._batch.constants}
        inputs, constants = (
            {key: TensorType.of(x) for key, x in fed.items()},
            {key: read[key] for key in read.keys() - fed},
        )
        graph = Graph(inputs, constants, tuple(nodes), {name: TensorType.of(self._seen[name])}, self._batch.opset)
        return GraphCase(graph.to_model(), fed)

    def _judged(self, name: str, rule: str, parts: Callable[[str, bool], Parts]) -> Evidence:
        """Judge a tensor by its tight bounds, which show more, and then by the loose ones, which alone can fail it."""
        try:
            evidence = sum((judge() for _, judge in parts(name, False)), Evidence())
        except Failure:
            evidence, failures = Evidence(), list[tuple[Index, Failure]]()
            for index, judge in parts(name, True):
                try:
                    evidence += judge()
                except Failure as failure:
                    failure.__context__ = None  # whose frames hold the block's bounds
                    failures.append((index, failure.with_traceback(None)))
            if failures:
                wrong = failures[0][1].details["tensor"]
                same = [each for each in failures if each[1].details["tensor"] == wrong]
                raise joined(self._seen[wrong].shape, same).amended(rule=rule) from None
        if 2 * evidence.decided < evidence.elements:
            self.loose[name] = None
        return evidence

    def _value(self, name: str) -> Array:
        return self._given[name] if name in self._given else self._seen[name]

    def _segment(self, name: str, reach: int) -> list[Node]:
        """List the nodes from a tensor back to the observed ones, and through those as far as the `reach` goes."""
        left, waiting = {self._makers[name]: reach}, [self._makers[name]]
        while waiting:
            node = self._batch.nodes[at := waiting.pop()]
            for operand in (each for each in node.inputs if each in self._makers):
                maker, rest = self._makers[operand], left[at]
                if operand in self._seen:
                    is_product = has_trait(self._batch.nodes[maker].op, Trait.SUMS_PRODUCTS)
                    rest = rest - (_PRODUCT if is_product else 1) if type_of(self._seen[operand]).is_float else -1
                if rest > left.get(maker, -1):
                    left[maker] = rest
                    waiting.append(maker)
        return [self._batch.nodes[at] for at in sorted(left)]

    def _bounds(self, name: str, is_lenient: bool) -> Iterator[tuple[Block, Interval]]:
        """Yield a tensor's bounds by block. Lenient ones allow operands in extra precision or recomputed by fusion."""
        bounder = Bounder(self._numerics, deviation=Deviation.ACCURATE)
        for block in Blocks(self._segment(name, _FUSED * is_lenient), self._shapes_and_types, [name]).split():
            require_room_for(block, name)
            operands = {
                key: _around(x) if is_lenient and key not in self._given else Interval.point(x)
                for key, x in self._operands(block).items()
            }
            bounds = bounder.graph(block.graph, operands, keeps_all=False)[name]
            if name.startswith(names.GRADIENT) and not bounds.is_ordinary:  # no formula is prescribed
                bounds = replace(bounds, nan=bounds.nan | bounds.reaches_infinity)
            yield block, bounds

    def _operands(self, block: Block) -> dict[str, Array]:
        return {name: self._value(name)[block.index(name)] for name in block.graph.inputs}

    def _tensor(self, name: str, is_lenient: bool) -> Parts:
        for block, bounds in self._bounds(name, is_lenient):

            def judge(block: Block = block, bounds: Interval = bounds) -> Evidence:
                actual = self._seen[name][block.index(name)]
                shown = _non_vacuous(judge_tensor(name, actual, bounds), actual)
                if shown.decided < shown.elements and bounds.type.is_float and np.isfinite(actual).all():
                    is_decided = not is_wide(bounds) or _is_near(actual, block.graph, self._operands(block))
                    return replace(shown, decided=shown.elements) if is_decided else shown
                # Any mask is a right one.
                return shown if bounds.type.is_float else replace(shown, decided=shown.elements)

            yield block.index(name), judge

    def _update(self, weight: str, is_lenient: bool) -> Parts:
        """Yield the checks of a weight's update, from the observed gradient or, leniently, from the bounds on it."""
        gradient = names.gradient(weight)
        if not is_lenient:
            observed = self._seen[gradient]
            for index in _chunks(observed.shape):
                yield index, partial(self._updated, weight, index, Interval.point(observed[index]))
            return
        for block, bounds in self._bounds(gradient, True):
            corner = [each.start or 0 for each in block.index(gradient)[:-1]] + [0] * len(bounds.shape)
            for inner in _chunks(bounds.shape):
                index = (
                    *(slice(at + part.start, at + part.stop) for at, part in zip(corner, inner[:-1], strict=False)),
                    ...,
                )
                yield index, partial(self._updated, weight, index, rearranged(itemgetter(inner), bounds.settled()))

    def _updated(self, weight: str, index: Index, gradient: Interval) -> Evidence:
        optimizer, numerics, evidence = self._program.optimizer, self._numerics, Evidence()
        assert optimizer is not None
        state = [*(names.slot(weight, each) for each in state_variables(optimizer)), weight]
        before = {name: Interval.point(self._given[name][index]) for name in state}
        gradient = unscaled(gradient, self._given[names.SCALE_IN_USE], None, numerics)
        after = updated(optimizer, numerics, before, {weight: gradient}, int(self._given.get(names.STEP, 0)) + 1)
        for name in state:
            actual = self._seen[name][index]
            evidence += _non_vacuous(
                judge_tensor(name, actual, stored(after[name], before[name].type, numerics)), actual
            )
        return evidence


def _chunks(shape: tuple[int, ...]) -> Iterator[Index]:
    """Yield the indices that split a tensor into chunks along its first axis."""
    if not shape:
        yield (...,)
        return
    rows, rest = max(_CHUNK // max(math.prod(shape[1:]), 1), 1), [slice(0, size) for size in shape[1:]]
    yield from ((slice(at, min(at + rows, shape[0])), *rest, ...) for at in range(0, shape[0], rows))


def _around(observed: Array) -> Interval:
    return around_observed(observed, Interval.between(type_of(observed), observed, observed, undefined=True))


def _non_vacuous(shown: Evidence, actual: Array) -> Evidence:
    """Count no more elements as decided than are finite, since nearly any mistake gives NaN too."""
    return replace(shown, decided=min(shown.decided, int(np.count_nonzero(np.isfinite(actual)))))


def _is_near(actual: Array, graph: Graph, operands: Arrays) -> bool:
    """Estimate whether a result is near the one in float64 from the same operands, where bounds are too loose."""
    floats = {name: as_float64(x) for name, x in operands.items() if type_of(x).is_float and type_of(x).bits > 8}
    (right,) = map(as_float64, Evaluator(FLOAT64).outputs(graph, operands).values())
    terms = [x for name, x in floats.items() if name.startswith(names.GRADIENT)]
    noise = _NOISE * type_of(actual).epsilon * max(map(rms, terms), default=0)
    return rms(as_float64(actual) - right) <= MOST_DRIFT / 2 * rms(right) + noise
