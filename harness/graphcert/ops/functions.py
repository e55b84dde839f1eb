"""ONNX functions: a model's local ones, and the bodies that define operators.

A function is inlined, as control flow is unrolled. So neither needs bounds of its own, and an operator that is defined
by a function costs only a draw.
"""

from collections.abc import Iterable
from copy import deepcopy
from itertools import count

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto
from onnx.inliner import inline_local_functions

from graphcert.ops.graph import nested_nodes


def as_called(function: FunctionProto, given: Iterable[AttributeProto]) -> FunctionProto:
    """Copy a function, and give each attribute reference the given value or else its default, or leave it out."""
    values = {each.name: each for each in (*function.attribute_proto, *given)}
    copy = deepcopy(function)
    for node in list(nested_nodes(copy.node)):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            name, value = attribute.name, values.get(attribute.ref_attr_name)
            if value is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(value)
                attribute.name = name
    del copy.attribute[:], copy.attribute_proto[:]
    return copy


def inlined(model: ModelProto) -> ModelProto:
    """Return the model with the nodes of its local functions in place of the calls."""
    if any(function.attribute_proto for function in model.functions):
        model = _with_defaults(model)
    return inline_local_functions(model) if model.functions else model


def _with_defaults(model: ModelProto) -> ModelProto:
    """Copy a model, and give each call its own function with the defaults filled in: ONNX's inliner loses them."""
    functions, numbers = {(each.domain, each.name, each.overload): each for each in model.functions}, count()
    copy = deepcopy(model)
    del copy.functions[:]

    def specialise(nodes: Iterable[NodeProto]) -> None:
        for node in list(nested_nodes(nodes)):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                own = as_called(function, node.attribute)
                node.op_type = own.name = f"{function.name}_{next(numbers)}"
                del node.attribute[:]
                specialise(own.node)
                copy.functions.append(own)

    specialise(copy.graph.node)
    return copy
