"""Telling an invalid node from a mistake in our rule for it.

NumPy raises the same exceptions for operands that do not fit together as for a slip in our code. So when a rule
raises, ONNX and the record's constraint are asked about the node, and only their objection makes it invalid.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import onnx
from onnx import TypeProto, helper

from graphcert.interface.arrays import Array, to_tensor
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import CannotJudge, InvalidGraph, one_line
from graphcert.interface.failure import Failure
from graphcert.ops import schema
from graphcert.ops.graph import STRAYS, Node, TensorType, declared, nested_nodes
from graphcert.ops.registry import FOREIGN, OPERATORS, operator_for
from graphcert.ops.traits import Trait

ONNX_ERRORS = (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
_LONGEST_SETTING = 128  # an operand that sets a shape has at most two numbers for each axis


def require_valid_model(model: onnx.ModelProto) -> None:
    if len(model.opset_import) > 1:
        model = deepcopy(model)
        for node in (node for node in nested_nodes(model.graph.node) if not node.domain):
            node.domain = STRAYS.get(node.op_type, "")
    try:
        onnx.checker.check_model(model, full_check=True)
    except ONNX_ERRORS as error:
        raise InvalidGraph(one_line(error)) from error


def inferred_results(node: Node, operands: Sequence[Array | None]) -> dict[str, TypeProto]:
    """Return the types and shapes that ONNX gives a node's results. Raises `InvalidGraph` if it objects to the node."""
    given = {name: array for name, array in zip(node.inputs, operands, strict=True) if array is not None}
    if node.domain:
        if not ((operator := FOREIGN.get(node.op)) and operator.shape and operands[0] is not None):
            return {}  # its body is all that there is to ask
        result = TensorType.of(operands[0])._replace(shape=operator.shape(node, *operands))
        return {node.outputs[0]: declared("", result).type}
    types = {name: declared(name, TensorType.of(array)).type for name, array in given.items()}
    settings = {name: to_tensor(x) for name, x in given.items() if x.size <= _LONGEST_SETTING and not nesting_of(x)}
    try:
        definition, proto = onnx.defs.get_schema(node.op, node.opset), node.add_to(onnx.GraphProto())
        opsets = [helper.make_opsetid("", node.opset)] if node.bodies else []
        return onnx.shape_inference.infer_node_outputs(definition, proto, types, settings, opset_imports=opsets)
    except ONNX_ERRORS as error:
        raise InvalidGraph(one_line(error)) from error


def require_valid(node: Node, operands: Sequence[Array | None]) -> None:
    inferred_results(node, operands)
    operator = operator_for(node)
    if node.opset < schema.OLDEST_OPSET and operator is OPERATORS.get(node.op) and schema.versions(node.op):
        inferred_results(replace(node, opset=schema.OLDEST_OPSET), operands)  # the older inference checks less
    if not operator.admits(node, operands):
        shapes = ", ".join(str(list(array.shape)) for array in operands if array is not None)
        raise InvalidGraph(f"{node.op} does not take these operands, of shapes {shapes}")
    if not operator.subject.empty and operands[0] is not None and not operands[0].size:
        raise CannotJudge(f"there is no rule for {node.op} on an empty tensor")


def diagnosed(error: Exception, node: Node, operands: Sequence[Array | None]) -> Exception:
    """Choose what to raise for an error in a rule: `InvalidGraph` or `CannotJudge` only if the node is to blame."""
    if isinstance(error, CannotJudge | Failure | MemoryError):
        return error
    try:
        require_valid(node, operands)
    except (CannotJudge, InvalidGraph) as objection:
        return objection
    if isinstance(error, InvalidGraph) and not operator_for(node).traits & (Trait.HAS_BODY | Trait.CONTAINS):
        return RuntimeError(f"our formula for a valid {node.op} has an invalid node: {error}")
    return error
