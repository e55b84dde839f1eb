"""Triage for the causes that make many operators fail at once."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import itemized
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.builder import Builder
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import DEFAULT_OPSET, TensorType
from graphcert.oracle.case_bounds import bounds_of, case_of
from graphcert.tensors.types import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, ElementType, type_of

_SLACK = 2.0**-14  # of the largest output: far more than float32 loses in a small case, and far less than a mistake
_WIDE_VALUES = {FLOAT64: 1 + 2.0**-40, INT64: 2**40 + 1}


def general_cause(backend: Target, case: GraphCase, cause: Cause) -> str | None:
    """Name the cause in words, if a trial shows one that makes many operators fail at once."""
    with contextlib.suppress(CannotJudge, InvalidGraph, Unsupported, Failure):
        if not (case.later or bounds_of(case).is_large):
            return (cause is Cause.WRONG_VALUE and _narrowing(backend, case)) or _empty_constant(backend, case)
    return None


def _empty_constant(backend: Target, case: GraphCase) -> str | None:
    """Feed the empty constants as inputs. Raises `Failure` if the case is still wrong then."""
    graph = bounds_of(case).graph
    if not (empty := {name: array for name, array in graph.constants.items() if not array.size}):
        return None
    inputs = {**graph.inputs, **{name: TensorType.of(array) for name, array in empty.items()}}
    constants = {name: array for name, array in graph.constants.items() if name not in empty}
    fed = case_of(replace(graph, inputs=inputs, constants=constants), {**case.inputs, **empty})
    backend.attempt(partial(check_graph, backend, fed))
    return "an empty tensor goes wrong as a constant, and not as an input"


def _narrowing(backend: Target, case: GraphCase) -> str | None:
    """Name a 32-bit computation as the cause, if even a plain sum loses bits and the case needs those bits."""
    values = Evaluator().tensors(bounds_of(case).graph, case.inputs)
    arrays = list(itemized(values).values())
    if any(type_of(x) in (INT64, UINT64, UINT32) and _is_beyond(x, INT32) for x in arrays) and _narrows(backend, INT64):
        return "integers beyond int32 are computed in 32 bits"
    doubles = [x for x in arrays if type_of(x) is FLOAT64]
    if not (doubles and _narrows(backend, FLOAT64)):
        return None
    outputs = backend.attempt(lambda: backend.answers(case))[0]
    is_explained = _is_near(outputs, values) or _is_right_when_rounded(case, outputs)
    return "float64 is computed in float32" if is_explained or any(_is_beyond(x, FLOAT32) for x in doubles) else None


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


def _is_right_when_rounded(case: GraphCase, outputs: Arrays) -> bool:
    """Tell whether the outputs are near the right ones once float64 inputs and constants are rounded to float32.

    A comparison or a Floor turns the rounding of its operands into a gross error.
    """

    def rounded(arrays: Arrays) -> Arrays:
        return {
            name: x.astype(np.float32).astype(x.dtype) if x.dtype == np.float64 else x for name, x in arrays.items()
        }

    graph = bounds_of(case).graph
    graph = replace(graph, constants=rounded(graph.constants))
    return _is_near(outputs, Evaluator().outputs(graph, rounded(case.inputs)))
