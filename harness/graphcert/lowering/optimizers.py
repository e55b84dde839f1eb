"""The optimizers as ONNX nodes, in float32."""

from collections.abc import Mapping

from graphcert.interface.optimizer import Optimizer
from graphcert.interface.precision import ClipNorm
from graphcert.ops.builder import Tensor


def lower_update(
    optimizer: Optimizer,
    h: Mapping[str, Tensor],
    w: Tensor,
    g: Tensor,
    state: Mapping[str, Tensor],
    step: Tensor | None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the next weight and the next value of each slot."""
    if optimizer.kind == "sgd":
        scaled = h["vs"] * (g + h["wd"] * w)
        velocity = h["mm"] * state["v"] + (1 - h["dm"]) * scaled
        move = scaled + h["mm"] * velocity if optimizer.algorithm == "nesterov" else velocity
        return w - h["lr"] / h["vs"] * move, {"v": velocity}

    if optimizer.decay == "l2":
        g = g + h["wd"] * w
    else:
        w = (1 - h["lr"] * h["wd"]) * w
    if step is not None:
        slots = {"m": _blend(h["b1"], state["m"], g), "v": _blend(h["b2"], state["v"], g * g)}
        mean, square = slots["m"] / (1 - h["b1"].op("Pow", step)), slots["v"] / (1 - h["b2"].op("Pow", step))
        return w - h["lr"] * (mean / (square.op("Sqrt") + h["eps"])), slots

    squares = state["v1"] + g * g if optimizer.algorithm == "adagrad" else _blend(h["alpha"], state["v1"], g * g)
    slots = {"v1": squares}
    if optimizer.algorithm == "adadelta":
        move = g * (state["v2"] + h["eps"]).op("Sqrt") / (squares + h["eps"]).op("Sqrt")
        slots["v2"] = _blend(h["alpha"], state["v2"], move * move)
    else:
        if optimizer.algorithm == "centered-rmsprop":
            mean = slots["v2"] = _blend(h["alpha"], state["v2"], g)
            squares = (squares - mean * mean).op("Max", 0)
        move = g / (squares.op("Sqrt") + h["eps"])
    slots["v3"] = h["mm"] * state["v3"] + move
    return w - h["lr"] * slots["v3"], slots


def lower_clipping(group: ClipNorm, gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
    members = [gradients[weight] for weight in group.weights or gradients]
    first, *others = ((g * g).sum() for g in members)
    factor = first.like(group.limit) / (sum(others, first).op("Sqrt") + group.eps).op("Max", group.limit)
    return {weight: g * factor for weight, g in zip(group.weights or gradients, members, strict=True)}


def _blend(rate: Tensor, old: Tensor, new: Tensor) -> Tensor:
    return rate * old + (1 - rate) * new
