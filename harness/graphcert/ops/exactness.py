"""When a node on exact operands has exact results. A record names one of these rules as its `exact`.

A rule takes the record's `values`, the node, the numerics and the operands. It gives `Terms` if the result is exact as
long as those fit its type, and otherwise a plain yes or no.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import Node
from graphcert.tensors.exact import Exact, Terms

Values: TypeAlias = Callable[..., Array | tuple[Array, ...]]


def determined(values: Values, node: Node, numerics: Numerics, *operands: Exact | None) -> bool:
    """Accept as exact the results that are chosen or compared, and that no compiler regroups with what follows."""
    return True


def same_size(values: Values, node: Node, numerics: Numerics, x: Exact) -> Terms | bool:
    """Judge the exactness of a change of sign, which can overflow an integer."""
    return x.terms if x.expression or not x.type.is_float else True


def copied(values: Values, node: Node, numerics: Numerics, *operands: Exact | None) -> Terms | bool:
    """Judge the exactness of results that are elements of the float operands."""
    if not any(x and x.expression for x in operands):
        return True
    return len(node.outputs) == 1 and _on_magnitudes(values, node, operands, lambda x: x.type.is_float)


def added(values: Values, node: Node, numerics: Numerics, a: Exact, b: Exact) -> Terms | bool:
    """Return the terms of a sum or a difference."""
    return Terms(np.asarray(a.terms.magnitudes + b.terms.magnitudes), min(a.terms.quantum, b.terms.quantum))


def subtracted(values: Values, node: Node, numerics: Numerics, a: Exact, b: Exact) -> Terms | bool:
    return a.type.lowest < 0 and added(values, node, numerics, a, b)


def summed(values: Values, node: Node, numerics: Numerics, x: Exact, *others: Exact | None) -> Terms | bool:
    """Return the terms of sums of elements of the first operand."""
    return _on_magnitudes(values, node, (x, *others), lambda each: each is x)


def all_multiplied(values: Values, node: Node, numerics: Numerics, x: Exact, *others: Exact | None) -> Terms | bool:
    """Return the terms of products of elements of the first operand, or False unless those are whole numbers.

    Whole factors other than zero give no partial product that is larger than the result.
    """
    magnitudes = np.maximum(x.terms.magnitudes, 1)
    products = values(node, magnitudes, *(each and each.values for each in others))
    return x.terms.quantum >= 1 and Terms(np.asarray(products), 1.0)


def multiplied(values: Values, node: Node, numerics: Numerics, *operands: Exact | None) -> Terms | bool:
    """Return the terms of sums of products of the first two operands' elements, to which a third may be added."""
    a, b, *biases = (x.terms for x in operands if x)
    magnitudes = values(node, *(x and x.terms.magnitudes for x in operands))
    return Terms(np.asarray(magnitudes), min([a.quantum * b.quantum, *(bias.quantum for bias in biases)]))


def contracted(values: Values, node: Node, numerics: Numerics, *operands: Exact) -> Terms | bool:
    """Apply `multiplied` to a product on a matrix unit, but return False if the unit may shorten these operands."""
    bits = numerics.product_bits
    if bits and not all(x.terms.fit(x.type, bits) for x in operands[:2] if bits < x.type.precision):
        return False
    return multiplied(values, node, numerics, *operands)


def convolved(values: Values, node: Node, numerics: Numerics, *operands: Exact) -> Terms | bool:
    is_transformed = numerics.transform_convolution and operands[0].type.is_float
    return not is_transformed and contracted(values, node, numerics, *operands)


def _on_magnitudes(
    values: Values, node: Node, operands: Sequence[Exact | None], is_data: Callable[[Exact], bool]
) -> Terms:
    magnitudes = values(node, *(x and (x.terms.magnitudes if is_data(x) else x.values) for x in operands))
    return Terms(np.asarray(magnitudes), min(x.terms.quantum for x in operands if x and is_data(x)))
