"""Judging one training step of a real model: its observed tensors, and then the update of each weight."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, overlaid, shape_and_type
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.program import Program
from graphcert.ops.blocks import Index
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, TensorType
from graphcert.ops.microbatch import micro_batch
from graphcert.oracle.bounds import Bounder, Deviation
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import allowing_double_rounding, judge_tensor, require_identical
from graphcert.oracle.large import Part, judge_parts
from graphcert.oracle.observed import Estimate, Leeway, ObservedJudge
from graphcert.oracle.semantics import moving_statistics, state_variables
from graphcert.oracle.step import stored, unscaled, updated
from graphcert.tensors.interval import Interval, rearranged

_CHUNK = 2**14  # elements of an update, whose bounds then stay in the processor's cache


class StepJudge:
    """The steps of a program with one micro-batch, which observes its state and its weights' gradients.

    `loose` gathers the tensors in which a gross error could hide, by their bounds and by the `estimate` too.
    """

    def __init__(self, program: Program, numerics: Numerics, estimate: Estimate) -> None:
        self._program, self._batch, self._estimate = program, micro_batch(program), estimate
        self._numerics = allowing_double_rounding(numerics)
        self._shapes_and_types = _shapes_and_types(self._batch)
        self.loose: dict[str, None] = {}

    @np.errstate(all="ignore")
    def judge(self, inputs: Arrays, before: Arrays, seen: Arrays) -> Evidence:
        """Judge a step from the state `before`. Raises `Failure` for the first wrong tensor, gradient or update."""
        program, optimizer = self._program, self._program.optimizer
        assert optimizer is not None
        scale = {names.SCALE_IN_USE: np.array(optimizer.loss_scale.value, np.float32)}
        self._given, self._seen = {**self._batch.constants, **inputs, **before, **scale}, seen
        bounder = Bounder(self._numerics, deviation=Deviation.ACCURATE)
        self._tensors = ObservedJudge(self._batch, self._given, seen, bounder, self._estimate, self._shapes_and_types)
        coverage = self._tensors.coverage(goes_on=False)
        for failure in coverage.wrong.values():
            is_gradient = failure.details["tensor"].startswith(names.GRADIENT)
            raise failure.amended(rule="backpropagation from the loss scale" if is_gradient else "the forward pass")
        for reason in coverage.unjudged.values():
            raise CannotJudge(reason)
        loose = (self._batch.nodes[at] for at in coverage.loose)
        self.loose |= dict.fromkeys(name for node in loose for name in node.outputs if name in seen)
        evidence = coverage.evidence
        for old, new in moving_statistics(program).items():
            evidence += require_identical(old, seen[old], seen[new], rule="running statistics move once a micro-batch")
        if names.STEP in before:
            evidence += require_identical(names.STEP, seen[names.STEP], np.asarray(before[names.STEP] + 1))
        for weight in program.weights:
            try:
                evidence += self._judge_update(weight)
            except Failure as failure:
                raise failure.amended(rule=f"the {optimizer.algorithm} update") from None
        return evidence

    def piece(self, name: str) -> GraphCase | None:
        """Make a plain model of the nodes that give a tensor of the latest step from the observed ones before it."""
        if not any(name in node.outputs for node in self._batch.nodes):
            return None
        nodes, values = replace(self._tensors).segment(name), overlaid(self._given, self._seen)
        made = {each for node in nodes for each in node.outputs}
        read = {each: values[each] for node in nodes for each in node.inputs if each and each not in made}
        fed = {key: x for key, x in read.items() if key not in self._batch.constants}
        inputs = {key: TensorType.of(x) for key, x in fed.items()}
        constants = {key: x for key, x in read.items() if key not in fed}
        graph = Graph(inputs, constants, tuple(nodes), {name: TensorType.of(self._seen[name])}, self._batch.opset)
        return GraphCase(graph.to_model(), fed)

    def _judge_update(self, weight: str) -> Evidence:
        """Judge an update from the observed gradient, or failing that from the bounds on one that is computed again."""
        gradient = self._seen[names.gradient(weight)]
        try:
            shown = (self._updated(weight, at, Interval.point(gradient[at])) for at in _chunks(gradient.shape))
            evidence = sum(shown, Evidence())
        except Failure:
            evidence = judge_parts(self._seen, self._updates_from_bounds(weight))
        if 2 * evidence.decided < evidence.elements:
            self.loose[weight] = None
        return evidence

    def _updates_from_bounds(self, weight: str) -> Iterator[Part]:
        name = names.gradient(weight)
        for block, known in self._tensors.bounds([name], Leeway.RECOMPUTED):
            bounds = known[name].settled()
            corner = [each.start or 0 for each in block.index(name)[:-1]] + [0] * len(bounds.shape)
            for inner in _chunks(bounds.shape):
                index = *(slice(at + x.start, at + x.stop) for at, x in zip(corner, inner[:-1], strict=False)), ...
                check = partial(self._updated, weight, index, rearranged(itemgetter(inner), bounds))
                yield Part(dict.fromkeys(self._seen, index).__getitem__, check)

    def _updated(self, weight: str, index: Index, gradient: Interval) -> Evidence:
        optimizer, numerics, evidence = self._program.optimizer, self._numerics, Evidence()
        assert optimizer is not None
        state = [*(names.slot(weight, each) for each in state_variables(optimizer)), weight]
        before = {name: Interval.point(self._given[name][index]) for name in state}
        gradient = unscaled(gradient, self._given[names.SCALE_IN_USE], None, numerics)
        after = updated(optimizer, numerics, before, {weight: gradient}, int(self._given.get(names.STEP, 0)) + 1)
        for name in state:
            actual = self._seen[name][index]
            shown = judge_tensor(name, actual, stored(after[name], before[name].type, numerics))
            # Nearly any mistake gives NaN too.
            evidence += replace(shown, decided=min(shown.decided, int(np.count_nonzero(np.isfinite(actual)))))
        return evidence


def _chunks(shape: tuple[int, ...]) -> Iterator[Index]:
    """Yield the indices that split a tensor into chunks along its first axis."""
    if not shape:
        yield (...,)
        return
    rows, rest = max(_CHUNK // max(math.prod(shape[1:]), 1), 1), [slice(0, size) for size in shape[1:]]
    yield from ((slice(at, min(at + rows, shape[0])), *rest, ...) for at in range(0, shape[0], rows))


def _shapes_and_types(batch: Graph) -> dict[str, Array]:
    values = {**batch.constants, **{name: each.zeros() for name, each in batch.inputs.items()}}
    shapes_and_types = {name: shape_and_type(x) for name, x in values.items()}
    for node in Evaluator().steps(replace(batch, outputs={}), values):
        shapes_and_types |= {name: shape_and_type(values[name]) for name in node.outputs if name}
    return shapes_and_types
