"""RNN, GRU and LSTM, step by step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops.builder import Tensor, stacked
from graphcert.ops.composite import Reading, in_float32, number
from graphcert.ops.constraints import have_shape
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import Domain
from graphcert.tensors.draw import Draw

Function = Callable[[Tensor], Tensor]

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of alpha and beta, for each activation that takes them.
_ACTIVATIONS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(("Tanh", "Sigmoid", "Relu", "Softsign", "Softplus"), ()),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    **dict.fromkeys(("Affine", "ScaledTanh"), (None, None)),
}
# What ONNX's text leaves open, with the nodes on which it matters. The usual reading has none of these.
_OPEN_POINTS: dict[str, Callable[[Node], object]] = {
    "pads with the last state": lambda node: any(node.inputs[4:5]),
    "clips the cell": lambda node: node.op == "LSTM" and node.get("clip"),
    "couples the input gate": lambda node: node.get("input_forget"),
    "gives each activation a factor": lambda node: node.get("activation_alpha") or node.get("activation_beta"),
}


def _activated(name: str, factors: Sequence[float], x: Tensor) -> Tensor:
    if name == "Affine":
        return x * number(x, factors[0]) + number(x, factors[1])
    if name == "ScaledTanh":
        return (x * number(x, factors[1])).op("Tanh") * number(x, factors[0])
    if name == "ThresholdedRelu":  # unlike the operator, it keeps the threshold itself
        return x.where(x.op("GreaterOrEqual", number(x, factors[0])))
    return x.op(name, **dict(zip(("alpha", "beta"), factors, strict=False)))


def _activations(node: Node, directions: int, by_position: bool) -> Iterator[Function]:
    given = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name in node.get("activations", _USUAL[node.op] * directions):
        if (defaults := _ACTIVATIONS.get(name)) is None:
            raise CannotJudge(f"there is no rule for the activation {name}")
        taken = [next(each, None) for each in given[: 2 if by_position else len(defaults)]]
        factors = [default if value is None else value for value, default in zip(taken, defaults, strict=False)]
        if None in factors and not by_position:
            raise CannotJudge(f"ONNX gives {name} no default factors")
        yield partial(_activated, name, [each or 0.0 for each in factors])


class _Cell(NamedTuple):
    """The cell of one direction. `recurrent` and `bias` have the weights and bias on the hidden state, gate by gate."""

    node: Node
    reading: Sequence[str]
    functions: Sequence[Function]
    recurrent: Sequence[Tensor]
    bias: Sequence[Tensor]
    peepholes: Sequence[Tensor]

    def applied(self, function: int, x: Tensor, clips: bool = True) -> Tensor:
        if clips and (limit := self.node.get("clip")) is not None:
            x = x.op("Max", number(x, -limit)).op("Min", number(x, limit))
        return self.functions[function](x)

    def from_state(self, gate: int, hidden: Tensor) -> Tensor:
        product = hidden @ self.recurrent[gate]
        return product + self.bias[gate] if self.bias else product

    def peeping(self, gate: int, x: Tensor, cell: Tensor) -> Tensor:
        return self.applied(0, x + self.peepholes[gate] * cell if self.peepholes else x)


def _rnn(cell: _Cell, x: Sequence[Tensor], hidden: Tensor) -> list[Tensor]:
    return [cell.applied(0, x[0] + cell.from_state(0, hidden))]


def _gru(cell: _Cell, x: Sequence[Tensor], hidden: Tensor) -> list[Tensor]:
    update, reset = (cell.applied(0, x[gate] + cell.from_state(gate, hidden)) for gate in (0, 1))
    is_after = cell.node.get("linear_before_reset")
    recalled = reset * cell.from_state(2, hidden) if is_after else cell.from_state(2, reset * hidden)
    return [(1 - update) * cell.applied(1, x[2] + recalled) + update * hidden]


def _lstm(cell: _Cell, x: Sequence[Tensor], hidden: Tensor, memory: Tensor) -> list[Tensor]:
    sums = [x[gate] + cell.from_state(gate, hidden) for gate in range(4)]
    taken, kept = (cell.peeping(gate, sums[gate], memory) for gate in (0, 2))
    if cell.node.get("input_forget"):
        taken, kept = (1 - kept, kept) if "couples the input gate" in cell.reading else (taken, 1 - taken)
    memory = kept * memory + taken * cell.applied(1, sums[3])
    return [cell.peeping(1, sums[1], memory) * cell.applied(2, memory, "clips the cell" in cell.reading), memory]


_STEPS: dict[str, Callable[..., list[Tensor]]] = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}


def _run(
    cell: _Cell, fed: Sequence[Tensor], state: list[Tensor], lengths: Tensor | None, is_reversed: bool
) -> list[Tensor]:
    """Return the hidden state at each step, and the last states. `fed` has what the input adds to each gate."""
    outputs, carries = {}, "pads with the last state" in cell.reading
    for step in range(fed[0].shape[0])[:: -1 if is_reversed else 1]:
        new = _STEPS[cell.node.op](cell, [x.at(0, step) for x in fed], *state)
        if lengths is not None:
            is_active = lengths.op("Greater", step)
            new = [after.where(is_active, before) for after, before in zip(new, state, strict=True)]
        state, outputs[step] = new, new[0] if lengths is None or carries else new[0].where(is_active)
    if lengths is not None and not carries:
        state = [each.where(lengths.op("Greater", 0)) for each in state]
    return [stacked([outputs[step] for step in sorted(outputs)]), *state]


def _directions(node: Node) -> int:
    return 2 if node.get("direction") == "bidirectional" else 1


def _layer(node: Node, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None, reading: Sequence[str] = ()) -> Any:
    bias, lengths, *starts, peepholes = (*optional, *[None] * 5)[:5]
    directions, size, gates = _directions(node), r.shape[2], GATES[node.op]
    if is_batch_first := node.get("layout"):
        x, *starts = x.transpose(1, 0, 2), *(each and each.transpose(1, 0, 2) for each in starts)
    functions = list(_activations(node, directions, "gives each activation a factor" in reading))

    def by_gate(whole: Tensor | None, direction: int) -> list[Tensor]:
        own = whole and whole.at(0, direction)
        return [own.part(0, start, start + size) for start in range(0, own.shape[0], size)] if own else []

    results = []
    for at in range(directions):
        biases, own = by_gate(bias, at), functions[at * len(_USUAL[node.op]) :]
        recurrent = [each.transpose(1, 0) for each in by_gate(r, at)]
        cell = _Cell(node, reading, own, recurrent, biases[gates:], by_gate(peepholes, at))
        fed = [x @ each.transpose(1, 0) for each in by_gate(w, at)]
        fed = [product + each for product, each in zip(fed, biases, strict=False)] or fed
        state = [each.at(0, at) if each else x.like(np.zeros((x.shape[1], size))) for each in starts]
        is_reversed = at == 1 or node.get("direction") == "reverse"
        results.append(
            _run(cell, fed, state[: 1 + (node.op == "LSTM")], lengths and lengths.reshape((-1, 1)), is_reversed)
        )
    every, *last = zip(*results, strict=True)
    y = stacked(every, 1)
    return y.transpose(2, 0, 1, 3) if is_batch_first else y, *(stacked(each, is_batch_first or 0) for each in last)


def _fits(node: Node, x: Array, w: Array, r: Array, *optional: Array | None) -> bool:
    bias, lengths, hidden, memory, peepholes = (*optional, *[None] * 5)[:5]
    if r.ndim != 3 or x.ndim != 3:
        return False
    directions, size = _directions(node), node.get("hidden_size", r.shape[2])
    (steps, batch), rows = x.shape[1::-1] if node.get("layout") else x.shape[:2], GATES[node.op] * size
    names = node.get("activations", _USUAL[node.op] * 2)
    return (
        (w.shape, r.shape) == ((directions, rows, x.shape[2]), (directions, rows, size))
        and have_shape((directions, 2 * rows), bias)
        and have_shape((batch, directions, size) if node.get("layout") else (directions, batch, size), hidden, memory)
        and have_shape((directions, 3 * size), peepholes)
        and (lengths is None or (lengths.shape == (batch,) and 0 <= lengths.min() <= lengths.max() <= steps))
        and len(names) >= directions * len(_USUAL[node.op])
    )


# Small, so that no gate saturates, which would hide what went into it.
_WEIGHTS = Domain(-1, 1, nan=False)


def _shape(draw: Draw) -> tuple[int, ...]:
    return draw.choice((2, 3, 1, 4)), draw.choice((2, 1, 3)), draw.choice((2, 3, 1, 5))


def _draw_activations(site: Site, directions: int) -> dict[str, Any]:
    usual = _USUAL[site.op] * directions
    names = site.option("activations", [site.draw.choice((name, *_ACTIVATIONS)) for name in usual])
    has_factors = any(None in _ACTIVATIONS[name] for name in names or ()) or not site.draw.boolean(0.2)
    taken = [len(_ACTIVATIONS[name]) for name in names or () if has_factors]
    alpha, beta = ([site.draw.choice((0.25, 0.625, 0.375)) for n in taken if n > at] or None for at in (0, 1))
    return {"activations": names, "activation_alpha": alpha, "activation_beta": beta}


def _draw(site: Site) -> list[Tensor] | None:
    draw, direction = site.draw, site.option("direction", "bidirectional", "reverse", "forward")
    directions, size = 1 + (direction == "bidirectional"), draw.choice((2, 3, 1, 4))
    layout = site.option("layout", 0, 0, 1)
    (steps, batch), rows = site.x.shape[1::-1] if layout else site.x.shape[:2], GATES[site.op] * size
    if steps > 5:
        return None
    state = (batch, directions, size) if layout else (directions, batch, size)
    lengths = site.given(site.rng().integers(0, steps + 1, batch, np.int32)) if draw.boolean(0.35) else None
    peepholes = site.like((directions, 3 * size), _WEIGHTS) if site.has("P") and draw.boolean(0.3) else None
    return site.node(
        site.x,
        site.like((directions, rows, site.x.shape[2]), _WEIGHTS),
        site.like((directions, rows, size), _WEIGHTS),
        *(site.optional((directions, 2 * rows), _WEIGHTS), lengths, site.optional(state, _WEIGHTS)),
        *((site.optional(state, _WEIGHTS), peepholes) if site.has("P") else ()),
        outputs=2 + site.has("P") - draw.choice((0, 0, 0, 1)),
        hidden_size=size,
        direction=direction,
        layout=layout,
        clip=site.option("clip", None, 0.5, 0.125),
        linear_before_reset=site.option("linear_before_reset", 1, 0),
        input_forget=site.option("input_forget", 0, 0, 1),
        **_draw_activations(site, directions),
    )


def _readings() -> Iterator[Reading]:
    for count in range(1, len(_OPEN_POINTS) + 1):
        for points in combinations(_OPEN_POINTS, count):
            yield partial(_layer, reading=points), partial(_has_all, points)


def _has_all(points: Sequence[str], node: Node) -> bool:
    return all(_OPEN_POINTS[point](node) for point in points)


OPERATORS = [
    in_float32(
        name,
        _layer,
        list(_readings()),
        draw=_draw,
        subject=Subject(range(3, 4), Domain(-2, 2, nan=False), empty=False, shape=_shape),
        result_types=lambda node, types: [types[0]] * 3,
        constraint=_fits,
        traits=Trait.OPTIONAL_LAST | Trait.MANY_STEPS,
        choices={
            "direction": ("forward", "reverse", "bidirectional"),
            **dict.fromkeys(("layout", "input_forget", "linear_before_reset"), (0, 1)),
        },
    )
    for name in GATES
]
