"""The operators that have a record, by name. It starts empty, so that records can use whatever looks them up."""

from collections.abc import Iterable, Mapping

from graphcert.interface.errors import CannotJudge
from graphcert.ops.operator import Operator
from graphcert.ops.traits import Trait

_registered: dict[str, Operator] = {}
OPERATORS: Mapping[str, Operator] = _registered


def register(operators: Iterable[Operator]) -> None:
    for operator in operators:
        if _registered.setdefault(operator.name, operator) is not operator:
            raise ValueError(f"operator {operator.name} has two records")


def has_trait(op: str, traits: Trait) -> bool:
    """Whether the operator has a record with any of these."""
    return op in _registered and bool(_registered[op].traits & traits)


def operator_named(name: str) -> Operator:
    if name not in _registered:
        raise CannotJudge(f"there is no rule for operator {name}")
    return _registered[name]
