"""Our own plain evaluation of a user's model."""

from collections.abc import Iterator, Sequence

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError
from graphcert.interface.progress import counted
from graphcert.models.cutting import label
from graphcert.models.limited import LimitedEvaluator, held_elements
from graphcert.models.store import TensorStore
from graphcert.ops.graph import Graph, Node, walk
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait


class Unsuitable(SetupError):
    """A model's inputs make one of its nodes invalid. `shapes` are those that the node meets or should give."""

    def __init__(self, node: Node, shapes: Sequence[Sequence[object]], reason: object) -> None:
        super().__init__(f"the inputs do not suit {label(node)}: {reason}")
        self.node, self.shapes = node, shapes


def plain_steps(
    graph: Graph, inputs: Arrays, restarts: Arrays | None = None
) -> Iterator[tuple[Node, list[Array | None], dict[str, Array]]]:
    """Yield each node with its operands and its results, which it lacks if we cannot compute them.

    Later nodes read a tensor from `restarts`, if it is there.
    """
    given, evaluator = {**graph.constants, **inputs}, LimitedEvaluator()
    values = dict(given)
    for _, node, spent in counted("evaluating the model", walk(graph), len(graph.nodes)):
        operands, results = [values.get(name) for name in node.inputs], {}
        try:
            if not all(name in values for name in node.inputs if name):
                evaluator.trips(node, operands)  # which may be known to be too many, whatever the data is
            elif has_trait(node.op, Trait.DIVIDES) and (x := values[node.inputs[1]]).dtype.kind in "iu" and not x.all():
                raise InvalidGraph("it would divide an integer by zero")
            else:
                computed = evaluator.node(node, operands)
                results = {name: x for name, x in zip(node.outputs, computed, strict=False) if name}
        except CannotJudge:
            pass
        except InvalidGraph as error:
            raise Unsuitable(node, [x.shape for x in operands if x is not None], error) from error
        kept = results | {name: restarts[name] for name in node.outputs if restarts and name in restarts}
        evaluator.held += held_elements(kept.values())
        values |= kept
        yield node, operands, results
        for name in spent:
            if name in values and name not in given and name not in graph.outputs:
                evaluator.held -= held_elements([values.pop(name)])


def plain_results(graph: Graph, inputs: Arrays) -> Iterator[tuple[str, Array]]:
    """Yield each tensor that we can compute. Raises `SetupError` if the model makes no sense on these inputs."""
    for _, _, results in plain_steps(graph, inputs):
        yield from results.items()


def plain_values(graph: Graph, inputs: Arrays) -> TensorStore:
    """Return the value of every tensor that is given or that we can compute."""
    store = TensorStore({**graph.constants, **inputs})
    store.add(plain_results(graph, inputs))
    return store
