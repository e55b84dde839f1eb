"""Computing the values of nodes and graphs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.ops.graph import Graph, Node, walk
from graphcert.ops.operator import several
from graphcert.ops.registry import operator_for
from graphcert.ops.validity import diagnosed
from graphcert.tensors.rounding import store
from graphcert.tensors.types import FLOAT32, ElementType, type_of, wider


@dataclass
class Evaluator:
    """An interpreter. It computes a node in at least the `working` precision, and `rounding` stores the floats."""

    working: ElementType = FLOAT32
    rounding: Callable[[Array, ElementType], Array] = store
    generator: np.random.Generator | None = None  # by default one with a fixed seed, made when it is needed

    def node(self, node: Node, inputs: Sequence[Array | None]) -> list[Array]:
        """Compute a node's results. Raise `InvalidGraph` if that fails and the node is not valid."""
        try:
            results = self._results(node, inputs)
            if any(node.outputs[len(results) :]):
                raise RuntimeError(f"our rule for {node.op} gives too few results")
        except Exception as error:
            raise diagnosed(error, node, inputs)  # noqa: B904  (often it is the same error)
        return results

    @np.errstate(all="ignore")
    def _results(self, node: Node, inputs: Sequence[Array | None]) -> list[Array]:
        operator = operator_for(node)
        if operator.random and self.generator is None:
            self.generator = np.random.default_rng(0)
        leading = (node, self.generator) if operator.random else (node,)
        if not operator.rounds:
            return [np.asarray(result) for result in several(operator.values(*leading, *inputs))]
        types = [None if array is None else type_of(array) for array in inputs]
        widened = [None if array is None else self._widened(array) for array in inputs]
        results = several(operator.values(*leading, *widened))
        return [
            self.rounding(np.asarray(result), type_) if type_.is_float else np.asarray(result).astype(type_.dtype)
            for result, type_ in zip(results, operator.result_types(node, types), strict=False)
        ]

    def _widened(self, array: Array) -> Array:
        """Widen a float array to at least the working precision, unless its type has 8 bits or fewer.

        Nothing computes in such a type, and the operators that take one need to know which it is.
        """
        type_ = type_of(array)
        return (
            array.astype(wider(type_, self.working).dtype, copy=False) if type_.is_float and type_.bits > 8 else array
        )

    def tensors(self, graph: Graph, inputs: Arrays) -> dict[str, Array]:
        """Compute the value of every tensor in the graph."""
        values = {**graph.constants, **inputs}
        for node in graph.nodes:
            results = self.node(node, [values[name] if name else None for name in node.inputs])
            values.update(zip(node.outputs, results, strict=False))
        return values

    def outputs(self, graph: Graph, inputs: Arrays) -> dict[str, Array]:
        values = {**graph.constants, **inputs}
        for _ in self.steps(graph, values):
            pass
        return {name: values[name] for name in graph.outputs}

    def steps(self, graph: Graph, values: dict[str, Array]) -> Iterator[Node]:
        """Run the graph, and yield each node once its results are in `values`. Then drop those no longer needed."""
        for _, node, spent in walk(graph):
            results = self.node(node, [values[name] if name else None for name in node.inputs])
            values.update(zip(node.outputs, results, strict=False))
            yield node
            for name in spent:
                if name not in graph.outputs:
                    values.pop(name, None)
