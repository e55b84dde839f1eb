"""Matrix products."""

from collections.abc import Sequence

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops import alignment, exactness
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import broadcast, broadcast_to
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.contraction import contract
from graphcert.tensors.domains import CONTRACTED
from graphcert.tensors.draw import Draw
from graphcert.tensors.integers import matmul
from graphcert.tensors.types import FLOAT32


def _swapped(x: Tensor) -> Tensor:
    rank = len(x.shape)
    return x.transpose(*range(rank - 2), rank - 1, rank - 2)


def _matmul_gradient(node: Node, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    left = a if len(a.shape) > 1 else a.reshape((1, *a.shape))
    right = b if len(b.shape) > 1 else b.reshape((*b.shape, 1))
    dy = dy.reshape((*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]))
    da, db = dy @ _swapped(right), _swapped(left) @ dy
    return da, db if right is b else db.reshape(db.shape[:-1])


def _whole(factor: float) -> int:
    if factor % 1:
        raise CannotJudge("ONNX does not say how Gemm rounds a fraction of an integer")
    return int(factor)


def _gemm(node: Node, a: Array, b: Array, c: Array | None = None) -> Array:
    def scaled(x: Array, factor: float) -> Array:
        return x if factor == 1 else x * (factor if x.dtype.kind == "f" else _whole(factor))

    operands = (
        x.swapaxes(-1, -2) if node.get(flag) and x.ndim > 1 else x for x, flag in ((a, "transA"), (b, "transB"))
    )
    product = scaled(matmul(*operands), node.get("alpha", 1))
    return product if c is None or node.get("beta") == 0 else np.asarray(product + scaled(c, node.get("beta", 1)))


def _gemm_expansion(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        factor = factor if x.type.is_float else _whole(factor)
        # The attribute is a float32, which an implementation may or may not round to the tensor's type.
        return x if factor == 1 else x * x.builder.constant(np.array(factor, FLOAT32.dtype)).cast(x.type)

    left = _swapped(a) if node.get("transA") and len(a.shape) > 1 else a
    right = _swapped(b) if node.get("transB") else b
    product = scaled(left @ right, node.get("alpha", 1))
    if c is not None and node.get("beta") == 0:
        # Before opset 29, ONNX does not say whether 0 * NaN counts. Sign leaves just those elements undefined.
        return product if node.opset >= 29 else product + (c * 0).op("Sign")
    return product if c is None else product + scaled(c, node.get("beta", 1))


def partner_shape(site: Site, on_left: bool = False) -> tuple[int, ...]:
    """Draw the shape of a matrix, a stack of them or a vector, by which the subject can be multiplied."""
    shape = site.x.shape
    length = shape[-2 if on_left and len(shape) > 1 else -1]
    if site.draw.boolean(0.1):
        return (length,)
    stack = site.compatible(shape[:-2]) if site.draw.boolean() else ()
    return (*stack, site.size(), length) if on_left else (*stack, length, site.size())


def _draw_matmul(site: Site) -> list[Tensor]:
    on_left = site.draw.boolean(0.25)
    other = site.like(partner_shape(site, on_left), CONTRACTED)
    return site.node(other, site.x) if on_left else site.node(site.x, other)


def _gemm_shape(draw: Draw) -> tuple[int, ...]:
    return Subject(range(1, 4) if draw.opset >= 29 else range(2, 3)).fresh_shape(draw)


def _draw_gemm(site: Site) -> list[Tensor] | None:
    if site.rank != 2 and site.opset < 29:
        return None
    trans_a, trans_b = site.option("transA", 0, 1), site.option("transB", 1, 0, 1)
    *rows, length = (*site.x.shape[:-2], *site.x.shape[-2:][:: -1 if trans_a else 1])
    columns = site.size()
    b = site.like((length, columns)[:: -1 if trans_b else 1], CONTRACTED)
    c = site.optional(site.narrower((*rows, columns)), CONTRACTED)
    # ONNX does not say how a fraction of an integer is rounded.
    factors = (1.0, 2.0, 0.5, -1.0, 0.3) if site.x.type.is_float else (1.0, 2.0)
    alpha, beta = site.option("alpha", *factors), site.option("beta", *factors, 0.0)
    return site.node(site.x, b, c, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)


def product_shape(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the shape of a matrix product, or None if the operands' shapes do not fit."""
    stack = broadcast(left[:-2], right[:-2])
    if not (left and right) or stack is None or left[-1] != right[-min(len(right), 2)]:
        return None
    return *stack, *left[-2:-1], *(right[-1:] if len(right) > 1 else ())


def _gemm_alignment(node: Node, rank: int, a: Array, b: Array, c: Array | None = None) -> Alignment:
    rows, columns = [0, None][:: -1 if node.get("transA") else 1], [None, 1][:: -1 if node.get("transB") else 1]
    return [rows, columns, alignment.from_the_back(c, rank)] if a.ndim == b.ndim == 2 else []


def _gemm_fits(node: Node, a: Array, b: Array, c: Array | None = None) -> bool:
    left, right = (
        (*x.shape[:-2], *x.shape[-2:][:: -1 if node.get(flag) else 1]) for x, flag in ((a, "transA"), (b, "transB"))
    )
    shape = product_shape(left, right)
    return shape is not None and broadcast_to(shape, c)


OPERATORS = [
    Operator(
        "MatMul",
        lambda node, a, b: matmul(a, b),
        bound=lambda node, numerics, a, b: contract(matmul, a, b, a.shape[-1], numerics),
        gradient=_matmul_gradient,
        draw=_draw_matmul,
        subject=at_least(1, CONTRACTED),
        rounds=True,
        traits=Trait.SUMS_PRODUCTS | Trait.ACCUMULATES | Trait.BY_ROWS | Trait.CHECKS_SHAPES,
        any_value_at=(0, 1),
        exact=exactness.contracted,
        aligned=alignment.matrix_product,
    ),
    Operator(
        "Gemm",
        _gemm,
        expand=_gemm_expansion,
        draw=_draw_gemm,
        subject=Subject(range(1, 9), CONTRACTED, shape=_gemm_shape),
        rounds=True,
        traits=Trait.SUMS_PRODUCTS | Trait.ACCUMULATES | Trait.TAKES_EMPTY | Trait.OPTIONAL_LAST | Trait.SIGNED_FACTORS,
        any_value_at=(2,),
        constraint=_gemm_fits,
        aligned=_gemm_alignment,
    ),
]
