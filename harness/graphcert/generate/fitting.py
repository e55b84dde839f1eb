"""Bringing a case inside what a device declares, so that it is neither refused nor undefined there.

A case is fitted after it is drawn, so no generator knows of devices, a vendor's own included. Under a narrower working
type, three cases in four have only values that it holds. The others show that operands are rounded, and not corrupted.
"""

from copy import deepcopy
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from graphcert.generate.cuts import cut_case
from graphcert.interface.arrays import Array, Arrays, initializers, to_tensor, with_initializers
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.description import Description
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import TensorType, declared
from graphcert.ops.operands import named_operands
from graphcert.ops.registry import has_trait, operator_for
from graphcert.ops.traits import Trait
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.oracle.large import LARGE
from graphcert.oracle.restarts import is_deep
from graphcert.tensors.rounding import as_float64, round_to
from graphcert.tensors.types import INT64, UINT64, as_computed, type_of

C = TypeVar("C", bound=Case)

_FULL_WIDTH = 4  # one run in so many keeps all the digits of its operands, to show that those are only rounded


def fitting_terms(description: Description) -> list[object]:
    """Give all of a description that `fitted` depends on, which is nothing if it changes no case."""
    numerics = description.numerics
    needs = description.static_shapes, description.constant_operands
    return [numerics, *needs] if numerics.is_imprecise or any(needs) else []


def fitted(case: C, description: Description) -> C:
    """Fit a generated case to a device. What cannot be fitted stays, and is passed over or judged as it is."""
    if not (isinstance(case, GraphCase) and fitting_terms(description)):
        return case
    try:
        held = _with_held_values(as_taken(case, description), description.numerics)
        return cast(C, _with_more_cuts(held, description.numerics))
    except (CannotJudge, InvalidGraph):
        return case


def _with_more_cuts(case: GraphCase, numerics: Numerics) -> GraphCase:
    """Have a deep graph return the further tensors that keep its bounds tight under the device's own numerics."""
    graph = bounds_of(case).graph
    if not (numerics.is_imprecise and is_deep(graph.nodes) and bounds_of(case).elements <= LARGE):
        return case
    return cut_case(case, graph, Evaluator().tensors(graph, case.inputs), allowing_double_rounding(numerics))


def as_taken(case: GraphCase, description: Description) -> GraphCase:
    """Fix the shapes and operands that the device needs fixed, and keep the runs that agree with the first in those."""
    inputs = case.inputs
    frozen = inputs.keys() & named_operands(case.model, description.constant_operands).keys()
    frozen = frozen if frozen < inputs.keys() else set()  # a graph without inputs would be folded on the host
    values = (*case.model.graph.input, *case.model.graph.output)
    dims = (dim for value in values for dim in value.type.tensor_type.shape.dim)
    fixes_shapes = description.static_shapes and not all(dim.HasField("dim_value") for dim in dims)
    if not (frozen or fixes_shapes):
        return case

    def form(run: Arrays) -> tuple[dict[str, TensorType], str]:
        tensors = {**run, **Evaluator().outputs(bounds_of(case).graph, run)} if fixes_shapes else {}
        return {name: TensorType.of(x) for name, x in tensors.items()}, digest([run[name] for name in sorted(frozen)])

    model, first = deepcopy(case.model), form(inputs)
    for value in (*model.graph.input, *model.graph.output):
        if (fixed := first[0].get(value.name)) and not fixed.type.nesting:
            value.CopyFrom(declared(value.name, fixed))
    for value in [each for each in model.graph.input if each.name in frozen]:
        model.graph.input.remove(value)
        model.graph.initializer.append(to_tensor(inputs[value.name], value.name))
    runs = [inputs, *(run for run in case.later if form(run) == first)]
    runs = [{name: x for name, x in run.items() if name not in frozen} for run in runs]
    return replace(case, model=model, inputs=runs[0], later=runs[1:])


def _with_held_values(case: GraphCase, numerics: Numerics) -> GraphCase:
    """Change the data to values that the device holds, unless that changes a shape or makes a node invalid."""
    if not numerics.narrows:
        return case
    graph, constants = bounds_of(case).graph, initializers(case.model)
    settings = {x for node in graph.all_nodes() if has_trait(node.op, Trait.TAKES_SETTINGS) for x in node.inputs[1:]}
    start = None if bounds_of(case).is_large else int(digest(case)[:4], 16)

    def held(arrays: Arrays, run: int) -> dict[str, Array]:
        rounds = start is None or (start + run) % _FULL_WIDTH != 0
        return {name: x if name in settings else _held(x, numerics, rounds) for name, x in arrays.items()}

    new, runs = held(constants, 0), list(map(held, case.runs, bounds_of(case).first_runs))
    pairs = zip((constants, *case.runs), (new, *runs), strict=True)
    if all(old[name] is arrays[name] for old, arrays in pairs for name in old):
        return case
    other = replace(case, model=with_initializers(case.model, new), inputs=runs[0], later=runs[1:])
    return other if _shapes(other) == _shapes(case) else case


def _shapes(case: GraphCase) -> list[object]:
    """List the shape of each tensor in each run. Raises `InvalidGraph` if a node does not take its operands."""
    graph, shapes = bounds_of(case).graph, list[object]()
    for inputs in case.runs:
        values = {**graph.constants, **inputs}
        for node in Evaluator().steps(graph, values):
            if not operator_for(node).admits(node, [values.get(name) for name in node.inputs]):
                raise InvalidGraph(f"{node.op} does not take these operands")
            shapes += [values[name].shape for name in node.outputs if name]
    return shapes


@np.errstate(all="ignore")
def _held(array: Array, numerics: Numerics, rounds: bool) -> Array:
    """Move each value that the device cannot hold to a like one that it can. An array that needs none is returned."""
    stored = type_of(array)
    if stored in (INT64, UINT64) and numerics.integer_bits == 32:
        is_wide = array != array.astype(np.int32 if stored is INT64 else np.uint32)
        return np.where(is_wide, array >> 32 | 1, array) if is_wide.any() else array
    if not stored.is_float or stored.bits <= 8:
        return array
    working, given = as_computed(stored, numerics), as_float64(array)
    top = working.highest * 0.75  # in the place of infinity, it shows a range that ends early
    values = np.nan_to_num(given, nan=1.5, posinf=top, neginf=-top) if numerics.finite_only else given
    if working is not stored:
        # The ends of the stored range go to the ends of the working one.
        fraction, exponent = np.frexp(values)
        moved = np.ldexp(fraction, exponent * working.least_exponent // stored.least_exponent)
        is_outside = (np.abs(values) > working.highest) | (np.abs(values) < working.tiny)
        values = np.where(is_outside, np.clip(moved, working.lowest, working.highest), values)
        values = np.where(np.isinf(given) & (not numerics.finite_only), given, values)
        values = round_to(values, working, "toward-zero") if rounds else values
    return array if np.array_equal(values, given, equal_nan=True) else np.asarray(values).astype(array.dtype)
