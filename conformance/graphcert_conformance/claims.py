"""The claims. A released version never changes, so each spells out its members instead of asking the suite.

Only `declared` is a rule and not a list.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, product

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


def _rules(family: str, names: Iterable[str], *parameters: Collection[str]) -> Iterator[str]:
    return (each for name in names for each in _ids(f"{family}.{name}", *parameters))


def _operators(names: Iterable[str], *types: str) -> Iterator[str]:
    return _rules("op", names, types)


_CORE = (
    *_operators((*_ARITHMETIC, *_FLOAT32_ONLY, *_MOVES), "float32"),
    *_operators(("Add", "Sub", "Mul", "Equal", "Less", *_MOVES), "int32", "int64"),
    *_operators(("And", "Or", "Not"), "bool"),
    *_ids("cast.float-to-int", ["float32"], ("int32", "int64")),
    *_ids("cast.int-to-float", ("int32", "int64"), ["float32"]),
    *("cast.int-to-int[int32-int64]", "cast.int-to-int[int64-int32]"),
    *("cast.to-bool[float32-bool]", "cast.from-bool[bool-float32]"),
    *_rules("graph", ("idiom", "near-miss"), _IDIOMS),
    *_ids("graph.free-form", ("small", "medium")),
)
_FLOAT16 = (
    *_operators((*_ARITHMETIC, *_MOVES), "float16"),
    *_ids("cast.float-to-float", ("float16-float32", "float32-float16")),
    "cast.narrowing[float32-float16]",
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
    *_rules("mixed-mode", ("constancy", "overrides", "whole-step"), ["float32"]),
    *_ids("mixed-mode.update", _CLASSES),
    *("loss-scaling.invariance[float32]", "rng.dropout[float32]", "cast.gradient"),
)
_MIXED_PRECISION = (
    *_ids("mixed-mode.optimizer", _OPTIMIZERS, _HALF),
    *_rules("mixed-mode", ("constancy", "overrides", "whole-step"), _HALF),
    *_rules("loss-scaling", ("invariance", "small-gradients"), _HALF),
    *_rules("loss-scaling", (*_POLICIES, "period", "whole-step[fixed]")),
    *_ids("loss-scaling.limits", _POLICIES, ("upper", "lower")),
    *_rules("loss-scaling", ("overflow", "split", "whole-step"), _POLICIES),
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
    *_rules("rng", ("seed-advances", "seed-repeats", "seed-resets-state", "malformed-state", "dropout-masks")),
    *_ids("rng.resume", ("dropout", "rounding", "both")),
    *_ids("rng.dropout", ("float32", *_HALF)),
    *(f"rng.rounding-{rule}" for rule in ("law", "exact-values", "repeats", "updates", "training")),
)
_REPLICATION = (
    *_rules("replication", ("reduction", "accumulation", "large-batch"), _REDUCTIONS),
    *_rules("replication", ("input-gradient", "running-statistics")),
    *_ids("replication.loss-scale", _POLICIES),
    *_ids("replication.observation", ("all", "final", "sum", "every")),
)
_PIPELINING = (
    *_ids("pipelining.stages", ("float32", *_HALF)),
    *_rules("pipelining", ("whole-step", "inference", "combined")),
    *_rules("pipelining", ("recomputation", "recomputed-masks", "recomputed-statistics"), ("alone", "pipelined")),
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
    return _rules("large", names, types)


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
    *_rules("graph", ("idiom", "near-miss"), _QUANTIZED_IDIOMS),
    *_large((*_QUANTIZED, "Cast"), *_BYTES),
    *_ids("large.qdq", ("MatMul", "weights", "Conv", "Add"), _BYTES),
)
# No `graph.containers`, `opset` or `domain`, since a list of operators and a highest opset say nothing about those.
_DECLARED = (
    *("op.", "cast.", "large.", "microscaling.pair", "rng.random-node", "rng.independent-nodes"),
    *_rules("graph", ("idiom", "near-miss", "pair", "free-form", "wrapped", "control", "recurrent", "corner")),
    *("graph.situation", "graph.between-pairs", "graph.chain", "graph.every-miss", "network."),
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

_FIRST_VERSIONS = (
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


def _next(name: str, summary: str, required: Iterable[str], conditional: Iterable[str]) -> Claim:
    """Make the version after a claim's last one in `_FIRST_VERSIONS`, with more required and conditional members."""
    last = [each for each in _FIRST_VERSIONS if each.name == name][-1]
    needed = dict.fromkeys((*last.requirements, *required))
    further = tuple(each for each in dict.fromkeys(conditional) if each not in needed)
    members, summary = (*needed, *further), f"{name}@{last.version}, {summary}"
    return Claim(name, last.version + 1, summary, members, native=last.native, is_strict=True, conditional=further)


_CONVOLUTIONAL = ("residual", "dense-skip", "branching")
_NETWORKS = (*_CONVOLUTIONAL, "u-shaped", "detector", "encoder", "decoder", "vision-transformer", "audio")
_SITUATIONS = (
    *("read-earlier", "read-later", "result-read-twice", "weight-shared", "weight-read-otherwise", "view-of-live-base"),
    *("view-outlives-base", "transposed", "between-convolutions", "twin-by-attribute", "twin-by-weight"),
    *("special-weights", "removable-node", "names-out-of-order"),
)
_FURTHER_IDIOMS = (
    *("common-factor", "cancellation", "inverse-functions", "powers", "selection", "logic", "shifted-comparison"),
    *("reduction-chain", "scaled-reduction", "cast-chain", "cast-around", "dropout", "residual-norm", "embedding"),
    *("group-norm", "unit-length", "masked-softmax", "gelu-tanh", "plain-activation", "batch-norm-affine", "rotary"),
    *("repeated-move", "reshapes-around", "shuffle", "split-and-join", "needless-broadcast", "idle-move"),
    *("gemm-neighbours", "several-products", "affine-conv", "conv-stack", "pool-neighbours"),
)
_EXPORTED_IDIOMS = (
    *("summed-gemm", "encoder-attention", "encoder-start", "feed-forward", "focus", "ranged-gather", "halves"),
    *("flattened-dense", "assigned-rows", "clamp", "restored-axes", "reshaped-like", "regrouped-axes", "padded-apart"),
    "lookalikes",
)
_MERGED = (
    *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Flatten", "Slice", "Concat", "Gather", "Expand", "Pad", "Cast"),
    *("ReduceSum", "Add", "Mul", "Relu", "Clip", "Min", "Max", "MatMul", "Gemm", "Conv", "ConvTranspose"),
    "BatchNormalization",
)
_CORE_OPERATORS = (*_ARITHMETIC, *_FLOAT32_ONLY, *_MOVES)
_RUNTIME = (
    *_rules("runtime", ("alive", "refilled", "results")),
    *_ids("runtime.recompiled", ("all", "one", "constant-node")),
    *_ids("runtime.constants", ("Add", "Mul")),
)
_FURTHER_RUNTIME = (
    *_ids("runtime.recompiled", ("attribute", "body")),
    *_ids("runtime.constants", ("ScatterND", "ScatterElements")),
    *_ids("runtime.reshaped", ("both", "each")),
    *_ids("runtime.reloaded", ("idiom", "body", "network", "reshaped", "alive")),
    "runtime.restarted",
)
_ATTENTION = (
    *_rules("graph", ("idiom", "near-miss", "every-miss"), ("attention", "masked-softmax", "rotary")),
    *_ids("network.whole", ("encoder", "decoder", "vision-transformer"), ["float32"]),
    "large.block[transformer-float32]",
)


def _attention_operators(type_: str) -> Iterator[str]:
    yield from _operators(("Attention", "RotaryEmbedding", "RMSNormalization", "Gelu"), type_)
    yield from _large(["Attention"], type_)


_FEATURES = (
    *("dropout", "rounding", "histogram", "backoff", "accumulation", "replicas", "pipelining", "recomputation"),
    "clipping",
)
_PRECISIONS = ("float32", "float16", "master", "bfloat16", "bfloat16-master", "kahan", "float8", "microscaling")
_ONLY_IN = {"histogram": _HALF, "rounding": (*_HALF, "bfloat16", "bfloat16-master")}
_TOGETHER = (
    *("dropout-rounding-histogram-accumulation", "dropout-rounding-replicas-pipelining"),
    *("dropout-rounding-recomputation-clipping", "dropout-histogram-replicas-recomputation"),
    *("dropout-histogram-pipelining-clipping", "dropout-accumulation-replicas-clipping"),
    *("dropout-accumulation-pipelining-recomputation", "rounding-histogram-replicas-clipping"),
    *("rounding-histogram-pipelining-recomputation", "rounding-accumulation-replicas-recomputation"),
    *("rounding-accumulation-pipelining-clipping", "histogram-accumulation-replicas-pipelining"),
    *("histogram-accumulation-recomputation-clipping", "replicas-pipelining-recomputation-clipping"),
)
_DIFFERENTIATED = (
    *("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization", "BatchNormalization"),
    *("LpNormalization", "Gelu", "Erf", "Softplus", "HardSwish", "LeakyRelu", "Clip", "Sin", "Cos", "Reciprocal"),
    *("Split", "Concat", "Slice", "Tile", "Trilu", "Gather", "GatherElements", "GatherND", "MatMul", "Gemm", "Conv"),
    *("Einsum", "Attention", "RotaryEmbedding", "Softmax", "LogSoftmax", "MaxPool", "AveragePool", "LpPool"),
    *("GlobalAveragePool", "GlobalMaxPool", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
)
_RANDOM_LIKE = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
_COUNTS = tuple(str(2**bits - 3) for bits in (8, 15, 16, 24, 31, 32))
_FRESH = tuple(
    _ids(
        "history.fresh",
        ("dropout", "float16", "bfloat16"),
        ("alone", "accumulation", "replicas", "pipelining", "recomputation", "long"),
    )
)


def _histories(*subjects: str) -> Iterator[str]:
    """Yield the histories that have one of these features or precisions."""
    pairs = [pair for pair in combinations(_FEATURES, 2) if pair != ("histogram", "backoff")]
    pairs += [(x, precision) for x in _FEATURES for precision in _ONLY_IN.get(x, _PRECISIONS)]
    yield from (f"history.transitions[{a}-{b}]" for a, b in pairs if {a, b} & {*subjects})
    for features in (each.split("-") for each in _TOGETHER):
        precisions = {each for each in _PRECISIONS if all(each in _ONLY_IN.get(x, [each]) for x in features)}
        if {*features, *precisions} & {*subjects}:
            yield f"history.together[{'-'.join(features)}]"


def _microsoft(names: Iterable[str], *types: str) -> Iterator[str]:
    return _ids("domain.operator", (f"com.microsoft.{name}" for name in names), types)


_DECODER_OPERATORS = (
    *("MatMulNBits", "GatherBlockQuantized", "GroupQueryAttention", "RotaryEmbedding"),
    *("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"),
)
_LANGUAGE_MODELS = (
    *_microsoft(_DECODER_OPERATORS, "float32"),
    *_operators(("Add", "Mul", "Sigmoid", "MatMul", "Gather"), "float32"),
    "graph.idiom[gated-activation]",
)
_FURTHER_LANGUAGE_MODELS = (
    *_microsoft(_DECODER_OPERATORS, "float16"),
    *_microsoft(("SkipLayerNormalization", "MultiHeadAttention", "MoE", "QMoE"), "float32", "float16"),
    *_microsoft(("Gelu", "FastGelu", "QuickGelu"), "float32", "float16"),
    *_ids("network.whole", ["decoder"], ("float32", "float16")),
    *_ids("runtime.reshaped", ("both", "each")),
    *_large(["MatMul"], "float32", "float16"),
)

_INT8_3 = _next(
    "int8",
    "each common operator between quantise pairs, and quantised networks",
    (
        *_ids("graph.between-pairs", ("Conv", "Gemm", "MatMul", "Add")),
        "network.whole[residual-quantized]",
    ),
    (
        *_ids("graph.between-pairs", (x for x in _CORE_OPERATORS if x not in ("Where", "Shape"))),
        *_ids("network.whole", _NETWORKS, ["quantized"]),
        *_ids("graph.every-miss", (*_QUANTIZED_IDIOMS, "spelled-quantization", "half-quantized")),
        *_rules("graph", ("idiom", "near-miss"), ["spelled-quantization"]),
        "graph.corner[typed-zero-point]",
    ),
)

CLAIMS = (
    *_FIRST_VERSIONS,
    _next(
        "core",
        "whole networks, and the situations of a node in a graph",
        (*_ids("graph.situation", _SITUATIONS), *_ids("network.whole", _CONVOLUTIONAL, ["float32"])),
        (
            *_ids("network.whole", _NETWORKS, ["float32"]),
            *_ids("graph.situation", ("other-widths", "shape-from-data")),
            *_rules("graph", ("idiom", "near-miss"), _FURTHER_IDIOMS),
            *_ids("graph.pair", _CORE_OPERATORS),
            *_ids("graph.chain", _MERGED),
            *_ids("graph.every-miss", (*_IDIOMS, *_FURTHER_IDIOMS, *_EXPORTED_IDIOMS)),
            *_ids("graph.corner", ("large-window", "omitted-outputs", "empty-inputs")),
            *_ids("cast.chain", ("integer", "float", "bool", "any")),
            *_ids("large.contention", ("ScatterND", "ScatterElements", "ConvTranspose"), ["float32"]),
            *(*_operators(["Div"], "int32", "int64"), "graph.free-form[large]"),
            *(*_attention_operators("float32"), *_RUNTIME, *_FURTHER_RUNTIME),
        ),
    ),
    _next(
        "float16",
        "and whole networks",
        _ids("network.whole", _CONVOLUTIONAL, ["float16"]),
        (*_ids("network.whole", _NETWORKS, ["float16"]), "graph.situation[widened]", *_attention_operators("float16")),
    ),
    _INT8_3,
    replace(
        _INT8_3,
        name="int8-inference",
        version=1,
        summary="int8@3 without float16, and in plain graphs alone",
        requirements=tuple(x for x in _INT8_3.requirements if "float16" not in x and not x.startswith("cast.stream")),
    ),
    Claim(
        "attention",
        1,
        "Attention as exporters write it, in encoders, decoders and vision transformers, and as ONNX's own operators",
        (*_ATTENTION, *_attention_operators("float32")),
        is_strict=True,
        conditional=tuple(_attention_operators("float32")),
    ),
    Claim(
        "language-models",
        1,
        "The operators of int4 decoders as onnxruntime-genai builds them, with windows and caches",
        (*_LANGUAGE_MODELS, *_FURTHER_LANGUAGE_MODELS),
        is_strict=True,
        conditional=_FURTHER_LANGUAGE_MODELS,
    ),
    Claim(
        "runtime",
        1,
        "Models that are alive together, compiled again, saved and loaded, and results that last",
        (*_RUNTIME, *_FURTHER_RUNTIME),
        is_strict=True,
        conditional=_FURTHER_RUNTIME,
    ),
    _next(
        "control-flow",
        "and any graph inside a body or a function",
        (
            *_ids("graph.wrapped", ("then", "else", "loop", "scan", "function", "nested-function", "nested")),
            *_ids("graph.control", ("twins", "shifting-loop", "shifting-scan")),
        ),
        ("graph.situation[kept-by-subgraph]", *_ids("graph.containers", ("sequence", "optional", "optional-sequence"))),
    ),
    _next(
        "training",
        "the gradients of operators, dozens of weights, tied ones, and long histories",
        (*_ids("history.many-weights", ("plain", "overrides")), "history.tied[float32]"),
        (
            *_ids("gradient.operator", _DIFFERENTIATED, ["float32"]),
            *("gradient.transformer[float32]", "gradient.inputs"),
            *_rules("history", ("accumulation", "wide"), ["float32"]),
            *_rules("mixed-mode", ("constancy", "overrides"), ["float32-outlined"]),
            *_ids("mixed-mode.update", _CLASSES, ["outlined"]),
            *_histories("float32"),
        ),
    ),
    _next(
        "mixed-precision",
        "and the same through long histories and with every other feature",
        (*_ids("history.long", _POLICIES), *_ids("history.large-counters", _POLICIES, _COUNTS), "history.tied[master]"),
        (
            *_ids("gradient.operator", _DIFFERENTIATED, ["float16"]),
            *("gradient.transformer[master]", "history.accumulation[master]", "history.wide[master]"),
            *_rules("mixed-mode", ("constancy", "overrides"), _HALF, ["outlined"]),
            *_histories(*_HALF, *_POLICIES),
        ),
    ),
    _next(
        "bfloat16",
        "and the same through every event and with every other feature",
        ["history.tied[bfloat16]"],
        (
            "clipping.norm[bfloat16]",
            *_histories("bfloat16", "bfloat16-master", "kahan"),
            *(x for x in _FRESH if "bfloat16" in x),
        ),
    ),
    _next(
        "float8",
        "long amax histories, tied and batched products, and every other feature",
        (*_ids("history.amax", ("16", "100", "1024")), "history.tied[float8]"),
        ("float8.delayed[recomputation]", "history.long[float8]", *_histories("float8")),
    ),
    _next(
        "microscaling",
        "tied and batched products, and every other feature",
        ["history.tied[microscaling]"],
        _histories("microscaling"),
    ),
    _next(
        "clipping",
        "over dozens of weights, and with every other feature",
        ["history.many-weights[clipping]"],
        (*_ids("clipping.norm", ("master", "bfloat16")), "history.wide[clipping]", *_histories("clipping")),
    ),
    _next(
        "replication",
        "on up to 8 replicas, and with every other feature",
        (),
        (
            *_ids("history.replicas", "45678"),
            *_ids("history.accumulation", ("float32", "master")),
            *_ids("replication.independence", ("dropout", "rounding")),
            *_rules("replication", ("identical-weights", "resume")),
            *_histories("replicas", "accumulation"),
        ),
    ),
    _next(
        "rng",
        "random nodes, and draws that stay fresh through every event",
        (),
        (
            *_FRESH,
            *_rules(
                "rng",
                ("random-node", "independent-nodes", "node-seed"),
                (*_RANDOM_LIKE, "Bernoulli", "Dropout", "Multinomial"),
            ),
            *_histories("dropout", "rounding"),
        ),
    ),
    _next("pipelining", "and the same with every other feature", (), _histories("pipelining", "recomputation")),
)
