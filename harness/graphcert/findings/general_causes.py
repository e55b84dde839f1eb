"""Triage for the causes that make many operators fail at once."""

import contextlib
from dataclasses import replace
from functools import partial

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.ops.graph import TensorType
from graphcert.oracle.case_bounds import bounds_of, case_of


def general_cause(backend: Target, case: GraphCase) -> str | None:
    """Name the cause in words, if a trial shows one that makes many operators fail at once."""
    with contextlib.suppress(CannotJudge, InvalidGraph, Unsupported, Failure):
        if not (case.later or bounds_of(case).is_large):
            return _empty_constant(backend, case)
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
