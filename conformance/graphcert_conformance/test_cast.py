"""Casts between every pair of types, chains of casts, 8-bit streams, and quantisation."""

from functools import partial
from itertools import product

from graphcert import Feature, Numerics, Unsupported
from graphcert.driver.checks import check_graph, check_training
from graphcert.driver.target import Target
from graphcert.interface.failure import Cause
from graphcert.ops.graph import Graph
from graphcert.oracle.judge import judge_graph
from graphcert.suite.requirement import requirement
from graphcert.tensors import types as t
from graphcert.testing import Evidence, Failure, GraphCase, TrainingCase
from graphcert_conformance.cases import cast as cases
from graphcert_conformance.cases import quantization

pairs = partial(requirement, cases=cases.pair, pinned=cases.whole_pair, share=0.5)
BYTES = (t.INT8, t.UINT8)
QUANTIZED = [*product((t.FLOAT32, t.FLOAT16), BYTES), (t.FLOAT32, t.INT16), (t.FLOAT32, t.UINT16)]


@pairs(
    "cast.float-to-float",
    over=product(t.FLOATS, t.FLOATS),
    smoke={"float32-float16", "float16-float32", "float32-bfloat16", "float64-float32"},
)
def test_float_to_float(backend: Target, case: GraphCase) -> Evidence:
    """A cast between floats rounds as declared, overflows to infinity, and keeps subnormals, infinities and NaN."""
    return check_graph(backend, case)


@pairs(
    "cast.float-to-int",
    over=product(t.FLOATS, t.INTEGERS),
    smoke={"float16-int8", "float16-uint8", "float32-int8", "float32-uint8", "float32-int32", "float64-int64"},
)
def test_float_to_int(backend: Target, case: GraphCase) -> Evidence:
    """A float within an integer type's range is cast to it as declared, by default towards zero."""
    return check_graph(backend, case)


@pairs(
    "cast.int-to-float",
    over=product(t.INTEGERS, t.FLOATS),
    smoke={"int8-float16", "uint8-float16", "int8-float32", "int32-float32", "uint64-float32"},
)
def test_int_to_float(backend: Target, case: GraphCase) -> Evidence:
    """An integer is cast to a float exactly where that is possible, and is otherwise rounded as declared."""
    return check_graph(backend, case)


@pairs("cast.int-to-int", over=product(t.INTEGERS, t.INTEGERS), smoke={"int8-uint8", "int32-int8", "int8-int64"})
def test_int_to_int(backend: Target, case: GraphCase) -> Evidence:
    """A cast between integers keeps the value where it fits, and otherwise its low bits."""
    return check_graph(backend, case)


@pairs("cast.to-bool", over=product(t.TYPES, [t.BOOL]), smoke={"float32-bool", "int8-bool"})
def test_to_bool(backend: Target, case: GraphCase) -> Evidence:
    """Zero of either sign becomes false; everything else, NaN included, becomes true."""
    return check_graph(backend, case)


@pairs("cast.from-bool", over=product([t.BOOL], (*t.INTEGERS, *t.FLOATS)), smoke={"bool-float16", "bool-int8"})
def test_from_bool(backend: Target, case: GraphCase) -> Evidence:
    """False becomes 0 and true becomes 1."""
    return check_graph(backend, case)


def _rounds_twice(numerics: Numerics) -> str | None:
    return "the backend declares that it casts by way of float32" if numerics.casts_via_float32 else None


@pairs(
    "cast.single-rounding",
    over=[(t.FLOAT64, t.FLOAT16), *product((t.FLOAT64, t.INT32, t.UINT32, t.INT64, t.UINT64), [t.BFLOAT16])],
    smoke={"float64-float16"},
    unless=_rounds_twice,
)
def test_single_rounding(backend: Target, case: GraphCase) -> Evidence:
    """A cast to a 16-bit float rounds once, unless the backend declares `casts_via_float32`."""
    outputs = backend.answers(case)[0]
    return judge_graph(Graph.from_model(case.model), case.inputs, outputs, backend.numerics)


@requirement(
    "cast.chain", over=("integer", "float", "bool", "any"), cases=cases.chain, pinned=cases.chain_ends, share=3
)
def test_chain(backend: Target, case: GraphCase) -> Evidence:
    """In a chain of casts each one takes effect, though a narrower float may be kept in extra precision."""
    return check_graph(backend, case)


@requirement(
    "cast.narrowing",
    over=[(t.FLOAT32, t.FLOAT16), (t.FLOAT32, t.BFLOAT16), (t.FLOAT64, t.FLOAT32)],
    smoke={"float32-float16"},
    cases=cases.narrowing,
    pinned=cases.round_trip,
)
def test_narrowing(backend: Target, case: GraphCase) -> Evidence:
    """An explicit cast to a narrower float really rounds, whatever is then done with its result."""
    return check_graph(backend, case, strict_casts=True)


@requirement(
    "cast.power-of-two",
    over=product(("Cast", "CastLike"), ("up", "down", "nearest")),
    cases=cases.power_of_two,
    newest_opset=cases.SCALE_OPSET,
    smoke=(),
    share=0.25,
)
def test_power_of_two(backend: Target, case: GraphCase) -> Evidence:
    """A cast to float8e8m0 rounds as its `round_mode` says, and the cast back is exact."""
    return check_graph(backend, case, strict_casts=True)


@requirement("cast.stream", over=BYTES, cases=cases.stream, pinned=cases.times_five)
def test_stream(backend: Target, case: TrainingCase) -> Evidence:
    """8-bit integers stream into a program, are worked on as floats, and stream out again exactly."""
    return check_training(backend, case)


@requirement("cast.gradient", needs={Feature.TRAINING}, cases=cases.gradient)
def test_gradient(backend: Target, case: TrainingCase) -> Evidence:
    """A cast between floats passes the gradient on, and a cast to an integer stops it."""
    return check_training(backend, case)


@requirement("cast.byte-arithmetic", over=BYTES, cases=cases.byte_sum)
def test_byte_arithmetic(backend: Target, case: GraphCase) -> Evidence:
    """Adding 8-bit integers is exact, on a backend that supports it at all."""
    return check_graph(backend, case)


@requirement("cast.refusal", over=BYTES, needs={Feature.SESSIONS}, cases=cases.byte_sum_program, share=0.25)
def test_refusal(backend: Target, case: TrainingCase) -> Evidence:
    """A session that streams 8-bit integers either adds them, or refuses to at `prepare` with a typed error."""
    evidence = check_training(backend, cases.control_program(case))
    try:
        return evidence + check_training(backend, case)
    except Unsupported as refusal:
        if refusal.stage != "prepare":
            raise Failure(
                Cause.REFUSED, f"the refusal came at `{refusal.stage}`, not at `prepare`: {refusal}"
            ) from None
    return evidence


@requirement(
    "cast.quantize",
    over=QUANTIZED,
    smoke={"float32-int8", "float32-uint8"},
    cases=quantization.quantize,
    pinned=quantization.every_tie,
    share=2,
)
def test_quantize(backend: Target, case: GraphCase) -> Evidence:
    """QuantizeLinear rounds ties to even before it adds the zero point, and saturates, per tensor or per axis."""
    return check_graph(backend, case)


@requirement(
    "cast.dequantize",
    over=[(stored, real) for real, stored in QUANTIZED],
    smoke={"int8-float32", "uint8-float32"},
    cases=quantization.dequantize,
    pinned=quantization.every_step,
)
def test_dequantize(backend: Target, case: GraphCase) -> Evidence:
    """DequantizeLinear gives (x - zero point) * scale, and the difference does not wrap."""
    return check_graph(backend, case)


@requirement(
    "cast.quantize-round-trip", over=QUANTIZED, smoke={"float32-int8"}, cases=partial(quantization.quantize, back=True)
)
def test_quantize_round_trip(backend: Target, case: GraphCase) -> Evidence:
    """Quantising and at once dequantising still rounds and saturates."""
    return check_graph(backend, case)
