"""Simpler variants of a training case: fewer steps, fewer options, a smaller model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array
from graphcert.interface.cases import Checkpoint, Event, Reload, Run, TrainingCase, Update
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.optimizer import ALGORITHMS, Hyperparameter, Optimizer
from graphcert.interface.program import Program
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, TensorType
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.validity import require_valid_model
from graphcert.reduce.smaller_graphs import bypasses, cut
from graphcert.tensors.types import FLOAT32

Change = Callable[[], TrainingCase]

_OPTIONS = (
    "scaling",
    "stochastic_rounding",
    "outlining",
    "recomputation",
    "reduction",
    "clipping",
    "compensation",
    "quantization",
)


def size_of(case: TrainingCase) -> tuple[int, ...]:
    program = case.program
    steps = sum(len(next(iter(event.inputs.values()), ())) for event in case.history if isinstance(event, Run))
    options = len(_options_in_use(program)) + len(program.devices)
    elements = sum(int(np.prod(tensor.dims)) for tensor in program.model.graph.initializer)
    unusual = len(list(_optimizer_edits(program.optimizer))) if program.optimizer else 0
    counts = len(case.history), program.accumulation * program.replicas, options, unusual
    return steps, len(program.model.graph.node), *counts, elements


def variants(case: TrainingCase) -> Iterator[TrainingCase]:
    for changes in (_fewer_steps, _fewer_options, _smaller_model, _plainer_optimizer):
        for change in changes(case):
            try:
                variant = change()
                micro_batch(variant.program)
            except (CannotJudge, InvalidGraph):
                continue
            yield variant


def beginnings(case: TrainingCase) -> list[Change]:
    """List ever longer beginnings of a history, each with a checkpoint at its end."""
    runs = [index for index, event in enumerate(case.history) if isinstance(event, Run)]

    def up_to(end: int) -> TrainingCase:
        return replace(case, history=[*case.history[:end], Checkpoint()])

    lengths = range(1, case.program.steps) if runs else ()
    shorter = [partial(_shorter_runs, up_to(runs[0] + 1), slice(steps), steps) for steps in lengths]
    return [*shorter, *(partial(up_to, end + 1) for end in runs)]


def _edited(program: Program, **changes: Any) -> Program:
    try:
        return replace(program, **changes)
    except ValueError as objection:  # by the program's own checks
        raise InvalidGraph(str(objection)) from objection


def _options_in_use(program: Program) -> dict[str, Any]:
    """Return the default of each option that the program sets to something else."""
    return {name: default for name in _OPTIONS if getattr(program, name) != (default := getattr(Program, name))}


def _with_inputs(case: TrainingCase, change: Callable[[Array], Array]) -> list[Event]:
    return [
        Run({name: change(values) for name, values in event.inputs.items()}) if isinstance(event, Run) else event
        for event in case.history
    ]


def _fewer_steps(case: TrainingCase) -> Iterator[Change]:
    history = list(case.history)
    runs = [index for index, event in enumerate(history) if isinstance(event, Run)]
    for end in runs[1:]:
        yield partial(replace, case, history=history[:end])
    longest = max([case.program.steps, *(event.steps or 1 for event in history if isinstance(event, Reload))])
    for steps in sorted({1, 2, longest // 2, longest - 1} & set(range(1, longest))):
        yield partial(_shorter_runs, case, slice(steps), steps)
        yield partial(_shorter_runs, case, slice(-steps, None), steps)
    for index, event in enumerate(history):
        if runs != [index] and not (isinstance(event, Reload) and event.steps):
            yield partial(replace, case, history=history[:index] + history[index + 1 :])


def _shorter_runs(case: TrainingCase, kept: slice, steps: int) -> TrainingCase:
    history = [
        Reload(min(event.steps, steps)) if isinstance(event, Reload) and event.steps else event
        for event in _with_inputs(case, lambda values: values[kept])
    ]
    return TrainingCase(_edited(case.program, steps=min(case.program.steps, steps)), history)


def _fewer_options(case: TrainingCase) -> Iterator[Change]:
    program = case.program
    for name, default in _options_in_use(program).items():
        yield partial(_reprogrammed, case, **{name: default})
    if program.stages:
        yield partial(_reprogrammed, case, stages={}, devices=())
    for axis, name in ((1, "accumulation"), (2, "replicas")):
        for count in sorted({1, getattr(program, name) - 1} & set(range(1, getattr(program, name)))):
            history = _with_inputs(case, partial(np.take, indices=range(count), axis=axis))
            yield partial(_reprogrammed, replace(case, history=history), **{name: count})


def _reprogrammed(case: TrainingCase, **changes: Any) -> TrainingCase:
    """Apply these changes to the case's program, and drop the observations and inputs that no longer exist."""
    program = _edited(case.program, observe={}, **changes)
    graph = Graph.from_model(program.model)
    tensors = {*graph.inputs, *graph.constants, *(name for node in graph.nodes for name in node.outputs)}
    known = {*tensors, *program.state(), names.SCALE_IN_USE, *map(names.gradient, tensors)}
    observe = {name: how for name, how in case.program.observe.items() if name in known}
    history = [
        Run({name: event.inputs[name] for name in graph.inputs}) if isinstance(event, Run) else event
        for event in case.history
    ]
    return TrainingCase(_edited(program, observe=observe), history)


def _with_optimizers(case: TrainingCase, edit: Callable[[Optimizer], Optimizer]) -> TrainingCase:
    """Apply the same edit to the program's optimizer and to each update."""
    history = [Update(edit(event.optimizer)) if isinstance(event, Update) else event for event in case.history]
    return TrainingCase(
        _edited(case.program, optimizer=case.program.optimizer and edit(case.program.optimizer)), history
    )


def _plainer_optimizer(case: TrainingCase) -> Iterator[Change]:
    for edit in _optimizer_edits(case.program.optimizer) if case.program.optimizer else ():
        yield partial(_with_optimizers, case, edit)


def _optimizer_edits(optimizer: Optimizer) -> Iterator[Callable[[Optimizer], Optimizer]]:
    def without_overrides(weight: str, old: Optimizer) -> Optimizer:
        return replace(old, overrides={name: given for name, given in old.overrides.items() if name != weight})

    def with_default(key: str, old: Optimizer) -> Optimizer:
        return replace(old, hyperparameters={name: h for name, h in old.hyperparameters.items() if name != key})

    yield from (partial(without_overrides, weight) for weight in optimizer.overrides)
    for key, default in ALGORITHMS[optimizer.algorithm].defaults.items():
        if optimizer.hyperparameters[key] != Hyperparameter(default):
            yield partial(with_default, key)
    if optimizer.loss_scale != Hyperparameter(1.0):
        yield partial(replace, loss_scale=Hyperparameter(1.0))


def _smaller_model(case: TrainingCase) -> Iterator[Change]:
    graph = Graph.from_model(case.program.model)
    values = Evaluator().tensors(graph, {name: tensor_type.zeros() for name, tensor_type in graph.inputs.items()})
    loss = case.program.loss
    for index, node in enumerate(graph.nodes[:-3] if loss in graph.outputs else ()):
        if values[node.outputs[0]].dtype.kind == "f" and loss:
            yield partial(_ending_at, case, graph, index, loss)
    for bypassed in bypasses(graph, values):
        yield partial(_remodelled, case, bypassed)
    for length in sorted(
        {size for name in case.program.weights for size in values[name].shape if size > 1}, reverse=True
    ):
        for kept in sorted({1, length // 2}):
            yield partial(_narrowed, case, graph, length, kept)


def _ending_at(case: TrainingCase, graph: Graph, index: int, loss: str) -> TrainingCase:
    """End the model at one node, with the mean of its result as the loss."""
    cast = Node("Cast", graph.nodes[index].outputs[:1], ("terms",), {"to": FLOAT32.code}, graph.opset, "Cast")
    mean = Node("ReduceMean", cast.outputs, (loss,), {"keepdims": 0}, graph.opset, "ReduceMean")
    outputs = {loss: TensorType.of(np.zeros((), np.float32))}
    return _remodelled(case, replace(graph, nodes=(*graph.nodes[: index + 1], cast, mean), outputs=outputs))


def _narrowed(case: TrainingCase, graph: Graph, length: int, kept: int) -> TrainingCase:
    narrow = partial(cut, length=length, kept=slice(kept))
    inputs = {name: TensorType.of(narrow(tensor_type.zeros())) for name, tensor_type in graph.inputs.items()}
    constants = {name: narrow(array) for name, array in graph.constants.items()}
    history = _with_inputs(case, partial(narrow, first_axis=3))
    return _remodelled(replace(case, history=history), replace(graph, inputs=inputs, constants=constants))


def _remodelled(case: TrainingCase, graph: Graph) -> TrainingCase:
    graph = graph.pruned()
    model = graph.to_model("program")
    require_valid_model(model)
    weights = [name for name in case.program.weights if name in graph.constants]
    if case.program.weights and not weights:
        raise InvalidGraph("no weight is left to train")
    case = _with_optimizers(
        case, lambda each: replace(each, overrides={name: h for name, h in each.overrides.items() if name in weights})
    )
    old = case.program.stages
    stages = {node.name: old.get(node.name, max(old.values())) for node in graph.nodes} if old else {}
    used = sorted(set(stages.values()))
    stages = {name: used.index(stage) for name, stage in stages.items()}
    devices = [case.program.devices[stage] for stage in used]
    groups = (
        replace(each, weights=[name for name in each.weights or weights if name in weights])
        for each in case.program.clipping
    )
    clipping = tuple(each for each in groups if each.weights)
    return _reprogrammed(case, model=model, clipping=clipping, weights=weights, stages=stages, devices=devices)
