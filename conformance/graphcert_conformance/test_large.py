"""The sizes of real models, at which kernels tile, split work among threads and reuse buffers.

A tensor has up to 300,000 elements at `smoke`, 2.4 million at `ci` and 36 million at `certify`. A graph has up to
1,050, 2,100 and 4,200 nodes, and one model up to 150, 300 and 600 runs. Each call gets five times the usual `timeout`.
Failures name these sizes:

- B, M, K, N: Batch, rows, the summed axis and columns of a product.
- B, C, M, H, W: Batch, input and output channels, height and width of an image.
- A, L, I: The elements before an axis, its length, and the elements after it.
- heads, Q, T, count: Attention heads, queries, tokens of a prompt, indices.

An edge such as "right at 15, wrong at 16" holds for these values, with the other sizes as stated. A failure that
changes from run to run gets none. If a failure also shows at sizes up to 8, it is reduced like any other, and its
signature lacks the word `large`.
"""

from collections.abc import Callable, Collection
from typing import Any

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.generate.large import RECIPES
from graphcert.generate.large.schedule import schedule
from graphcert.ops.schema import newest_opset
from graphcert.suite.requirement import requirement
from graphcert.tensors.types import FLOAT32
from graphcert.testing import Evidence, GraphCase


def _large(rule: str, smoke: Collection[str] = ()) -> Callable[[Any], Callable[..., None]]:
    rows = [(recipe, type_) for recipe in RECIPES if recipe.rule == rule for type_ in recipe.opsets]
    return requirement(f"large.{rule}", over=rows, schedule=schedule, smoke=smoke, newest_opset=newest_opset())


def check_operator(backend: Target, case: GraphCase) -> Evidence:
    """The operator is right in every element: at real sizes, beside powers of two, and along a very long axis."""
    return check_graph(backend, case)


for _recipe in sorted((each for each in RECIPES if not each.rule), key=lambda each: each.name):
    globals()[f"test_{_recipe.name}"] = requirement(
        f"large.{_recipe.name}",
        over=_recipe.opsets,
        schedule=lambda draw, *others, recipe=_recipe: schedule(draw, recipe, *others),
        smoke={FLOAT32.name} if _recipe.name in ("MatMul", "Conv", "Gather") else (),
        newest_opset=newest_opset(),
    )(check_operator)


@_large("qdq")
def test_qdq(backend: Target, case: GraphCase) -> Evidence:
    """A large layer between DequantizeLinear and QuantizeLinear is right, however it is fused."""
    return check_graph(backend, case)


@_large("accuracy")
def test_accuracy(backend: Target, case: GraphCase) -> Evidence:
    """A large product or sum keeps the digits of its operands, and of the accumulator that is declared."""
    return check_graph(backend, case)


@_large("block")
def test_block(backend: Target, case: GraphCase) -> Evidence:
    """A residual block, and a transformer layer with a growing cache, are right at real width."""
    return check_graph(backend, case)


@_large("deep")
def test_deep(backend: Target, case: GraphCase) -> Evidence:
    """A graph of over a thousand nodes is right, with tensors that are read long after they were made."""
    return check_graph(backend, case)


@_large("many-runs", smoke={"dense-float32"})
def test_many_runs(backend: Target, case: GraphCase) -> Evidence:
    """One compiled model is right in each of hundreds of runs, on shapes that grow, shrink and come back."""
    return check_graph(backend, case)


@_large("contention")
def test_contention(backend: Target, case: GraphCase) -> Evidence:
    """Where many terms meet in few results, none is lost in any run, however the threads share the work."""
    return check_graph(backend, case)
