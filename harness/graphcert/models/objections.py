"""The nodes to which ONNX's checker objects, in a model that a runtime may take all the same."""

import re
from copy import deepcopy

import onnx
from onnx import ModelProto, NodeProto, helper

from graphcert.models.repairs import lacks_shape
from graphcert.ops.graph import OBJECTION, STRAYS, nested_nodes, nodes_with_functions
from graphcert.ops.validity import ONNX_ERRORS

_UNCHECKED = "graphcert.unchecked"  # a domain, of whose nodes the checker knows nothing
_MOST_ROUNDS = 200
# Objections that leave no doubt about what the node means, so that our rule takes it.
_HARMLESS = {"STFT": "rank"}


def checked(model: ModelProto, is_lenient: bool) -> list[str]:
    """Run ONNX's checker, and raise what it raises. If it `is_lenient`, mark the nodes in question and list them.

    Outputs without a shape are hidden from the checker: it wants one on each, where no runtime does.
    """
    copy, said = deepcopy(model), list[str]()
    made = {name for node in model.graph.node for name in node.output}
    for value in [value for value in copy.graph.output if lacks_shape(value) and value.name in made]:
        copy.graph.output.remove(value)
    for imports in (copy.opset_import, *(each.opset_import for each in copy.functions)):
        imports.append(helper.make_opsetid(_UNCHECKED, 1))
    pairs = list(zip(*(nested_nodes(nodes_with_functions(each)) for each in (model, copy)), strict=True))
    for _, twin in pairs:
        if twin.op_type in STRAYS and twin.domain in ("", "ai.onnx"):
            twin.domain = _UNCHECKED
    if (first := _objection(copy)) is None:
        return said
    for at, (_, twin) in enumerate(pairs):
        twin.name = f"<{at}>"
    for _ in range(_MOST_ROUNDS * is_lenient):
        if (error := _objection(copy)) is None:
            return said
        if not (found := re.search(r"<(\d+)>", str(error))) or pairs[int(found[1])][1].domain == _UNCHECKED:
            break
        node, reason = pairs[int(found[1])][0], _reason(error)
        # All nodes of an unknown operator go at once, since the checker stops at the first.
        alike = [
            each for each in pairs if each[0] is node or ("No Op registered" in reason and _are_alike(each[0], node))
        ]
        for own, twin in alike:
            twin.domain = _UNCHECKED
            if not (own.op_type in _HARMLESS and _HARMLESS[own.op_type] in reason.lower()):
                own.doc_string = OBJECTION + reason
        others = f" and {len(alike) - 1} more" * (len(alike) > 1)
        said.append(
            f"ONNX's checker objects to {node.op_type} {node.name or ''.join(node.output[:1])!r}{others}: {reason}"
        )
    raise first


def _objection(model: ModelProto) -> Exception | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except ONNX_ERRORS as error:
        return error
    return None


def _are_alike(first: NodeProto, second: NodeProto) -> bool:
    return (first.domain, first.op_type) == (second.domain, second.op_type)


def _reason(error: Exception) -> str:
    """Take from the checker's message what it says of the first node that it names."""
    line = str(error).strip().splitlines()[0]
    return " ".join(re.sub(r"<\d+>", "", line.rpartition("Error] ")[2]).split()).removesuffix(":")
