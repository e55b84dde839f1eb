"""Einsum."""

import math
from collections.abc import Sequence
from functools import partial
from string import ascii_letters

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops import exactness
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import contraction
from graphcert.tensors.domains import Domain
from graphcert.tensors.interval import Interval, opened, rearranged, with_ends


def _labels(node: Node, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return one letter for each axis of each operand and of the result, with ellipses spelled out."""
    left, arrow, result = node.get("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in left)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    spelled = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return spelled, result.replace("...", spare)


def _einsum(equation: str, *operands: Array) -> Array:
    is_large = len(operands) > 1 and math.prod(x.size for x in operands) > 2**24  # and worth the search for BLAS calls
    return np.asarray(np.einsum(equation, *operands, optimize=is_large), operands[0].dtype)


def _values(node: Node, *operands: Array) -> Array:
    terms, result = _labels(node, [x.ndim for x in operands])
    return _einsum(f"{','.join(terms)}->{result}", *operands)


def _gradient(node: Node, dy: Tensor, y: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    """Build each operand's gradient as an Einsum of `dy` and the other operands.

    The gradient is the same along any axis that only its operand has.
    """
    terms, result = _labels(node, [len(x.shape) for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise CannotJudge("there is no gradient for an Einsum that takes a diagonal")
    gradients = []
    for at, (term, x) in enumerate(zip(terms, operands, strict=True)):
        others = [*terms[:at], *terms[at + 1 :]]
        kept = "".join(letter for letter in term if letter in "".join([result, *others]))
        share = dy.op("Einsum", *operands[:at], *operands[at + 1 :], equation=f"{','.join([result, *others])}->{kept}")
        share = share.reshape([share.shape[kept.index(letter)] if letter in kept else 1 for letter in term])
        gradients.append(share.broadcast_to(np.broadcast_shapes(share.shape, x.shape)))
    return gradients


def _bound(node: Node, numerics: Numerics, *operands: Interval) -> Interval:
    """Bound an Einsum from left to right. The magnitudes that the bounds carry admit the rounding of any order."""
    terms, result = _labels(node, [len(x.shape) for x in operands])
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        sizes |= {letter: size for letter, size in zip(term, x.shape, strict=True) if size != 1}

    def needed(letters: str, later: Sequence[str]) -> str:
        return "".join(letter for letter in dict.fromkeys(letters) if letter in "".join([result, *later]))

    def length(letters: str, kept: str) -> int:
        return math.prod(sizes.get(letter, 1) for letter in set(letters) - set(kept))

    def alone(index: int) -> tuple[Interval, str]:
        term, kept = terms[index], needed(terms[index], [*terms[:index], *terms[index + 1 :]])
        function = partial(_einsum, f"{term}->{kept}")
        if set(term) == set(kept):
            return rearranged(function, operands[index]), kept
        return contraction.sums(function, operands[index], length(term, kept), numerics), kept

    y, letters = alone(0)
    for index in range(1, len(terms)):
        x, term = alone(index)
        kept = needed(letters + term, terms[index + 1 :])
        y = contraction.contract(
            partial(_einsum, f"{letters},{term}->{kept}"), y, x, length(letters + term, kept), numerics
        )
        letters = kept
    y = rearranged(partial(_einsum, f"{letters}->{result}"), y)
    is_one_step = len(terms) == 1 or (len(terms) == 2 and not (set(terms[0]) ^ set(terms[1])) - set(result))
    return y if is_one_step or not y.type.is_float else _with_range_errors(y, node, numerics, operands)


def _with_range_errors(y: Interval, node: Node, numerics: Numerics, operands: Sequence[Interval]) -> Interval:
    """Allow for an overflow or underflow that another order of the sums and products meets, as ONNX gives none."""
    sizes = [np.fmax(np.abs(x.lo), np.abs(x.hi)) for x in operands]
    # No partial result is larger, and neither is the sum of the factors that follow one.
    reach = _values(node, *(np.asarray(np.fmax(size, 1)) for size in sizes))
    if math.prod(size.min(initial=1, where=size > 0) for size in sizes) < y.type.smallest_normal:
        lost = len(operands) * reach * contraction.underflow_error(y.type, numerics)
        y = with_ends(y, y.type, y.lo - lost, y.hi + lost)
    return opened(y, np.asarray(reach > y.type.highest / 2))


def _alignment(node: Node, rank: int, *operands: Array) -> Alignment:
    terms, result = _labels(node, [x.ndim for x in operands])
    return [[result.index(letter) if letter in result else None for letter in term] for term in terms]


def _draw(site: Site) -> list[Tensor]:
    draw, shape = site.draw, site.x.shape
    hidden = draw.integer(0, site.rank - 1) if draw.boolean(0.25) else None
    named = shape[hidden or 0 :]
    first, sizes = list("ijklmnop"[: len(named)]), dict(zip("ijklmnop", named, strict=False))
    if len(named) > 1 and named[-1] == named[-2] and draw.boolean(0.4):
        first[-1] = first[-2]  # a diagonal
    dots = "" if hidden is None else "..."
    terms, operands = [dots + "".join(first)], [site.x]
    for new in "ab"[: draw.choice((1, 1, 1, 0, 2))]:
        sizes[new] = draw.integer(1, 4)
        letters = draw.shuffled([*draw.subset(dict.fromkeys(first), 0.6), *draw.subset([new], 0.7)]) or [new]
        shared = bool(dots) and draw.boolean()
        terms.append(dots * shared + "".join(letters))
        operands.append(site.like((*shape[: hidden if shared else 0], *map(sizes.__getitem__, letters)), _OPERANDS))
    equation = ",".join(terms)
    if draw.boolean(0.8):
        equation += "->" + dots + "".join(draw.shuffled(draw.subset(sorted(set(filter(str.isalpha, equation))), 0.6)))
    return site.node(*operands, equation=equation)


def _lengths_agree(node: Node, *operands: Array) -> bool:
    lengths: dict[str, int] = {}
    for term, x in zip(_labels(node, [x.ndim for x in operands])[0], operands, strict=True):
        axes = set(zip(term, x.shape, strict=False))
        if len(term) != x.ndim or len(axes) > len(set(term)):
            return False
        if any(lengths.setdefault(letter, size) != size for letter, size in axes if size != 1):
            return False
    return True


_OPERANDS = Domain(nan=False, infinite=False, terms=2**14, factors=3)

OPERATORS = [
    Operator(
        "Einsum",
        _values,
        bound=_bound,
        gradient=_gradient,
        draw=_draw,
        subject=Subject(range(1, 5), _OPERANDS),
        rounds=True,
        traits=Trait.SUMS_PRODUCTS,
        constraint=_lengths_agree,
        exact=lambda values, node, numerics, *operands: (
            len(operands) == 2 and exactness.contracted(values, node, numerics, *operands)
        ),
        aligned=_alignment,
    )
]
