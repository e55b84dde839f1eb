"""Writing out and changing the attributes of any node."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx

from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.errors import InvalidGraph
from graphcert.ops import schema
from graphcert.ops.graph import Node
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.draw import Draw

FLAGS = ("keepdims", "transA", "transB", "count_include_pad", "allowzero", "exclusive", "reverse")
FACTORS = {"alpha": (0.5, 2.0, -1.0, 1.0, 0.0), "beta": (0.5, 2.0, 1.0, 0.0), "epsilon": (0.25, 2.0**-10)}


def with_defaults_written(original: ValidGraph) -> ValidGraph:
    """Write out default attributes, as most exporters do. A rewrite may give up when an attribute is missing."""

    def written(node: Node) -> Node:
        defaults = {
            key: onnx.helper.get_attribute_value(attribute.default_value)
            for key, attribute in onnx.defs.get_schema(node.op, node.opset).attributes.items()
            if key in (*FLAGS, *FACTORS, "axis", "group", "ceil_mode") and attribute.default_value.type
        }
        if schema.has_attribute(node.op, node.opset, "auto_pad") and "auto_pad" not in node.attributes:
            spatial = original.values[node.inputs[0]].ndim - 2
            window = {"strides": [1] * spatial, "dilations": [1] * spatial, "pads": [0] * 2 * spatial}
            if "output_shape" not in node.attributes:
                defaults |= {key: each for key, each in window.items() if schema.has(node.op, node.opset, key)}
        return replace(node, attributes={**defaults, **node.attributes})

    return validated(replace(original.graph, nodes=tuple(map(written, original.graph.nodes))), original.values)


def with_other_attribute(draw: Draw, node: Node, rank: int) -> Node:
    """Change one attribute blindly, or raise `InvalidGraph` if none allows it. `rank` is the first operand's."""
    any_sign = has_trait(node.op, Trait.SIGNED_FACTORS)
    options: dict[str, Sequence[Any]] = {
        key: [value for value in values if any_sign or value > 0] for key, values in FACTORS.items()
    }
    options |= {flag: [1 - node.get(flag, int(flag == "keepdims"))] for flag in FLAGS}
    if rank and len(node.inputs) == 1:
        options |= {"axis": range(-rank, rank), "perm": [draw.shuffled(range(rank))], "axes": [any_axes(draw, rank)]}
    elif rank and has_trait(node.op, Trait.ANY_AXIS):
        options["axis"] = range(-rank, rank)
    if not (keys := [key for key in options if schema.has_attribute(node.op, node.opset, key)]):
        raise InvalidGraph(f"{node.op} has no attribute to change")
    key = draw.choice(keys)
    return replace(node, attributes={**node.attributes, key: draw.choice(options[key])})


def any_axes(draw: Draw, rank: int) -> list[int]:
    if not rank:
        raise InvalidGraph("a scalar has no axis")
    return [axis - rank * draw.boolean() for axis in draw.subset(range(rank), 0.4) or [draw.integer(0, rank - 1)]]
