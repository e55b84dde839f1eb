"""Cases for casts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from graphcert import Observe, Program, Unsupported
from graphcert.generate import optimizers, programs
from graphcert.generate.graphs import defined_for, graph_case, named_model, operand
from graphcert.generate.networks import Layers, any_precision
from graphcert.interface import names
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase, Run, TrainingCase
from graphcert.ops.builder import Builder, Tensor
from graphcert.tensors import values
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import BOOL, FLOAT8_E8M0, FLOAT16, FLOAT32, INT8, INT32, INTEGERS, TYPES, ElementType

Function = Callable[[Tensor], Tensor]
SCALE_OPSET = 24


def _through(*targets: ElementType) -> Function:
    return lambda x: reduce(lambda tensor, target: tensor.op("Cast", to=target.code), targets, x)


def _on_sample(draw: Draw, function: Function, pool: Array) -> GraphCase:
    """Apply an elementwise function to some of the values for which it is defined."""
    shape = values.vector_shape(draw)
    sample = draw.rng().choice(defined_for(function, pool, draw), math.prod(shape)).reshape(shape)
    return _on(draw, function, sample, constant=draw.boolean(0.3))


def _on(draw: Draw, function: Function, sample: Array, constant: bool) -> GraphCase:
    return graph_case(function(operand(Builder(draw.opset), "x", sample, constant)).named("y"))


def _on_all(draw: Draw, function: Function, pool: Array) -> Iterator[GraphCase]:
    defined = defined_for(function, pool, draw)
    return (_on(draw, function, defined, constant) for constant in (False, True))


def _whole_pool(draw: Draw, source: ElementType, targets: Sequence[ElementType]) -> Array:
    return values.every_value(source) if source.bits <= 16 else values.awkward(draw.rng(), source, targets, 1024)


def pair(draw: Draw, source: ElementType, target: ElementType) -> GraphCase:
    return _on_sample(draw, _through(target), values.awkward(draw.rng(), source, [target]))


def whole_pair(draw: Draw, source: ElementType, target: ElementType) -> Iterator[GraphCase]:
    """Cast every value of a source of up to 16 bits, or all edges and thousands of ties of a wider one."""
    return _on_all(draw, _through(target), _whole_pool(draw, source, [target]))


def power_of_two(draw: Draw, op: str, mode: str) -> GraphCase:
    """Cast to float8e8m0 and back, on powers of two, on the ties between them, and on the neighbours of both."""
    if draw.opset < SCALE_OPSET:
        raise Unsupported(f"{FLOAT8_E8M0} needs opset {SCALE_OPSET}, and the backend ends at {draw.opset}")
    rng, source, builder = draw.rng(), draw.type((FLOAT32, FLOAT32, FLOAT16)), Builder(SCALE_OPSET)
    fractions = np.multiply.outer([1, 1.25, 1.5], 1 + source.epsilon * np.arange(-1, 2)).ravel()
    exponents = rng.integers(math.frexp(source.smallest_normal)[1], math.frexp(source.highest)[1] - 1, (4, 1))
    ends = [np.nan, np.inf] if mode != "down" else [1, 2]  # ONNX's table has those in the other two modes
    x = operand(builder, "x", np.append(np.ldexp(fractions, exponents), ends).astype(source.dtype), draw.boolean(0.3))
    attributes = {"round_mode": mode, "saturate": int(mode != "nearest")}
    if op == "Cast":
        scale = x.op(op, to=FLOAT8_E8M0.code, **attributes)
    else:
        scale = x.op(op, np.ones(1, FLOAT8_E8M0.dtype), **attributes)
    return graph_case(scale.cast(FLOAT32).named("y"))


def chain(draw: Draw, via: str) -> GraphCase:
    kinds = {"integer": INTEGERS, "float": [t for t in TYPES if t.is_float], "bool": [BOOL], "any": TYPES}
    middle = [draw.type(kinds[via]) for _ in range(draw.integer(2, 3) if via == "any" else 1)]
    source, last = (draw.type(kinds[draw.choice(("float", "float", "integer", "bool"))]) for _ in range(2))
    return _on_sample(draw, _through(*middle, last), values.awkward(draw.rng(), source, [*middle, last]))


def chain_ends(draw: Draw, via: str) -> Iterator[GraphCase]:
    """Yield chains with one common type of the kind `via` in the middle, and the commonest types at either end."""
    middle = {"integer": [INT32], "float": [FLOAT32], "bool": [BOOL], "any": [INT32, FLOAT16]}[via]
    for source, last in ((FLOAT32, FLOAT32), (FLOAT32, BOOL), (INT32, INT32), (FLOAT32, INT8)):
        function = _through(*middle, last)
        yield _on(draw, function, defined_for(function, values.awkward(draw.rng(), source, middle), draw), False)


_AFTER_NARROWING: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "widen": lambda x, narrow: narrow.cast(x.type),
    "residue": lambda x, narrow: x - narrow.cast(x.type),
    "compare": lambda x, narrow: narrow.cast(x.type).op("Equal", x),
    "truncate": lambda x, narrow: (narrow.cast(x.type) * 2**14).cast(INT32),
    "compute": lambda x, narrow: (narrow * 2**12).cast(INT32),
}


def narrowing(draw: Draw, source: ElementType, target: ElementType, use: str | None = None) -> GraphCase:
    after = _AFTER_NARROWING[use or draw.choice(list(_AFTER_NARROWING))]
    pool = values.ordinary(draw.rng(), source, [256])
    return _on_sample(draw, lambda x: after(x, x.cast(target)), pool)


def round_trip(draw: Draw, source: ElementType, target: ElementType) -> Iterator[GraphCase]:
    yield from _on_all(draw, _through(target, source), values.awkward(draw.rng(), source, [target]))
    if target is FLOAT16:  # few backends compute in bfloat16, and a refused pinned case ends the requirement
        yield narrowing(draw, source, target, "compute")


def _streamed(draw: Draw, function: Function, *streams: Array) -> TrainingCase:
    """Return an inference program that takes one run for each stream of shape [B, ...]."""
    builder = Builder(draw.opset)
    y = function(builder.input("x", streams[0][0])).named("y")
    program = Program(named_model([y], builder), observe={"y": Observe()}, steps=len(streams[0]))
    return TrainingCase(program, [Run({"x": stream[:, None, None]}) for stream in streams])


def _times(factor: float, through: ElementType) -> Function:
    return lambda x: (x.cast(through) * factor).cast(x.type)


def stream(draw: Draw, byte: ElementType) -> TrainingCase:
    function = _times(draw.choice((1, 2, 5, 0.5, 3)), draw.type((FLOAT16, FLOAT32)))
    pool = defined_for(function, values.every_value(byte), draw)
    shape = draw.integer(1, 4), *values.vector_shape(draw)
    return _streamed(draw, function, *draw.rng().choice(pool, (draw.integer(1, 3), *shape)))


def times_five(draw: Draw, byte: ElementType) -> Iterator[TrainingCase]:
    function = _times(5, FLOAT16)
    yield _streamed(draw, function, defined_for(function, values.every_value(byte), draw)[None])


def gradient(draw: Draw) -> TrainingCase:
    """Train a weight that reaches the loss twice: through float casts, and through an integer."""
    layers = Layers(draw, any_precision(draw))
    hidden = layers.matmul(layers.input((draw.integer(1, 3), draw.integer(1, 5))), draw.integer(1, 5))
    stepped = layers.activation((hidden * 4).cast(draw.type((INT8, INT32))).cast(FLOAT32))
    smooth = layers.activation(hidden.cast(FLOAT16 if hidden.type is FLOAT32 else FLOAT32)).cast(FLOAT32)
    net = layers.with_loss(layers.identity_loss(smooth + stepped * 8))
    program = programs.watched_program(net, optimizers.optimizer(draw, "sgd"))
    observe = {**program.observe, **dict.fromkeys((*net.activations, names.gradient("x")), Observe())}
    program = replace(program, observe=observe)
    return TrainingCase(program, programs.history(draw, program, 1))


def _byte_operands(draw: Draw, byte: ElementType, shape: Sequence[int]) -> Array:
    """Draw bytes that are small enough for the sum of two to fit."""
    return np.asarray(draw.rng().integers(byte.lowest // 2, byte.highest // 2 + 1, shape)).astype(byte.dtype)


def byte_sum(draw: Draw, byte: ElementType) -> GraphCase:
    builder, shape = Builder(draw.opset), values.vector_shape(draw)
    x = builder.input("x", _byte_operands(draw, byte, shape))
    other = operand(builder, "c", _byte_operands(draw, byte, draw.choice((shape, shape[-1:], ()))), draw.boolean())
    return graph_case((x + other).named("y"))


def byte_sum_program(draw: Draw, byte: ElementType) -> TrainingCase:
    shape = values.vector_shape(draw)
    other = _byte_operands(draw, byte, shape)
    return _streamed(draw, lambda x: x + other, _byte_operands(draw, byte, (1, *shape)))


def control_program(case: TrainingCase) -> TrainingCase:
    """Make a program that streams the same bytes in and out, with casts only."""
    draw = Draw.seeded(0, case.program.model.opset_import[0].version)
    streams = [fed[:, 0, 0] for event in case.history if isinstance(event, Run) for fed in event.inputs.values()]
    return _streamed(draw, lambda x: x.cast(FLOAT16).cast(x.type), *streams[:1])
