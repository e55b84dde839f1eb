"""Faults that show only in large tensors, under threads, or after many runs."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from graphcert.toolkit import Array, Arrays, Evaluator, Node
from graphcert_backends.simulator.faults.planting import WrongKernel, fault
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit, Bits
from graphcert_backends.simulator.plain_model import PlainModel

_TILE, _PANEL, _RING = 32, 256, 64


def _is_tiled(a: Array, b: Array) -> bool:
    return min(a.ndim, b.ndim) > 1 and min(a.shape[-2], b.shape[-1]) > _TILE


@fault("large.MatMul[float32")
class LastPanelLost(WrongKernel):
    """A tiled product takes K in panels of 256, and forgets a last one that is not whole."""

    operators = ("MatMul",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        (a, b), whole = inputs, inputs[0].shape[-1] // _PANEL * _PANEL
        return Evaluator().node(node, [a[..., :whole], b[..., :whole, :]])[0] if whole and _is_tiled(a, b) else right


@fault("large.Conv[float32")
class HaloNotLoaded(WrongKernel):
    """A wide image of many channels is convolved in strips of 32 rows, whose first row does not see the one above."""

    operators = ("Conv",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x, result = inputs[0].copy(), right.copy()
        if x.ndim == 4 and min(x.shape[1], x.shape[3]) >= 16 and right.shape[2] == x.shape[2]:
            x[:, :, _TILE - 1 :: _TILE] = 0
            result[:, :, _TILE::_TILE] = Evaluator().node(node, [x, *inputs[1:]])[0][:, :, _TILE::_TILE]
        return result


@fault("large.accuracy[MatMul-float32")
class TiledProductsKeepElevenBits(ArithmeticUnit):
    """A product that fills a tile goes to a matrix unit, which shortens float32 operands without saying so."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        operands = [x for x in inputs if x is not None and x.dtype == np.float32]
        if node.op == "MatMul" and operands and _is_tiled(*operands):
            inputs = [np.ldexp(np.rint(part * 2**11), power - 11) for part, power in map(np.frexp, operands)]
        return super().execute(node, inputs, draws, roundings)


@fault("large.Gather[float32", "large.Transpose[float32")
class OffsetsInSixteenBits(WrongKernel):
    """Gather and Transpose keep the offset of a source element in 16 bits."""

    operators = ("Gather", "Transpose")

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x, *others = inputs
        (offsets,) = Evaluator().node(node, [np.arange(x.size).reshape(x.shape), *others])
        return x.reshape(-1)[offsets.astype(np.uint16)]


@fault("large.contention[ScatterND")
class ScatterAddRaces(WrongKernel):
    """Threads add thousands of updates without a lock. Once in five runs, two meet and one is lost."""

    operators = ("ScatterND",)
    _launches = count()

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x, places, updates = inputs
        if self.hardware.threads == 1 or node.get("reduction") != "add" or len(places) < 2048:
            return right
        chance, updates = np.random.default_rng(next(self._launches)), updates.copy()
        if chance.random() < 1 / 5:
            updates[chance.integers(len(updates))] = 0
        return Evaluator().node(node, [x, places, updates])[0]


@fault("large.many-runs[")
class StaleBufferReturned(PlainModel):
    """Results leave through a ring of 64 buffers. When one is used again, its last element is not written."""

    @cached_property
    def _ring(self) -> deque[dict[str, Array]]:
        return deque(maxlen=_RING)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        outputs = {name: np.array(values, order="C") for name, values in super().run(inputs).items()}
        for name, old in self._ring[0].items() if len(self._ring) == _RING else ():
            if 0 < (size := outputs[name].size) <= old.size:
                outputs[name].flat[size - 1] = old.flat[size - 1]
        self._ring.append(outputs)
        return outputs


@fault("large.", without="legality")
class OneElementOfManyWrong(PlainModel):
    """Once a model has taken and given 100,000 elements, or if it has 1,000 nodes, one of each result is wrong."""

    _elements = 0

    def run(self, inputs: Arrays) -> dict[str, Array]:
        outputs = {name: np.array(values, order="C") for name, values in super().run(inputs).items()}
        self._elements += sum(array.size for array in (*inputs.values(), *outputs.values()))
        if self._elements > 100_000 or len(self.program.model.graph.node) > 1000:
            for array in (array for array in outputs.values() if array.size):
                array.flat[array.size * 2 // 3] = 0 if abs(float(array.flat[array.size * 2 // 3])) > 0.5 else 2
        return outputs
