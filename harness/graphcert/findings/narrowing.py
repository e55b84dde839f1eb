"""Telling whether a failure is only that of a backend which computes a 64-bit type in 32 bits."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.driver.checks import check_graph, outputs_of
from graphcert.driver.target import Target
from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import itemized
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.ops.builder import Builder
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.oracle.bounded_case import BoundedCase
from graphcert.tensors.types import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, ElementType, type_of

_SLACK = 2.0**-14  # of the largest output: far more than float32 loses in a small case, and far less than a mistake
_WIDE_VALUES = {FLOAT64: 1 + 2.0**-40, INT64: 2**40 + 1}


def narrowed_type(backend: Target, case: GraphCase) -> str | None:
    """The cause in words. The backend must lose bits even in a plain sum, and the case must need those bits."""
    with contextlib.suppress(CannotJudge, InvalidGraph, Unsupported, Failure):
        bounded = BoundedCase.of(case)
        if bounded.is_large:
            return None
        values = Evaluator().tensors(bounded.graph, case.inputs)
        arrays = list(itemized(values).values())
        integers = [x for x in arrays if type_of(x) in (INT64, UINT64, UINT32)]
        if any(_is_beyond(x, INT32) for x in integers) and _narrows(backend, INT64):
            return "64-bit and unsigned integers are computed in int32"
        doubles = [x for x in arrays if type_of(x) is FLOAT64]
        if doubles and _narrows(backend, FLOAT64):
            outputs = backend.attempt(lambda: outputs_of(backend, case))[0]
            if (
                any(_is_beyond(x, FLOAT32) for x in doubles)
                or _is_near(outputs, values)
                or _is_right_when_rounded(bounded, outputs)
            ):
                return "float64 is computed in float32"
    return None


def _narrows(backend: Target, type_: ElementType) -> bool:
    builder = Builder(min(backend.description.opset, DEFAULT_OPSET))
    x, y = (builder.input(name, np.full(2, _WIDE_VALUES[type_], type_.dtype)) for name in "xy")
    try:
        backend.attempt(partial(check_graph, backend, graph_case(x + y)))
    except Failure:
        return True
    return False


def _is_beyond(array: Array, type_: ElementType) -> bool:
    sizes = np.abs(array.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return bool((sizes > type_.highest).any() or (type_.is_float and (sizes < type_.smallest_normal).any()))


def _is_near(outputs: Arrays, right: Arrays) -> bool:
    right = itemized(right)
    return all(
        name in right and np.allclose(x, right[name], _SLACK, _SLACK * np.abs(right[name]).max(initial=0), True)
        for name, x in itemized(outputs).items()
        if x.dtype == np.float64
    ) and all(np.array_equal(x, right.get(name, ())) for name, x in itemized(outputs).items() if x.dtype != np.float64)


def _is_right_when_rounded(case: BoundedCase, outputs: Arrays) -> bool:
    """A comparison or a Floor turns the rounding of its operands into a gross error."""

    def rounded(arrays: Arrays) -> Arrays:
        return {
            name: x.astype(np.float32).astype(x.dtype) if x.dtype == np.float64 else x for name, x in arrays.items()
        }

    graph = replace(case.graph, constants=rounded(case.graph.constants))
    return _is_near(outputs, Evaluator().outputs(graph, rounded(case.inputs)))
