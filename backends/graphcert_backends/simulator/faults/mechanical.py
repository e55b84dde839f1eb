"""Faults made from ONNX's schemas: each attribute ignored, each optional input dropped, each value misread."""

from dataclasses import replace
from functools import partial
from itertools import permutations

from graphcert.toolkit import OPERATORS, CannotJudge, Mutation, mutations
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.faults.planting import FAULTS, Fault
from graphcert_backends.simulator.module import Module
from graphcert_backends.simulator.passes import importing

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
_SYNONYMS = (
    ("GridSample", "mode", "linear", "bilinear"),
    ("GridSample", "mode", "cubic", "bicubic"),
    ("CausalConvWithState", "activation", "silu", "swish"),
)
# Mutations that leave every answer right, so that a requirement which failed one would raise a false alarm.
_EQUIVALENT = {
    **{f"{op}-ignores-kernel_shape": "it only repeats the shape of the weights" for op in _CONVOLUTIONS},
    **{
        f"{op}-reads-auto_pad-VALID-as-NOTSET": "VALID comes without `pads`, so neither pads"
        for op in (*_CONVOLUTIONS, "AveragePool", "LpPool", "MaxPool")
    },
    "DeformConv-ignores-kernel_shape": "it only repeats the shape of the weights",
    **{f"{op}-ignores-hidden_size": "it only repeats the shape of the weights" for op in ("RNN", "GRU", "LSTM")},
    **{
        f"{op}-reads-{name}-{value}-as-{other}": "these are two names for one thing"
        for op, name, *names in _SYNONYMS
        for value, other in permutations(names)
    },
    "LinearAttention-ignores-chunk_size": "it is a hint, which changes no result",
    "Split-ignores-num_outputs": "it only repeats the number of outputs",
    "Dropout-ignores-ratio": "the opsets with this attribute have no training mode, so nothing is dropped",
    "Range-ignores-stash_type": "float32, the default, holds the sums of a 16-bit Range as well as any wider type",
    **dict.fromkeys(
        ("TopK-ignores-sorted", "TopK-reads-sorted-0-as-1", "TopK-reads-sorted-1-as-0"),
        "the simulator sorts in any case, which is always allowed",
    ),
    "SequenceEmpty-ignores-dtype": "an empty sequence has no tensor whose type could show",
    "TensorScatter-reads-mode-linear-as-circular": "a valid linear update never reaches the end, where they differ",
}
# Real faults that no requirement can catch.
_OUT_OF_REACH = dict.fromkeys(
    ("Constant-ignores-value_string", "Constant-ignores-value_strings", "TfIdfVectorizer-ignores-pool_strings"),
    "strings are not covered",
)


def _import_mutated(mutation: Mutation, module: Module) -> None:
    original = module.graph.nodes
    module.graph = replace(module.graph, nodes=tuple(mutation.applied_to(node) or node for node in original))
    try:
        importing.run(module)
    except CannotJudge as gap:
        if not any(map(mutation.applied_to, original)):
            raise
        raise RuntimeError(f"the kernel cannot compute this node: {gap}") from gap  # it does not know of its mistake


def _planted(mutation: Mutation) -> Fault:
    # Without the pass that refuses 8-bit arithmetic, so that the quantised operators can go wrong too.
    passes = {name: run for name, run in Design().passes.items() if name != "legality"}
    design = Design(passes | {"import": partial(_import_mutated, mutation)})
    breaks = f"op.{mutation.op}["
    if OPERATORS[mutation.op].random:
        breaks = f"rng.{'node-seed' if mutation.name == 'seed' else 'random-node'}[{mutation.op}]"
    if mutation.name == "round_mode":
        breaks = f"cast.power-of-two[{mutation.op}-"
    name = str(mutation)
    why = _EQUIVALENT.get(name) or _OUT_OF_REACH.get(name, "")
    return Fault(name.replace("-", " ") + ".", design, (breaks,), mutation.kind, why, name in _EQUIVALENT)


FAULTS.update((str(mutation), _planted(mutation)) for op in OPERATORS for mutation in mutations(op))
