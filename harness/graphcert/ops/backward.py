"""Reverse-mode differentiation, which emits ONNX nodes from each operator's gradient rule."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType

import numpy as np

from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.names import gradient
from graphcert.ops.builder import Builder, StandIn, Tensor
from graphcert.ops.registry import operator_named
from graphcert.ops.traits import Trait


def differentiate(
    builder: Builder,
    loss: Tensor,
    seed: Tensor,
    wanted: Iterable[str],
    stand_ins: Mapping[str, StandIn] = MappingProxyType({}),
) -> dict[str, Tensor]:
    """Add the nodes that give `seed * dloss/dx` for each wanted tensor x, under the name `gradient/x`.

    Each new node has the origin of the forward node whose rule made it. For a tensor in `stand_ins`, the rule there
    takes the place of its node's.
    """
    wanted = set(wanted)
    forward = list(builder.nodes)
    depends = set(wanted)
    for node in forward:
        if depends.intersection(node.inputs):
            depends.update(node.outputs)

    shares: dict[str, list[Tensor]] = {loss.name: [seed.cast(loss.type).reshape(loss.shape)]}
    found: dict[str, Tensor] = {}

    def total(name: str) -> Tensor:
        first, *others = shares.pop(name)
        result = sum(others, first)
        if name in wanted:
            result = found[name] = builder.alias(result, gradient(name))
        return result

    for node in reversed(forward):
        operator, culprit = operator_named(node.op), builder.spelled_out.get(node.outputs[0], node.op)
        if not any(name in shares for name in node.outputs):
            continue
        builder.origin = node.origin
        if node.outputs[0] in stand_ins:
            operands, rule = stand_ins[node.outputs[0]]
            for name, own in zip(operands, rule(total(node.outputs[0])), strict=True):
                if name in depends:
                    shares.setdefault(name, []).append(own)
            continue
        dy: Tensor | tuple[Tensor, ...]
        if Trait.SPLITS in operator.traits:
            dy = tuple(total(name) if name in shares else zeros_like(builder[name]) for name in node.outputs)
        elif any(name in shares for name in node.outputs[1:]):
            raise CannotJudge(f"only the first output of {culprit} has a gradient")
        else:
            dy = total(node.outputs[0])
        needed = [bool(name) and name in depends and builder[name].type.is_float for name in node.inputs]
        if not any(needed):
            continue
        if operator.gradient is None:
            raise CannotJudge(f"there is no gradient for operator {culprit}")
        inputs = [builder[name] if name else None for name in node.inputs]
        results = operator.gradient(node, dy, builder[node.outputs[0]], *inputs)
        for name, share, is_needed in zip(node.inputs, results, needed, strict=False):
            if is_needed and share is not None:
                shares.setdefault(name, []).append(sum_to(share, builder[name].shape))

    for name in sorted(wanted - set(found)):
        if not builder[name].type.is_float:
            raise InvalidGraph(f"{name} is not a float tensor, so it has no gradient")
        users = (node.origin for node in forward if name in node.inputs or name in node.outputs)
        builder.origin = next(users, builder.origin)
        shares.setdefault(name, [zeros_like(builder[name])])
        total(name)
    return found


def zeros_like(x: Tensor) -> Tensor:
    return x.builder.constant(np.zeros_like(x.example))


def sum_to(share: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undo broadcasting."""
    extra = len(share.shape) - len(shape)
    axes = [axis for axis, size in enumerate(share.shape) if axis < extra or size != shape[axis - extra]]
    return share.sum(axes, keepdims=bool(shape) and not extra).reshape(shape)
