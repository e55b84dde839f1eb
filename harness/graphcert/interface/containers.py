"""Sequences and optionals.

Users and adapters write a sequence as a list, and an empty optional as None. Here either is a vector of objects, an
optional with at most one, so that it goes wherever a tensor does. Its dtype says what it holds, even when it is empty.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import TypeProto, ValueInfoProto, helper

from graphcert.interface.arrays import Array, Arrays, are_identical

SEQUENCE, OPTIONAL = KINDS = "sequence", "optional"


class Nesting(NamedTuple):
    """The kinds of container around a tensor, the outermost first, and the code of its element type."""

    kinds: tuple[str, ...]
    code: int

    @classmethod
    def declared(cls, type_: TypeProto) -> "Nesting":
        for kind in (each for each in KINDS if type_.HasField(f"{each}_type")):
            inner = cls.declared(getattr(type_, f"{kind}_type").elem_type)
            return cls((kind, *inner.kinds), inner.code)
        return cls((), type_.tensor_type.elem_type)

    @property
    def inner(self) -> "Nesting":
        return Nesting(self.kinds[1:], self.code)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self)

    def holding(self, contents: Iterable[Any]) -> Array:
        return np.fromiter(contents, object).view(self.dtype)


@cache
def _dtype(nesting: Nesting) -> np.dtype[Any]:
    return np.dtype(object, metadata={"nesting": nesting})


def nesting_of(value: Array) -> Nesting | None:
    return value.dtype.metadata.get("nesting") if value.dtype.metadata else None


def items(container: Array) -> list[Array]:
    """Return a container's items as arrays, since NumPy stores a scalar tensor as a plain number."""
    return [np.asarray(each) for each in container]


def tensors_in(value: Array) -> list[Array]:
    return [tensor for each in items(value) for tensor in tensors_in(each)] if nesting_of(value) else [value]


def nestings(values: Iterable[ValueInfoProto]) -> dict[str, Nesting]:
    """Return the nesting of each value that is not a plain tensor, by name."""
    others = (value for value in values if not value.type.HasField("tensor_type"))
    return {value.name: nesting for value in others if (nesting := Nesting.declared(value.type)).kinds}


def from_user(value: Any, nesting: Nesting) -> Array:
    """Convert a user's value to a tensor or container. Raises `TypeError` if it does not have the declared form."""
    if not nesting.kinds:
        return np.asarray(value)
    if isinstance(value, np.ndarray) and nesting_of(value) == nesting:
        return value
    if nesting.kinds[0] == OPTIONAL:
        return nesting.holding([] if value is None else [from_user(value, nesting.inner)])
    if not isinstance(value, list | tuple):
        raise TypeError(f"a sequence is a list, not a {type(value).__name__}")
    return nesting.holding(from_user(each, nesting.inner) for each in value)


def all_from_user(values: Mapping[str, Any], declared: Iterable[ValueInfoProto]) -> dict[str, Array]:
    known = nestings(declared)
    return {name: from_user(x, known[name]) if name in known else np.asarray(x) for name, x in values.items()}


def to_user(value: Array) -> Any:
    if not (nesting := nesting_of(value)):
        return value
    contents = list(map(to_user, items(value)))
    return contents if nesting.kinds[0] == SEQUENCE else next(iter(contents), None)


def itemized(values: Mapping[str, Array]) -> dict[str, Array]:
    """Replace each container by plain tensors: its length, and its items as `name[0]` and so on."""
    plain = {}
    for name, value in values.items():
        if nesting_of(value):
            plain[f"the length of {name}"] = np.array(len(value))
            plain |= itemized({f"{name}[{at}]": item for at, item in enumerate(items(value))})
        else:
            plain[name] = value
    return plain


def type_proto(nesting: Nesting, shape: Iterable[int | str | None] | None) -> TypeProto:
    """Build the ONNX type for a nesting. `shape` is that of the innermost tensors."""
    if not nesting.kinds:
        return helper.make_tensor_type_proto(nesting.code, None if shape is None else list(shape))
    wrapped = helper.make_sequence_type_proto if nesting.kinds[0] == SEQUENCE else helper.make_optional_type_proto
    return wrapped(type_proto(nesting.inner, shape))


def are_all_identical(first: Arrays, second: Arrays) -> bool:
    first, second = itemized(first), itemized(second)
    return first.keys() == second.keys() and all(are_identical(first[name], second[name]) for name in first)
