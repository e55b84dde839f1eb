"""Making sure that a graph which was put together or edited blindly is valid, and that ONNX defines its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, TensorType, declared
from graphcert.ops.registry import has_trait, operator_for
from graphcert.ops.schema import OLD_OPSETS
from graphcert.ops.traits import ANY_SHAPES, Trait
from graphcert.ops.validity import inferred_results, require_valid_model
from graphcert.oracle.case_bounds import bounds_of, knowing
from graphcert.oracle.evidence import Evidence, shown_by
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import some
from graphcert.tensors.types import type_of

# Fixed, so that what is generated does not depend on the backend.
GENERATOR_NUMERICS = allowing_double_rounding(Numerics(accumulator="float32"))


@dataclass(frozen=True)
class ValidGraph:
    """A valid graph, with the value of each of its tensors."""

    graph: Graph
    values: Arrays
    case: GraphCase

    @property
    def bounds(self) -> dict[str, Interval]:
        return bounds_of(self.case).of_run(GENERATOR_NUMERICS)

    @cached_property
    def is_defined(self) -> bool:
        if (whole := bounds_of(self.case)).is_large:
            parts = (part for name in self.graph.outputs for part in whole.of_output(GENERATOR_NUMERICS, name))
            return not any(some(bounds.undefined) for _, bounds in parts)
        return not any(some(bounds.undefined) for bounds in self.bounds.values())

    @cached_property
    def is_in_its_text(self) -> bool:
        """Tell whether the text of the graph's opset defines it. Old schemas allow more than their text."""
        return self.graph.opset not in OLD_OPSETS or all(
            _is_in_old_text(node, self.values) for node in self.graph.nodes
        )

    @property
    def evidence(self) -> Evidence:
        return shown_by(self.bounds, self.graph.outputs)


def validated(graph: Graph, given: Arrays, before: Arrays | None = None, is_evaluated: bool = False) -> ValidGraph:
    """Feed the graph from `given`, and work out its types anew. Raise `InvalidGraph` unless it is valid.

    `before` has the values of the valid graph from which this one was derived. If the graph `is_evaluated`, all its
    tensors are among the given ones.
    """
    graph = graph.pruned()
    made = [name for node in graph.nodes for name in node.outputs if name]
    if not graph.outputs or not set(graph.outputs) <= set(made):
        raise InvalidGraph("every output must come from a node")
    inputs = {name: np.asarray(given[name]) for name in graph.inputs}
    values, evaluator = {**graph.constants, **inputs}, Evaluator()
    for node in graph.nodes:
        if any(name and name not in values for name in node.inputs):
            raise InvalidGraph(f"nothing makes an operand of {node.op}")
        if before is not None:
            _require_same_form(node, values, before)
        operands = [values[name] if name else None for name in node.inputs]
        results = [given.get(name) for name in node.outputs] if is_evaluated else evaluator.node(node, operands)
        values.update((name, array) for name, array in zip(node.outputs, results, strict=False) if array is not None)
        _require_constraints(node, operands)

    fed = {name: _redeclared(graph.inputs[name], array) for name, array in inputs.items()}
    outputs = {name: TensorType.of(values[name]) for name in graph.outputs}
    if not has_fixed_shapes(fed, inputs):
        outputs = {name: type_.with_open_lengths() for name, type_ in outputs.items()}
    graph = replace(graph, inputs=fed, outputs=outputs)
    model = graph.to_model()
    # With every tensor declared, the checker also holds our shapes and types against ONNX's inference.
    model.graph.value_info.extend([declared(name, TensorType.of(values[name])) for name in made if name not in outputs])
    require_valid_model(model)
    del model.graph.value_info[:]
    return ValidGraph(graph, values, knowing(GraphCase(model, inputs), graph, values))


def has_fixed_shapes(inputs: Mapping[str, TensorType], values: Arrays) -> bool:
    """Tell whether each input is declared with the very shape of its value, and so has no symbolic length."""
    return all(each == TensorType.of(values[name]) for name, each in inputs.items())


def _is_in_old_text(node: Node, values: Arrays) -> bool:
    operands = [values[name] for name in node.inputs if name]
    axes = [node.get(name, 0) for name in ("axis", "axes")] + (operands[3:4] if node.op == "Slice" else [])
    indices = operands[1:2] if node.op.startswith(("Gather", "Scatter")) else []
    is_strided = any(step > 1 for step in node.get("strides", ()))
    return not (
        any(np.any(np.less(each, 0)) for each in (*axes, *indices))
        or any(not each.size for each in operands)
        # SAME promises the input's own size, and ConvTranspose splits its padding the other way round.
        or (node.get("auto_pad", "").startswith("SAME") and (is_strided or node.op == "ConvTranspose"))
        or (node.op == "ConvTranspose" and "output_shape" in node.attributes)
        or (node.opset < 8 and node.op in ("Max", "Min", "Sum", "Mean") and len({x.shape for x in operands}) > 1)
        or (node.op == "Dropout" and len(node.outputs) > 1)
    )


def _require_constraints(node: Node, operands: Sequence[Array | None]) -> None:
    try:
        operator = operator_for(node)
        is_admitted = operator.admits(node, operands) and operator.strict_constraint(node, *operands)
    except Exception:  # a constraint may take for granted what ONNX's checker sees to
        inferred_results(node, operands)
        raise
    if not is_admitted:
        raise InvalidGraph(f"{node.op} does not take these operands")


def _redeclared(old: TensorType, array: Array) -> TensorType:
    """Return an input's type for a new array. A symbolic axis stays so, with one symbol for each length."""
    if old.shape is None or old.type.nesting or len(old.shape) != array.ndim:
        return TensorType.of(array)
    sizes = zip(old.shape, array.shape, strict=True)
    return TensorType(type_of(array), tuple(now if isinstance(was, int) else f"n{now}" for was, now in sizes))


def _require_same_form(node: Node, values: Arrays, before: Arrays) -> None:
    """Check that the operands' shapes relate as before. The checker misses much, such as a bias of the wrong length."""
    pairs: list[tuple[Array, Array]] = [(before[name], values[name]) for name in node.inputs if name and name in before]
    if has_trait(node.op, ANY_SHAPES) or all(old.shape == new.shape for old, new in pairs):
        return
    if "output_shape" in node.attributes:
        raise InvalidGraph(f"the attributes of {node.op} were made for other shapes")
    takes_any_data = has_trait(node.op, Trait.TAKES_ANY_DATA)
    if all(old.shape == new.shape and (takes_any_data or old.ndim == 0) for old, new in pairs[1:]):
        return
    lengths = {1: 1}
    for old, new in pairs:
        if old.ndim != new.ndim or any(
            lengths.setdefault(was, now) != now for was, now in zip(old.shape, new.shape, strict=True)
        ):
            raise InvalidGraph(f"the operands of {node.op} no longer fit together")
