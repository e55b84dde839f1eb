"""ONNX's operators in terms of a framework's own. There are no gradient rules here."""

from typing import Any

import onnx

from graphcert_backends.frameworks import elementwise, layers, movement, quantized, reductions, windows
from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import TYPES, Node, Table, dtype_coded

# By position, the inputs that must be known when a graph is traced. They become attributes, as in older opsets.
SETTINGS: dict[str, dict[int, str]] = {
    **{op: {1: "axes"} for op in reductions.OPERATORS if op.startswith("Reduce")},
    **{op: {1: "axes"} for op in ("Squeeze", "Unsqueeze")},
    "ConstantOfShape": {0: "shape"},
    "CumSum": {1: "axis"},
    "Dropout": {2: "training_mode", 1: "ratio"},
    "Expand": {1: "shape"},
    "OneHot": {1: "depth"},
    "Pad": {1: "pads", 3: "axes"},
    "Reshape": {1: "shape"},
    "Resize": {1: "roi", 2: "scales", 3: "sizes"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Split": {1: "split"},
    "Tile": {1: "repeats"},
    "TopK": {1: "k"},
    "Trilu": {1: "k"},
}
# Their results are constants once the shapes are known.
FOLDED = ("Constant", "Range", "Shape", "Size")
_CONSTANT_OPERANDS = [
    f"{op}.{operand.name}"
    for op, positions in {**SETTINGS, "Range": range(3)}.items()
    for at, operand in enumerate(onnx.defs.get_schema(op).inputs)
    if at in positions
]


def _dropout(k: Kernels, node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    if node.get("training_mode"):
        return k.dropout(x, node.get("ratio", 0.5))
    return x, k.xp.ones_like(x, dtype=k.xp.bool if node.opset >= 10 else x.dtype)


def _random(k: Kernels, node: Node, like: Tensor = None) -> Tensor:
    shape = node.get("shape") if like is None else like.shape
    dtype = dtype_coded(k, node.get("dtype"), k.xp.float32 if like is None else like.dtype)
    if "Uniform" in node.op:
        return k.uniform(shape, dtype, node.get("low", 0.0), node.get("high", 1.0))
    return k.normal(shape, dtype, node.get("mean", 0.0), node.get("scale", 1.0))


OPERATORS: Table = {
    **{
        op: each
        for part in (elementwise, layers, movement, quantized, reductions, windows)
        for op, each in part.OPERATORS.items()
    },
    "Bernoulli": lambda k, node, chance: k.cast(k.bernoulli(chance), dtype_coded(k, node.get("dtype"), chance.dtype)),
    "Dropout": _dropout,
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), _random),
}
_NEWEST: list[Any] = [each for each in onnx.defs.get_all_schemas() if not each.domain]
_EXPANDED = {each.name for each in _NEWEST if each.has_function or each.has_context_dependent_function}
_EXPANDED -= {"SequenceMap"}  # its body needs sequences and a Loop
# Every route's description has these fields, so that a case beyond the table does not count as a compiler's refusal.
DECLARED: dict[str, Any] = {
    "op_types": [f"-{each.name}" for each in _NEWEST if each.name not in {*OPERATORS, *FOLDED, *_EXPANDED}],
    "element_types": list(TYPES.values()),
    "constant_operands": _CONSTANT_OPERANDS,
}
