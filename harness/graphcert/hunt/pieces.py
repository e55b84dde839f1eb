"""Small pieces of a user's own models, as seeds for a hunt."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError
from graphcert.models.cutting import piece, with_late_weights
from graphcert.models.inputs import data_set
from graphcert.models.store import TensorStore
from graphcert.models.testdata import MODEL_FILE
from graphcert.models.values import plain_results
from graphcert.ops.custom import read_model
from graphcert.ops.graph import Graph, needed_for
from graphcert.tensors.draw import Draw

_NODES = (2, 3, 4, 6, 9, 14, 24, 40)
_SHORT = 8  # an axis up to this length may be a kernel's or the like, and is left alone
_SMALL, _MOST_ELEMENTS = 2_000, 50_000  # of the largest tensor: what is aimed at, and what will do
_MOST_HELD = 2**26  # elements, in all results of a piece before it is shrunk
_LONGEST_SETTING = 8


def read_case(path: Path, seed: int) -> GraphCase:
    """Read a user's model with all its weights, and give it generated inputs."""
    if not path.exists():
        raise SetupError(f"there is no {path}")
    return data_set(path / MODEL_FILE if path.is_dir() else path, (), (), seed).case


class Pieces:
    """One model, evaluated once on generated inputs. Each distinct run of operators is cut out once."""

    def __init__(self, path: Path, seed: int) -> None:
        case = read_case(path, seed)
        self._graph = read_model(case.model)
        late = with_late_weights(self._graph)
        self._values = TensorStore({**late.constants, **case.inputs})
        self._values.add(plain_results(late, case.inputs))
        self._ends = [
            node.outputs[0] for node in self._graph.nodes if node.op != "Constant" and node.outputs[0] in self._values
        ]
        if not self._ends:
            raise SetupError(f"{path} has no node that graphcert can evaluate")
        self._cut: dict[tuple[str, ...], ValidGraph | None] = {}

    def drawn(self, draw: Draw) -> ValidGraph | None:
        end = draw.choice(self._ends)
        case = piece(self._graph, self._values, [end], self._affordable(end, draw.choice(_NODES)))
        key = tuple(node.op_type for node in case.model.graph.node)
        if key not in self._cut:
            self._cut[key] = None
            with contextlib.suppress(CannotJudge, InvalidGraph):
                graph = _with_constant_settings(read_model(case.model), case.inputs)
                self._cut[key] = _shrunk(validated(graph, self._values, is_evaluated=True))
        return self._cut[key]

    def _affordable(self, end: str, wanted: int) -> int:
        """Return how many of the `wanted` nodes before a tensor can be held at once while their piece is shrunk."""
        nodes = [node for node in needed_for(self._graph.nodes, [end])[0] if node.op != "Constant"][-wanted:]
        sizes = (sum(self._values[name].size for name in node.outputs if name) for node in reversed(nodes))
        return max(sum(total <= _MOST_HELD for total in accumulate(sizes)), 1)


def _is_setting(array: Array) -> bool:
    return bool(array.dtype == np.int64 and array.ndim < 2 and array.size <= _LONGEST_SETTING)


def _with_constant_settings(graph: Graph, inputs: Arrays) -> Graph:
    """Turn the inputs that are settings into constants, such as a shape that was computed before the cut."""
    settings = {name: array for name, array in inputs.items() if _is_setting(array)}
    fed = {name: each for name, each in graph.inputs.items() if name not in settings}
    return replace(graph, inputs=fed, constants={**graph.constants, **settings})


def _shrunk(current: ValidGraph) -> ValidGraph | None:
    while (size := _size(current))[0] > _SMALL:
        smaller = next((each for each in _halved(current) if _size(each) < size), None)
        if smaller is None:
            break
        current = smaller
    if _size(current)[0] > _MOST_ELEMENTS:
        return None
    # Copies, since a view would keep the whole of the tensor that it was cut from.
    graph = replace(current.graph, constants={name: np.array(x) for name, x in current.graph.constants.items()})
    current = validated(graph, {name: np.array(current.values[name]) for name in graph.inputs})
    return current if current.is_defined else None


def _size(graph: ValidGraph) -> tuple[int, int]:
    sizes = [array.size for array in graph.values.values()]
    return max(sizes), sum(sizes)


def _halved(whole: ValidGraph) -> Iterator[ValidGraph]:
    """Yield variants of the graph with some lengths halved.

    Lengths are halved together, since one may be a product of others, as a width is of heads and their depth.
    """
    graph = whole.graph
    given = {name: whole.values[name] for name in (*graph.inputs, *graph.constants)}
    lengths = sorted({size for array in whole.values.values() for size in array.shape if size > _SHORT}, reverse=True)
    choices: list[Sequence[int]] = [lengths, *([each] for each in lengths)]
    choices += [[each for each in lengths if each % factor == 0] for factor in lengths]
    choices += [[each for each in lengths if each != spared] for spared in lengths]
    for chosen in dict.fromkeys(map(frozenset, choices)):
        shorter = {name: _shorter(array, chosen) for name, array in given.items()}
        with contextlib.suppress(CannotJudge, InvalidGraph):
            nodes = tuple(
                replace(node, attributes={**node.attributes, "group": node.get("group") // 2})
                if node.get("group") in chosen
                else node
                for node in graph.nodes
            )
            constants = {name: shorter[name] for name in graph.constants}
            yield validated(replace(graph, nodes=nodes, constants=constants), shorter, before=whole.values)


def _shorter(array: Array, lengths: frozenset[int]) -> Array:
    """Halve these lengths in an array. Settings that name one of them follow it, and indices are kept in range."""
    if _is_setting(array):
        return np.where(np.isin(array, list(lengths)), array // 2, array)
    cut = np.asarray(array[tuple(slice(size // 2 if size in lengths else size) for size in array.shape)])
    return np.asarray(cut % _SHORT // 2) if array.dtype == np.int64 else cut
