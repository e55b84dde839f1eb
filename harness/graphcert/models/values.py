"""Our own plain evaluation of a user's model."""

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError
from graphcert.models.cutting import label
from graphcert.models.limits import require_modest_results
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait


def plain_values(graph: Graph, inputs: Arrays) -> dict[str, Array]:
    """Of every tensor that we can compute. Raises `SetupError` if the model makes no sense on these inputs."""
    values, evaluator, held = {**graph.constants, **inputs}, Evaluator(), 0
    for node in graph.nodes:
        if all(name in values for name in node.inputs if name):
            operands = [values[name] if name else None for name in node.inputs]
            if (
                has_trait(node.op, Trait.DIVIDES)
                and (divisor := values[node.inputs[1]]).dtype.kind in "iu"
                and not divisor.all()
            ):
                raise SetupError(f"the inputs do not suit {label(node)}: it would divide an integer by zero")
            try:
                require_modest_results(node, operands, held)
                results = evaluator.node(node, operands)
            except CannotJudge:
                continue
            except InvalidGraph as error:
                raise SetupError(f"the inputs do not suit {label(node)}: {error}") from error
            held += sum(result.size for result in results)
            values.update(zip(node.outputs, results, strict=False))
    return values
