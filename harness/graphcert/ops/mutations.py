"""The mechanical ways of getting an operator wrong: one for each attribute, optional input and pair of values."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from typing import ClassVar

from graphcert.ops import schema
from graphcert.ops.graph import Node
from graphcert.ops.registry import operator_named

# ONNX gives these attributes the same values in every operator. Records list the values of any others.
_SWITCHES = (
    *("allowzero", "antialias", "ceil_mode", "count_include_pad", "detect_negative", "detect_positive"),
    *("exclude_outside", "exclusive", "fmod", "interleaved", "is_causal", "keepdims", "largest"),
    *("new_axis", "noop_with_empty_axes", "reverse", "saturate", "select_last_index", "sorted", "storage_order"),
    *("training_mode", "transA", "transB", "upper"),
)
_COMMON_CHOICES: dict[str, Sequence[str | int]] = {
    **dict.fromkeys(_SWITCHES, (0, 1)),
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "approximate": ("none", "tanh"),
}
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
        "our kernel sorts in any case, which is always allowed",
    ),
    "SequenceEmpty-ignores-dtype": "an empty sequence has no tensor whose type could show",
    "TensorScatter-reads-mode-linear-as-circular": "a valid linear update never reaches the end, where they differ",
}


@dataclass(frozen=True)
class Mutation(ABC):
    """A backend's mistake about one attribute or optional input of an operator, as an edit to its nodes."""

    kind: ClassVar[str]
    op: str
    name: str

    @abstractmethod
    def applied_to(self, node: Node) -> Node | None:
        """Return the node that the backend computes in place of this one, if they differ."""

    def exists_in(self, opset: int) -> bool:
        return schema.has_attribute(self.op, opset, self.name)

    @property
    def why_harmless(self) -> str:
        """The reason why this mutation leaves every answer right, or the empty string if it does not."""
        return _EQUIVALENT.get(str(self), "")

    @property
    def is_always_invalid(self) -> bool:
        return False


@dataclass(frozen=True)
class IgnoredAttribute(Mutation):
    """A mutation that takes an attribute to be absent."""

    kind = "ignored attribute"

    def __str__(self) -> str:
        return f"{self.op}-ignores-{self.name}"

    @property
    def is_always_invalid(self) -> bool:
        opsets = filter(self.exists_in, schema.versions(self.op))
        return all(schema.is_required(self.op, opset, self.name) for opset in opsets)

    def applied_to(self, node: Node) -> Node | None:
        if node.op != self.op or self.name not in node.attributes:
            return None
        return replace(node, attributes={key: value for key, value in node.attributes.items() if key != self.name})


@dataclass(frozen=True)
class DroppedInput(Mutation):
    """A mutation that takes an optional input to be absent."""

    kind = "dropped input"

    def __str__(self) -> str:
        return f"{self.op}-drops-{self.name}"

    def applied_to(self, node: Node) -> Node | None:
        position = schema.optional_inputs(node.op, node.opset).get(self.name) if node.op == self.op else None
        if position is None or not any(node.inputs[position : position + 1]):
            return None
        return replace(node, inputs=(*node.inputs[:position], "", *node.inputs[position + 1 :]))

    def exists_in(self, opset: int) -> bool:
        return self.name in schema.optional_inputs(self.op, opset)


@dataclass(frozen=True)
class MisreadValue(Mutation):
    """A mutation that takes one value of an enumerated attribute, where it is written out, for another."""

    kind = "misread value"
    value: str | int
    other: str | int

    def __str__(self) -> str:
        return f"{self.op}-reads-{self.name}-{self.value}-as-{self.other}"

    def applied_to(self, node: Node) -> Node | None:
        if node.op != self.op or node.get(self.name) != self.value:
            return None
        return replace(node, attributes={**node.attributes, self.name: self.other})


def choices(op: str, attribute: str) -> Sequence[str | int]:
    """List the values of an enumerated attribute, in any opset. Other attributes have none."""
    return operator_named(op).choices.get(attribute) or _COMMON_CHOICES.get(attribute, ())


@cache
def mutations(op: str) -> tuple[Mutation, ...]:
    """List the mutations of every version of the operator, from ONNX's schemas."""

    def of_version(opset: int) -> Iterator[Mutation]:
        for name in schema.attributes(op, opset):
            yield IgnoredAttribute(op, name)
            yield from (MisreadValue(op, name, *pair) for pair in permutations(choices(op, name), 2))
        yield from (DroppedInput(op, name) for name in schema.optional_inputs(op, opset))

    return tuple(dict.fromkeys(each for opset in schema.versions(op) for each in of_version(opset)))
