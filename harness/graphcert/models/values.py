"""Our own plain evaluation of a user's model."""

from collections.abc import Iterator

from graphcert.interface.arrays import Array, Arrays, outline
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError
from graphcert.models.cutting import label
from graphcert.models.limits import require_modest_results
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, walk
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait


def plain_results(graph: Graph, inputs: Arrays) -> Iterator[tuple[str, Array]]:
    """Each tensor that we can compute. Raises `SetupError` if the model makes no sense on these inputs."""
    given, evaluator = {**graph.constants, **inputs}, Evaluator()
    values, held = dict(given), 0
    for _, node, spent in walk(graph):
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
                results = {
                    name: x for name, x in zip(node.outputs, evaluator.node(node, operands), strict=False) if name
                }
            except CannotJudge:
                results = {}
            except InvalidGraph as error:
                raise SetupError(f"the inputs do not suit {label(node)}: {error}") from error
            held += sum(result.size for result in results.values())
            values |= results
            yield from results.items()
        held -= sum(
            values.pop(name).size
            for name in set(spent)
            if name in values and name not in given and name not in graph.outputs
        )


def plain_outlines(graph: Graph, inputs: Arrays) -> dict[str, Array]:
    """The type and shape of each of them."""
    return {name: outline(array) for name, array in plain_results(graph, inputs)}
