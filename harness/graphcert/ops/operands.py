"""Operands by the names that ONNX's schemas give them, such as `Conv.W`."""

from collections.abc import Collection
from functools import cache

from onnx import ModelProto, defs

from graphcert.ops.graph import nested_nodes, versions_of


@cache
def operand_names(op: str, opset: int) -> list[str]:
    """Name the operands of an operator of the default domain. The last one of a variadic operator stands for all."""
    try:
        return [f"{op}.{each.name}" for each in defs.get_schema(op, opset).inputs]
    except defs.SchemaError:
        return []


@cache
def all_operand_names() -> set[str]:
    schemas = (each for each in defs.get_all_schemas_with_history() if not each.domain)
    return {f"{schema.name}.{each.name}" for schema in schemas for each in schema.inputs}


def named_operands(model: ModelProto, wanted: Collection[str]) -> dict[str, str]:
    """Map each tensor that is one of the `wanted` operands to that operand's name."""
    opset = versions_of(model.opset_import).get("", 0)
    found = {}
    for node in nested_nodes(model.graph.node) if wanted else ():
        names = operand_names(node.op_type, opset) if node.domain in ("", "ai.onnx") else []
        for position, tensor in enumerate(node.input if names else ()):
            if tensor and (name := names[min(position, len(names) - 1)]) in wanted:
                found[tensor] = name
    return found
