"""The operators that have a record, by name. It starts empty, so that records can use whatever looks them up."""

from collections.abc import Iterable, Mapping
from functools import cache

from graphcert.interface.errors import CannotJudge
from graphcert.ops import schema
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.traits import Trait

_registered: dict[str, Operator] = {}
_foreign: dict[str, Operator] = {}
OPERATORS: Mapping[str, Operator] = _registered  # of the default domain
FOREIGN: Mapping[str, Operator] = _foreign  # of all others, as `domain.OpType`


def register(operators: Iterable[Operator]) -> None:
    for operator in operators:
        if (_foreign if "." in operator.name else _registered).setdefault(operator.name, operator) is not operator:
            raise ValueError(f"operator {operator.name} has two records")


def has_trait(op: str, traits: Trait) -> bool:
    """Tell whether the operator has a record with any of these traits."""
    operator = _registered.get(op) or _foreign.get(op)
    return operator is not None and bool(operator.traits & traits)


def is_random(op: str) -> bool:
    """Tell whether the operator draws random numbers when it runs."""
    return op in _registered and _registered[op].random


def operator_for(node: Node) -> Operator:
    """Return a node's record. Raise `CannotJudge` if there is no rule for its very version, with these attributes."""
    if node.objection:
        raise CannotJudge(node.objection)
    operator = operator_named(node.op)
    if node.is_read and node.op in _registered:
        if operator.earlier and node.opset < operator.since:
            operator = operator.earlier
        known = _attributes(node.op, node.opset, operator.since)
        for name, value in node.attributes.items():
            if name not in known or (name in operator.choices and value not in operator.choices[name]):
                raise CannotJudge(f"there is no rule for {node.op} with {name}={value!r:.40} in opset {node.opset}")
    return operator


@cache
def _attributes(op: str, opset: int, since: int) -> frozenset[str]:
    if opset > schema.newest_opset() or not schema.is_same_version(op, opset, max(opset, since)):
        raise CannotJudge(f"there is no rule for {op} in opset {opset}")
    return frozenset(schema.attributes(op, opset))


def operator_named(name: str) -> Operator:
    if (operator := _registered.get(name) or _foreign.get(name)) is None:
        raise CannotJudge(f"there is no rule for operator {name}")
    return operator
