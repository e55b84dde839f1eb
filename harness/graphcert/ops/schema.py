"""What ONNX's schemas say about an operator in one opset."""

import re
from functools import cache

from onnx import TensorProto, defs

from graphcert.tensors.types import TYPES, ElementType

OLDEST_OPSET = 11  # that cases are generated in
OLD_OPSETS = range(7, OLDEST_OPSET)  # which have generators of their own
NEWEST_OPSET = 29  # that the records were written for, whichever onnx is installed


@cache
def _schema(op: str, opset: int) -> defs.OpSchema | None:
    try:
        schema = defs.get_schema(op, opset)
    except defs.SchemaError:
        return None
    return None if schema.deprecated else schema


def newest_opset() -> int:
    """Return the last opset that has both our rules and the installed onnx's schemas."""
    return min(NEWEST_OPSET, defs.onnx_opset_version())


def is_same_version(op: str, opset: int, other: int) -> bool:
    first, second = _schema(op, opset), _schema(op, other)
    return first is not None and second is not None and first.since_version == second.since_version


def exists(op: str, opset: int) -> bool:
    return _schema(op, opset) is not None


@cache
def versions(op: str) -> tuple[int, ...]:
    """List the first opset of each version of the operator, from the oldest that we generate."""
    return _versions_within(op, range(OLDEST_OPSET, newest_opset() + 1))


@cache
def old_versions(op: str) -> tuple[int, ...]:
    """Return the first opset of each version of the operator within `OLD_OPSETS`, which precede those of `versions`."""
    return _versions_within(op, OLD_OPSETS)


def _versions_within(op: str, opsets: range) -> tuple[int, ...]:
    schemas = (_schema(op, opset) for opset in opsets)
    return tuple(sorted({max(schema.since_version, opsets.start) for schema in schemas if schema}))


@cache
def has(op: str, opset: int, name: str) -> bool:
    """Tell whether the operator has an attribute or an input of this name."""
    schema = _schema(op, opset)
    return schema is not None and (name in schema.attributes or any(name == each.name for each in schema.inputs))


@cache
def has_attribute(op: str, opset: int, name: str) -> bool:
    schema = _schema(op, opset)
    return schema is not None and name in schema.attributes


def is_required(op: str, opset: int, attribute: str) -> bool:
    found = _schema(op, opset)
    return found is not None and found.attributes[attribute].required


def attributes(op: str, opset: int) -> list[str]:
    schema = _schema(op, opset)
    return sorted(schema.attributes) if schema else []


@cache
def optional_inputs(op: str, opset: int) -> dict[str, int]:
    """Return the positions of the operator's optional inputs, by name."""
    schema = _schema(op, opset)
    inputs = enumerate(schema.inputs if schema else ())
    return {each.name: at for at, each in inputs if each.option == defs.OpSchema.FormalParameterOption.Optional}


@cache
def optional_outputs(op: str, opset: int) -> list[int]:
    schema = _schema(op, opset)
    outputs = enumerate(schema.outputs if schema else ())
    return [at for at, each in outputs if each.option == defs.OpSchema.FormalParameterOption.Optional]


@cache
def allowed_types(
    op: str, opset: int, position: int | None, among: tuple[ElementType, ...] = TYPES
) -> tuple[ElementType, ...]:
    """Return the element types of the input at a position, or with None of the first output, even in a container."""
    formal = _formal_types(op, opset, position)
    return tuple(type_ for type_ in among if not type_.nesting and _spelling(type_) in formal)


@cache
def _formal_types(op: str, opset: int, position: int | None) -> frozenset[str]:
    schema = _schema(op, opset)
    if schema is None:
        return frozenset()
    formal = schema.outputs[0] if position is None else schema.inputs[min(position, len(schema.inputs) - 1)]
    return frozenset(re.findall(r"tensor\(\w+\)", " ".join(formal.types)))


@cache
def _spelling(type_: ElementType) -> str:
    is_known = type_.code in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(type_.code).lower()})" if is_known else ""
