"""Our own run of a model on generated inputs, which shows whether they suit it before any backend sees them."""

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.containers import nesting_of, tensors_in
from graphcert.interface.errors import InvalidGraph
from graphcert.interface.mapped import in_parts
from graphcert.models.store import TensorStore
from graphcert.models.values import Unsuitable, plain_steps
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import operator_for
from graphcert.ops.validity import inferred_results


class Rehearsal:
    """One plain evaluation, with what is needed to try other values for the `integers` among its inputs.

    Making it raises `Unsuitable` if a node cannot be evaluated on these inputs, and `SetupError` past a limit.
    """

    def __init__(self, graph: Graph, inputs: Arrays, integers: list[str]) -> None:
        self.graph, self.inputs, self.integers = graph, dict(inputs), integers
        self.finite_share = 1.0  # of the output that has the most NaNs and infinities
        self.objection: Unsuitable | None = None  # to the first node that NumPy computes though ONNX does not allow it
        self.doubted: set[tuple[str, ...]] = set()  # the outputs of each node that fails the constraint of its record
        self.sizes: dict[str, int] = {}  # of all results that could be computed
        self.carriers = set(integers)  # and the integers and booleans that are computed from their values
        self.readers: list[Node] = []  # of the carriers
        self._store = TensorStore({**graph.constants, **inputs})
        self.values: Arrays = self._store  # of all tensors. Where an input has since been replaced, floats are stale.
        self.is_current = True
        for node, operands, results in plain_steps(graph, inputs):
            if results:
                self._store.add(results.items())
                self._note_results(node, operands, results)
            if not self.carriers.isdisjoint(node.inputs) and node.op not in ("Shape", "Size"):
                self._note_reader(node, operands, results)

    def _note_results(self, node: Node, operands: list[Array | None], results: Arrays) -> None:
        is_real_signal = node.op == "STFT" and operands[0] is not None and operands[0].ndim == 2  # which runtimes take
        if not (is_real_signal or operator_for(node).admits(node, operands)):
            self.doubted.add(node.outputs)
            try:  # some constraints ask more than runtimes do, so only ONNX's own objection is taken for certain
                inferred_results(node, operands)
            except InvalidGraph as error:
                self.objection = self.objection or Unsuitable(node, [x.shape for x in operands if x is not None], error)
        for name, x in results.items():
            self.sizes[name] = x.size
            if name in self.graph.outputs and not nesting_of(x):
                declared = self.graph.outputs[name].shape or ()
                differs = any(isinstance(n, int) and n != m for n, m in zip(declared, x.shape, strict=False))
                if differs and not self.objection:
                    reason = f"{name} would have shape {list(x.shape)}, and the model declares {list(declared)}"
                    self.objection = Unsuitable(node, [declared], reason)
                if x.size:
                    finite = sum(np.count_nonzero(np.isfinite(*each)) for each in in_parts(x))
                    self.finite_share = min(self.finite_share, finite / x.size)

    def _note_reader(self, node: Node, operands: list[Array | None], results: Arrays) -> None:
        self.readers.append(node)
        known = {name: x for name, x in zip(node.inputs, operands, strict=True) if x is not None}
        # Bytes that come with a scale stand for real numbers, and would lead through all of a quantised model.
        has_scale = not all(map(is_whole, known.values()))
        self.carriers.update(
            name for name, x in results.items() if is_whole(x) and not (has_scale and x.dtype in (np.int8, np.uint8))
        )


def is_whole(value: Array) -> bool:
    """Tell whether a tensor, or every tensor in a container, holds integers or booleans."""
    return all(x.dtype == bool or "int" in x.dtype.name for x in tensors_in(value))
