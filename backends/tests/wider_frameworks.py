"""The `jax` and `torch` backends, with the other operators that have gradient rules, in the forms that are tested."""

from functools import reduce
from importlib import import_module

import numpy as np

from graphcert_backends.frameworks.operators import OPERATORS, SETTINGS


def extreme(name):
    def apply(k, node, x):
        return getattr(k.xp, name)(x, tuple(node.get("axes", range(x.ndim))), keepdims=bool(node.get("keepdims", 1)))

    return apply


def sliced(k, node, x):
    for start, end, axis, step in zip(*map(node.get, SETTINGS["Slice"]), strict=True):
        x = x[(slice(None),) * axis + (list(range(x.shape[axis])[start:end:step]),)]
    return x


def padded(k, node, x):
    for axis, (before, after) in enumerate(np.reshape(node.get("pads"), (2, -1)).T.tolist()):
        x = k.xp.moveaxis(x, axis, 0)
        zero, kept = k.xp.zeros_like(x[:1]), x[max(-before, 0) : x.shape[0] + min(after, 0)]
        x = k.xp.moveaxis(k.xp.concatenate([zero] * before + [kept] + [zero] * after), 0, axis)
    return x


SETTINGS |= {
    "Expand": ("shape",),
    "Pad": ("pads",),
    "ReduceMax": ("axes",),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Unsqueeze": ("axes",),
}
OPERATORS |= {
    "Concat": lambda k, node, *parts: k.xp.concatenate(parts, node.get("axis")),
    "Expand": lambda k, node, x: k.xp.broadcast_to(x, np.broadcast_shapes(x.shape, node.get("shape"))),
    "Floor": lambda k, node, x: k.xp.floor(x),
    "Gather": lambda k, node, x, indices: x[(slice(None),) * node.get("axis", 0) + (indices,)],
    "Less": lambda k, node, a, b: a < b,
    "Min": lambda k, node, *operands: reduce(k.xp.minimum, operands),
    "Pad": padded,
    "Pow": lambda k, node, a, b: a**b,
    "ReduceMax": extreme("amax"),
    "ReduceMin": extreme("amin"),
    "Sign": lambda k, node, x: k.xp.sign(x),
    "Slice": sliced,
    "Squeeze": lambda k, node, x: x.squeeze(),
    "Transpose": lambda k, node, x: k.xp.moveaxis(x, tuple(node.get("perm")), tuple(range(x.ndim))),
    "Unsqueeze": lambda k, node, x: x[(slice(None),) * node.get("axes")[0] + (None,)],
}


def load(framework):
    return getattr(import_module(f"graphcert_backends.{framework}"), framework.title())()
