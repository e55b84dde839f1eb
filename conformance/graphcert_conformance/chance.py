"""Reading random results as events with known chances, for the statistical checks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import Run
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.families.multinomial import class_chances
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import is_random
from graphcert.oracle.dropout import training_dropouts
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.semantics import MOMENTUM_METHODS, in_force, starting_state
from graphcert.oracle.statistics import RISK, require_distribution, require_independent, require_rate
from graphcert.oracle.transcript import Transcript
from graphcert.tensors.rounding import as_float64, round_to, spacing
from graphcert.tensors.types import FLOAT64, as_computed, type_of

# With fewer draws than this, a check on rates or independence would notice too little to count.
_ENOUGH_DRAWS = 4096


@dataclass(frozen=True)
class Events:
    """Whether each of a tensor's draws came out one way, and the chance that it would. `groups` sorts them by kind."""

    name: str
    happened: Array
    chances: Array
    groups: Array


def require_rates(streams: list[Events], rule: str) -> Evidence:
    """Check that events happen at their rate, in each group of each tensor and in each group of all together."""
    evidence = Evidence()
    for stream in (*streams, _joined(streams)) if streams else ():
        for group in np.unique(stream.groups):
            chosen = stream.groups == group
            evidence += require_rate(stream.name, stream.happened[chosen], stream.chances[chosen], rule)
    return evidence.non_vacuous_if(sum(stream.happened.size for stream in streams) >= _ENOUGH_DRAWS)


def require_unrelated(streams: list[Events], rule: str) -> Evidence:
    if not streams:
        return Evidence(is_non_vacuous=False)
    together = _joined(streams)
    evidence = require_independent(together.name, together.happened - together.chances, rule)
    return evidence.non_vacuous_if(together.happened.size >= _ENOUGH_DRAWS)


def require_fresh(streams: list[Events]) -> Evidence:
    """Check that no two micro-batches agree in more draws than chance explains, by Hoeffding's inequality."""
    evidence = Evidence(is_non_vacuous=bool(streams))
    for stream in streams:
        count = math.prod(stream.happened.shape[:3])
        surprises = (stream.happened - stream.chances).reshape(count, -1)
        agreement, draws = np.triu(surprises @ surprises.T, 1), surprises.shape[1]
        span = 2 * np.maximum(stream.chances, 1 - stream.chances)[stream.chances > 0].max(initial=0) ** 2
        if agreement.max() > span * math.sqrt(draws * math.log(count**2 / RISK) / 2):
            first, second = (
                np.unravel_index(at, stream.happened.shape[:3]) for at in divmod(agreement.argmax(), count)
            )
            where = "step {}, micro-batch {}, replica {}"
            summary = f"{stream.name} draws at {where.format(*second)} what it drew at {where.format(*first)}"
            raise Failure(Cause.WRONG_VALUE, summary, tensor=stream.name, rule="draws stay fresh")
        evidence += Evidence.checked(surprises.size).non_vacuous_if(count > 1 and draws >= 512)
    return evidence


def must_differ(streams: list[Events]) -> bool:
    """Tell whether two independent draws of these events are almost sure to differ somewhere."""
    return sum(float(np.log(s.chances**2 + (1 - s.chances) ** 2).sum()) for s in streams) < math.log(RISK)


def _joined(streams: list[Events]) -> Events:
    happened, chances, groups = (
        np.concatenate([getattr(stream, field).ravel() for stream in streams])
        for field in ("happened", "chances", "groups")
    )
    return Events(", ".join(stream.name for stream in streams), happened, chances, groups)


def _kept(name: str, mask: Array, ratio: Array) -> Events:
    return Events(name, mask, np.full(mask.shape, 1 - float(ratio)), np.zeros(mask.shape, int))


def mask_events(transcript: Transcript) -> list[Events]:
    program = transcript.case.program
    graph = Graph.from_model(program.model)
    return [
        _kept(node.outputs[1], np.concatenate(transcript.series(node.outputs[1])), graph.constants[node.inputs[1]])
        for node in graph.nodes
        if node.op == "Dropout" and node.outputs[1] in program.observe
    ]


def _rounded_up(name: str, exact: Array, results: Array, *operands: Array) -> Events:
    """Return the events that a result was rounded up.

    They are grouped by sign and by chance, since a bias towards zero or towards the nearest averages out over all.
    """
    lower = round_to(exact, type_ := type_of(results), "down")
    chances = (exact - lower) / spacing(exact, type_)
    # Subnormals are left to the bounds, as a backend may declare that it flushes them. Their chance is set to 0.
    drawn = np.abs(exact) >= type_.smallest_normal
    for operand in operands:
        drawn &= (operand == 0) | (np.abs(operand) >= type_of(operand).smallest_normal)
    groups = np.where(drawn, 4 * (exact < 0) + np.floor(4 * chances), -1).astype(int)
    return Events(name, drawn & (as_float64(results) > lower), np.where(drawn, chances, 0.0), groups)


def rounding_events(transcript: Transcript) -> list[Events]:
    """Return the roundings of the observed 16-bit results of elementwise nodes whose operands are fed or constant."""
    program = transcript.case.program
    graph = Graph.from_model(program.model)
    runs = [event for event in transcript.case.history if isinstance(event, Run)]
    given = {**graph.constants, **{name: np.concatenate([run.inputs[name] for run in runs]) for name in graph.inputs}}
    unrounded, streams = Evaluator(FLOAT64, rounding=lambda values, type_: values), []
    for node in graph.nodes:
        name, is_direct = node.outputs[0], set(node.inputs) <= set(given) - set(program.weights)
        if node.op in ("Add", "Cast", "Mul") and is_direct and name in program.observe:
            results = np.concatenate(transcript.series(name))
            operands = [given[operand] for operand in node.inputs]
            (exact,) = unrounded.node(node, operands)
            if results.itemsize == 2 and exact.shape == results.shape:
                streams.append(_rounded_up(name, exact, results, *operands))
    return streams


def update_events(transcript: Transcript) -> Iterator[Events]:
    """Yield the roundings of 16-bit weights under SGD that has only a learning rate, and one micro-batch a step."""
    program = transcript.case.program
    optimizer, start = program.optimizer, starting_state(program)
    if (
        optimizer is None
        or optimizer.algorithm not in MOMENTUM_METHODS
        or program.accumulation * program.replicas > 1
        or program.scaling
    ):
        return
    for weight in program.weights:
        h = {key: in_force(optimizer, weight, key).value for key in optimizer.hyperparameters}
        is_plain = (h["wd"], h["mm"], h["dm"], h["vs"], optimizer.loss_scale.value) == (0, 0, 0, 1, 1)
        if is_plain and start[weight].itemsize == 2:
            after, gradient = (
                np.concatenate(transcript.series(name))[:, 0, 0] for name in (weight, names.gradient(weight))
            )
            before = np.concatenate([start[weight][None], after[:-1]])
            yield _rounded_up(weight, as_float64(before) - h["lr"] * as_float64(gradient), after, gradient)


def _cumulative(node: Node, x: Array) -> Array:
    if "Uniform" in node.op:
        return np.asarray(np.clip((x - node.get("low", 0.0)) / (node.get("high", 1.0) - node.get("low", 0.0)), 0, 1))
    standard = (x - node.get("mean", 0.0)) / (node.get("scale", 1.0) * math.sqrt(2))
    return np.asarray((1 + np.vectorize(math.erf, otypes=[float])(standard)) / 2)


def _returned_random_nodes(graph: Graph, inputs: Arrays) -> list[Node]:
    """List the random nodes that make an output. Skip a Dropout outside training mode, which reduction can make."""
    random = [node for node in graph.nodes if is_random(node.op) and node.op != "Dropout"]
    return [node for node in (*random, *training_dropouts(graph, inputs)) if node.outputs[-1] in graph.outputs]


def require_distributions(graph: Graph, inputs: Arrays, outputs: Arrays, numerics: Numerics) -> Evidence:
    evidence = Evidence()
    for node in _returned_random_nodes(graph, inputs):
        samples = outputs[node.outputs[-1]]
        if node.op.startswith("Random"):
            values = as_float64(samples)
            # A draw may be made in the result's type, then scaled and shifted in it.
            reach = max(abs(node.get(key, 1.0)) for key in ("low", "high", "mean", "scale"))
            resolution = 2 * spacing(np.maximum(np.abs(values), reach), as_computed(type_of(samples), numerics))
            evidence += require_distribution(node.outputs[0], values, partial(_cumulative, node), resolution)
        else:
            evidence += require_rates(
                [_events_of(graph, node, inputs, outputs)], "random nodes have the stated distribution"
            )
    return evidence.non_vacuous_if(evidence.elements >= _ENOUGH_DRAWS)


def node_events(graph: Graph, inputs: Arrays, outputs: Arrays) -> list[Events]:
    """Return the events of the random nodes that must be independent: all but those that share a `seed`."""
    nodes = _returned_random_nodes(graph, inputs)
    seeds = [node.get("seed") for node in nodes]
    unique = [node for node in nodes if node.get("seed") is None or seeds.count(node.get("seed")) == 1]
    return [_events_of(graph, node, inputs, outputs) for node in unique]


def _events_of(graph: Graph, node: Node, inputs: Arrays, outputs: Arrays) -> Events:
    name, given = node.outputs[-1], {**graph.constants, **inputs}
    if node.op == "Dropout":
        return _kept(name, outputs[name], given[node.inputs[1]])
    values = as_float64(outputs[name])
    if node.op == "Multinomial":  # the event is that a draw is at most some class, and the classes take turns
        cumulative = class_chances(as_float64(given[node.inputs[0]])).cumsum(1)
        rows, places = np.indices(values.shape)
        classes = places % max(cumulative.shape[1] - 1, 1)
        return Events(name, values <= classes, cumulative[rows, classes], rows * cumulative.shape[1] + classes)
    if node.op == "Bernoulli":
        chances = as_float64(given[node.inputs[0]])
        return Events(name, values > 0, chances, np.floor(4 * chances).astype(int))
    # Against their own median, so that a wrong distribution is not also reported as dependence.
    above = values > np.median(values)
    return Events(name, above, np.full(values.shape, above.mean()), np.zeros(values.shape, int))
