"""Triage for the causes that make many operators fail at once."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.generate.graphs import graph_case
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import itemized
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.builder import Builder
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import DEFAULT_OPSET, TensorType
from graphcert.oracle.case_bounds import bounds_of, case_of
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import INT32, type_of


def general_cause(backend: Target, case: GraphCase, cause: Cause) -> str | None:
    """Name the cause in words, if a trial shows one that makes many operators fail at once."""
    with contextlib.suppress(CannotJudge, InvalidGraph, Unsupported, Failure):
        if not (case.later or bounds_of(case).is_large):
            return (cause is Cause.WRONG_VALUE and _narrow_integers(backend, case)) or _empty_constant(backend, case)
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


def _narrow_integers(backend: Target, case: GraphCase) -> str | None:
    """Name a 32-bit computation as the cause, if even a plain sum loses bits and the case needs those bits."""
    arrays = itemized(Evaluator().tensors(bounds_of(case).graph, case.inputs)).values()
    if not any(type_of(x).is_integer and (np.abs(as_float64(x)) > INT32.highest).any() for x in arrays):
        return None
    builder = Builder(min(backend.description.opset, DEFAULT_OPSET))
    x, y = (builder.input(name, np.full(2, 2**40 + 1)) for name in "xy")
    loses_bits = Counterexample.of(backend, check_graph, graph_case(x + y))
    return "integers beyond int32 are computed in 32 bits" if loses_bits else None
