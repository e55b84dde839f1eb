"""The claims. A released version never changes, so each spells out its members instead of asking the suite.

Only `declared` is a rule and not a list.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from graphcert.interface.hooks import Claim

_BYTES = ("int8", "uint8")
_OPTIMIZERS = ("sgd", "nesterov", "adagrad", "rmsprop", "centered-rmsprop", "adadelta", "adam")
_HYPERPARAMETERS = ("lr", "wd", "mm", "dm", "vs", "alpha", "eps", "b1", "b2")
_CLASSES = ("sgd", "adaptive", "adam")
_POLICIES = ("histogram", "backoff")
_HALF = ("float16", "master")
_REDUCTIONS = ("sum", "mean")
_MOVES = ("Reshape", "Transpose", "Concat", "Split", "Slice", "Gather", "Squeeze", "Unsqueeze", "Expand", "Identity")
_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Relu"),
    *("Where", "Less", "Greater", "MatMul", "Gemm", "Conv", "MaxPool", "AveragePool", "Softmax", "ReduceSum"),
    *("ReduceMean", "ReduceMax", "LayerNormalization"),
)
_FLOAT32_ONLY = (
    *("Pow", "Erf", "Floor", "Ceil", "Reciprocal", "Clip", "LeakyRelu", "Equal", "ArgMax", "ReduceMin", "LogSoftmax"),
    *("GlobalAveragePool", "BatchNormalization", "Flatten", "Pad", "Tile", "Shape"),
)
_IDIOMS = (
    *("neutral-element", "constant-chain", "reciprocal-product", "clamp-chain", "twins", "constant-folding"),
    *("layer-norm", "rms-norm", "softmax", "gelu-erf", "gated-activation", "attention", "reshape-chain"),
    *("transposes-around", "computed-shape", "scaled-product", "transposed-product", "dense-layer", "conv-affine"),
    *("conv-activation", "padded-window"),
)


def _ids(rule: str, *parameters: Iterable[str]) -> Iterator[str]:
    return (f"{rule}[{'-'.join(row)}]" if row else rule for row in product(*parameters))


def _operators(names: Iterable[str], *types: str) -> Iterator[str]:
    return (each for name in names for each in _ids(f"op.{name}", types))


def _rules(family: str, *names: str) -> Iterator[str]:
    return (f"{family}.{name}" for name in names)


_CORE = (
    *_operators((*_ARITHMETIC, *_FLOAT32_ONLY, *_MOVES), "float32"),
    *_operators(("Add", "Sub", "Mul", "Equal", "Less", *_MOVES), "int32", "int64"),
    *_operators(("And", "Or", "Not"), "bool"),
    *_ids("cast.float-to-int", ["float32"], ("int32", "int64")),
    *_ids("cast.int-to-float", ("int32", "int64"), ["float32"]),
    *("cast.int-to-int[int32-int64]", "cast.int-to-int[int64-int32]"),
    *("cast.to-bool[float32-bool]", "cast.from-bool[bool-float32]"),
    *_ids("graph.idiom", _IDIOMS),
    *_ids("graph.near-miss", _IDIOMS),
    *_ids("graph.free-form", ("small", "medium")),
)
_FLOAT16 = (
    *_operators((*_ARITHMETIC, *_MOVES), "float16"),
    *(
        "cast.float-to-float[float16-float32]",
        "cast.float-to-float[float32-float16]",
        "cast.narrowing[float32-float16]",
    ),
    *("cast.float-to-int[float16-int32]", "cast.int-to-float[int32-float16]"),
    *("cast.to-bool[float16-bool]", "cast.from-bool[bool-float16]"),
)
_INT8 = (
    *_ids("cast.float-to-int", ("float16", "float32"), _BYTES),
    *_ids("cast.int-to-float", _BYTES, ("float16", "float32")),
    *_ids("cast.int-to-int", _BYTES, (*_BYTES, "int32")),
    *_ids("cast.int-to-int", ["int32"], _BYTES),
    *_ids("cast.stream", _BYTES),
    *_ids("cast.quantize", ["float32"], _BYTES),
    *_ids("cast.dequantize", _BYTES, ["float32"]),
    *_ids("cast.quantize-round-trip", ["float32"], _BYTES),
)
_TRAINING = (
    *_ids("mixed-mode.optimizer", _OPTIMIZERS, ["float32"]),
    *_ids("mixed-mode.hyperparameter", _HYPERPARAMETERS, ("constant", "variable")),
    *_rules("mixed-mode", "constancy[float32]", "overrides[float32]", "whole-step[float32]"),
    *_ids("mixed-mode.update", _CLASSES),
    *("loss-scaling.invariance[float32]", "rng.dropout[float32]", "cast.gradient"),
)
_MIXED_PRECISION = (
    *_ids("mixed-mode.optimizer", _OPTIMIZERS, _HALF),
    *(each for rule in ("constancy", "overrides", "whole-step") for each in _ids(f"mixed-mode.{rule}", _HALF)),
    *(each for rule in ("invariance", "small-gradients") for each in _ids(f"loss-scaling.{rule}", _HALF)),
    *_rules("loss-scaling", *_POLICIES, "period", "whole-step[fixed]"),
    *_ids("loss-scaling.limits", _POLICIES, ("upper", "lower")),
    *(each for rule in ("overflow", "split", "whole-step") for each in _ids(f"loss-scaling.{rule}", _POLICIES)),
)
_SESSIONS = (
    *_ids(
        "mixed-mode.refused-update",
        ("algorithm", "decay", "constant", "to-variable", "to-constant", "overridden-weights"),
    ),
    *_ids("mixed-mode.resume", _CLASSES),
    *_ids("cast.refusal", _BYTES),
    "mixed-mode.prepare-again",
)
_RNG = (
    *_ids("rng.seed-before-prepare", ("dropout", "rounding")),
    *_rules("rng", "seed-advances", "seed-repeats", "seed-resets-state", "malformed-state", "dropout-masks"),
    *_ids("rng.resume", ("dropout", "rounding", "both")),
    *_ids("rng.dropout", ("float32", *_HALF)),
    *(f"rng.rounding-{rule}" for rule in ("law", "exact-values", "repeats", "updates", "training")),
)
_REPLICATION = (
    *(
        each
        for rule in ("reduction", "accumulation", "large-batch")
        for each in _ids(f"replication.{rule}", _REDUCTIONS)
    ),
    *_rules("replication", "input-gradient", "running-statistics"),
    *_ids("replication.loss-scale", _POLICIES),
    *_ids("replication.observation", ("all", "final", "sum", "every")),
)
_PIPELINING = (
    *_ids("pipelining.stages", ("float32", *_HALF)),
    *_rules("pipelining", "whole-step", "inference", "combined"),
    *(
        each
        for rule in ("recomputation", "recomputed-masks", "recomputed-statistics")
        for each in _ids(f"pipelining.{rule}", ("alone", "pipelined"))
    ),
    *_ids("pipelining.bytes", _BYTES),
)

_LARGE_MOVES = ("Transpose", "Concat", "Split", "Slice", "Gather", "Expand")
_LARGE_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Min", "Max", "Sqrt", "Exp", "Tanh", "Sigmoid", "Relu", "Where", "Less", "Cast"),
    *("MatMul", "Gemm", "Conv", "MaxPool", "AveragePool", "Softmax", "ReduceSum", "ReduceMean", "ReduceMax"),
    "LayerNormalization",
)
_LARGE_FLOAT32_ONLY = (
    *("Erf", "Clip", "Equal", "ArgMax", "ReduceMin", "LogSoftmax", "GlobalAveragePool", "BatchNormalization"),
    *("Pad", "Tile"),
)
_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger")
_QUANTIZED_IDIOMS = (
    *("quantized-unary", "quantized-binary", "quantized-product", "quantized-conv", "quantized-weights"),
    *("integer-product", "requantization"),
)


def _large(names: Iterable[str], *types: str) -> Iterator[str]:
    return (each for name in names for each in _ids(f"large.{name}", types))


def _large_in(type_: str) -> Iterator[str]:
    yield from _large((*_LARGE_ARITHMETIC, *_LARGE_MOVES), type_)
    yield from _ids("large.accuracy", ("MatMul", "Gemm", "Conv", "ReduceSum"), [type_])
    yield from _ids("large.block", ("residual", "transformer"), [type_])
    yield from _ids("large.deep", ("chain", "branches"), [type_])
    yield from _ids("large.many-runs", ("dense", "image", "cache"), [type_])


_CORE_2 = (
    *_CORE,
    *_large_in("float32"),
    *_large(_LARGE_FLOAT32_ONLY, "float32"),
    *_ids("large.contention", ("ReduceSum", "MatMul"), ["float32"]),
)
_FLOAT16_2 = (*_FLOAT16, *_large_in("float16"))
_INT8_2 = (
    *_INT8,
    *_operators(_QUANTIZED[2:], *_BYTES),
    *_ids("graph.idiom", _QUANTIZED_IDIOMS),
    *_ids("graph.near-miss", _QUANTIZED_IDIOMS),
    *_large((*_QUANTIZED, "Cast"), *_BYTES),
    *_ids("large.qdq", ("MatMul", "weights", "Conv", "Add"), _BYTES),
)
_INT8_INFERENCE = tuple(each for each in _INT8_2 if "float16" not in each and not each.startswith("cast.stream"))
# No `graph.containers`, `opset` or `domain`, since a list of operators and a highest opset say nothing about those.
_DECLARED = (
    *("op.", "cast.", "large.", "microscaling.pair", "rng.random-node", "rng.independent-nodes"),
    *_rules("graph", "idiom", "near-miss", "pair", "free-form", "wrapped", "control", "recurrent", "corner"),
)

_SCHEMES = ("master", "plain", "stochastic", "kahan")
_BFLOAT16 = (
    *_ids("bfloat16.optimizer", _SCHEMES, ("sgd", "rmsprop", "adam")),
    *_ids("bfloat16.small-steps", ("master", "stochastic", "kahan")),
)
_FLOAT8 = (
    *_ids("float8.current", ("any-scale", "power-of-two")),
    *_ids("float8.delayed", ("steps", "accumulation", "replicas", "extremes", "resume")),
)
_BLOCKS = ("mxfp8-floor", "mxfp8-round-up", "mxfp4-floor", "mxfp4-round-up", "nvfp4")
_MICROSCALING = (*_ids("microscaling.training", _BLOCKS), *_ids("microscaling.pair", _BLOCKS))
_CLIPPING = tuple(_ids("clipping.norm", ("global", "groups", "eps", "accumulation", "replicas", "skipped-steps")))

_SEQUENCES = ("SequenceConstruct", "SequenceEmpty", "SequenceAt", "SequenceInsert", "SequenceErase", "SequenceLength")
_CONTROL_FLOW = (
    *_operators(("If", "Loop", "Scan"), "float32", "int64"),
    *_operators((*_SEQUENCES, "SplitToSequence", "ConcatFromSequence"), "float32"),
    *_ids("graph.control", ("then", "else", "loop", "scan", "nested", "long-loop", "long-scan")),
    *_ids("graph.control", ("function", "nested-function", "calls")),
)
_RECURRENT = (*_operators(("RNN", "GRU", "LSTM"), "float32"), *_ids("graph.recurrent", ("RNN", "GRU", "LSTM")))

CLAIMS = (
    Claim("core", 1, "The common operators in float32, integer shape arithmetic, and usual rewrites", _CORE),
    Claim("core", 2, "core@1, and the same at real sizes, in whole blocks and over many runs", _CORE_2, is_strict=True),
    Claim("float16", 1, "Arithmetic, layers and casts in float16", _FLOAT16),
    Claim("float16", 2, "float16@1, and the same at real sizes", _FLOAT16_2, is_strict=True),
    Claim("int8", 1, "Casts, streams and quantisation in int8 and uint8", _INT8),
    Claim(
        "int8",
        2,
        "int8@1, quantised and integer products, and QDQ patterns, also at real sizes",
        _INT8_2,
        is_strict=True,
    ),
    Claim("int8-inference", 1, "int8@2 without float16, and in plain graphs alone", _INT8_INFERENCE, is_strict=True),
    Claim(
        "declared",
        1,
        "The operators and types that the backend declares: alone, together and at real sizes",
        _DECLARED,
        is_strict=True,
        follows_declaration=True,
    ),
    Claim("training", 1, "Every optimizer in float32, with constant and variable hyperparameters", _TRAINING),
    Claim("mixed-precision", 1, "Training in float16 and with master weights, and loss scaling", _MIXED_PRECISION),
    Claim(
        "bfloat16",
        1,
        "Training with masters, plainly, with stochastic rounding and with Kahan's sum",
        _BFLOAT16,
        is_strict=True,
    ),
    Claim("float8", 1, "Products in E4M3 and E5M2, with current and delayed scaling", _FLOAT8, is_strict=True),
    Claim("microscaling", 1, "MXFP8, MXFP4 and NVFP4, in training and in plain graphs", _MICROSCALING, is_strict=True),
    Claim("clipping", 1, "Clipping by global norm, in its place in a step", _CLIPPING, is_strict=True),
    Claim("control-flow", 1, "Branches, loops, functions, and sequences inside a graph", _CONTROL_FLOW, is_strict=True),
    Claim("recurrent", 1, "RNN, GRU and LSTM, with every attribute and optional input", _RECURRENT, is_strict=True),
    Claim("replication", 1, "Replicas and gradient accumulation", _REPLICATION),
    Claim("sessions", 1, "Resuming from a checkpoint, and refusing what the semantics forbid", _SESSIONS, native=True),
    Claim("rng", 1, "Seeds, generator state, dropout and stochastic rounding", _RNG, native=True),
    Claim("pipelining", 1, "Stages, stashes and recomputation", _PIPELINING, native=True),
)
