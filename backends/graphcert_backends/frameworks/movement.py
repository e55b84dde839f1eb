"""The operators that move, repeat, drop or make elements."""

import math
from itertools import accumulate

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table, along, dtype_coded, taken


def _reshape(k: Kernels, node: Node, x: Tensor) -> Tensor:
    copies = not node.get("allowzero")
    return x.reshape([x.shape[axis] if copies and not size else size for axis, size in enumerate(node.get("shape"))])


def _flatten(k: Kernels, node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(k: Kernels, node: Node, x: Tensor) -> Tensor:
    axes = node.get("axes")
    gone = (
        [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else [each % x.ndim for each in axes]
    )
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in gone])


def _unsqueeze(k: Kernels, node: Node, x: Tensor) -> Tensor:
    shape, axes = list(x.shape), node.get("axes")
    axes = [axes] if isinstance(axes, int) else axes
    for axis in sorted(each % (x.ndim + len(axes)) for each in axes):
        shape.insert(axis, 1)
    return x.reshape(shape)


def _expand(k: Kernels, node: Node, x: Tensor) -> Tensor:
    rank = max(x.ndim, len(node.get("shape")))
    own, wanted = ([1] * (rank - len(each)) + list(each) for each in (x.shape, node.get("shape")))
    return k.xp.broadcast_to(x, [b if a == 1 else a for a, b in zip(own, wanted, strict=True)])


def _split(k: Kernels, node: Node, x: Tensor) -> tuple[Tensor, ...]:
    axis, count = node.get("axis", 0), len(node.outputs)
    ends = list(accumulate(node.get("split") or [-(-x.shape[axis] // count)] * count))
    return tuple(taken(x, slice(start, end), axis) for start, end in zip([0, *ends], ends, strict=False))


def _slice(k: Kernels, node: Node, x: Tensor) -> Tensor:
    starts = node.get("starts")
    axes, steps = node.get("axes", range(len(starts))), node.get("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, node.get("ends"), steps, strict=True):
        size = x.shape[axis]
        start, end = (each + size if each < 0 else each for each in (start, end))
        if step < 0:  # which torch's slices do not take
            x, start, end = k.xp.flip(x, (axis,)), min(size - 1 - start, size - 1), size - 1 - end
        x = taken(x, slice(min(max(start, 0), size), min(max(end, 0), size), min(abs(step), size + 1)), axis)
    return x


def _pad(k: Kernels, node: Node, x: Tensor, value: Tensor = None) -> Tensor:
    pads, mode = node.get("pads"), node.get("mode", b"constant").decode()
    pairs = [(0, 0)] * x.ndim
    for at, axis in enumerate(node.get("axes", range(x.ndim))):
        before, after = pads[at], pads[len(pads) // 2 + at]
        if min(before, after) < 0 and (mode != "constant" or x.shape[axis] + min(before, 0) + min(after, 0) < 0):
            raise Unsupported("negative pads are implemented only for a constant, within the tensor")
        x = taken(x, slice(max(-before, 0), x.shape[axis] + min(after, 0)), axis)
        pairs[axis] = max(before, 0), max(after, 0)
    if mode == "constant":
        padded = k.pad(x, pairs, node.get("value", 0))
        if value is None:
            return padded
        return k.xp.where(k.pad(k.full(x.shape, True, k.xp.bool), pairs, False), padded, value.reshape(()))
    for axis, (before, after) in enumerate(pairs):
        if before or after:
            sources = [_source(mode, at, x.shape[axis]) for at in range(-before, x.shape[axis] + after)]
            x = taken(x, k.indices(sources), axis)
    return x


def _source(mode: str, at: int, size: int) -> int:
    if mode == "reflect":
        return size - 1 - abs(at % max(2 * size - 2, 1) - (size - 1))
    return at % size if mode == "wrap" else min(max(at, 0), size - 1)


def _from_the_start(k: Kernels, indices: Tensor, size: int) -> Tensor:
    return k.cast(k.xp.where(indices < 0, indices + size, indices), k.xp.int64)


def _gather_elements(k: Kernels, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0) % x.ndim
    x = x[tuple(slice(None) if at == axis else slice(size) for at, size in enumerate(indices.shape))]
    return k.gather(x, _from_the_start(k, indices, x.shape[axis]), axis)


def _gather_nd(k: Kernels, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    counts = (k.indices(range(x.shape[axis])) for axis in range(node.get("batch_dims", 0)))
    batch = [each.reshape([each.shape[0]] + [1] * (indices.ndim - 2 - axis)) for axis, each in enumerate(counts)]
    return x[(*batch, *(indices[..., at] for at in range(indices.shape[-1])))]


def _scatter_nd(k: Kernels, node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if (reduction := node.get("reduction", b"none")) not in (b"none", b"add"):
        raise Unsupported(f"{node.op} is implemented only to overwrite or to add")
    places = tuple(_from_the_start(k, indices[..., at], x.shape[at]) for at in range(indices.shape[-1]))
    return k.scatter(x, places, updates, reduction == b"add")


def _scatter_elements(k: Kernels, node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    places = [
        k.xp.broadcast_to(along(axis, indices, k.indices(range(n))), indices.shape)
        for axis, n in enumerate(indices.shape)
    ]
    places[node.get("axis", 0)] = k.cast(indices, k.xp.int64)
    return _scatter_nd(k, node, x, k.xp.stack(places, -1), updates)


def _one_hot(k: Kernels, node: Node, indices: Tensor, values: Tensor) -> Tensor:
    depth, axis = int(node.number("depth")), node.get("axis", -1) % (indices.ndim + 1)
    wanted = k.cast(indices, k.xp.int64).reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    wanted = _from_the_start(k, wanted, depth) if node.opset >= 11 else wanted
    return k.xp.where(along(axis, wanted, k.indices(range(depth))) == wanted, values[1], values[0])


def _depth_to_space(k: Kernels, node: Node, x: Tensor) -> Tensor:
    (batch, channels, height, width), size = x.shape, node.get("blocksize")
    left, is_last = channels // size**2, node.get("mode", b"DCR") == b"DCR"
    blocks = x.reshape(batch, *((size, size, left) if is_last else (left, size, size)), height, width)
    order = (0, 3, 4, 1, 5, 2) if is_last else (0, 1, 4, 2, 5, 3)
    return k.permute(blocks, order).reshape(batch, left, height * size, width * size)


def _space_to_depth(k: Kernels, node: Node, x: Tensor) -> Tensor:
    (batch, channels, height, width), size = x.shape, node.get("blocksize")
    blocks = x.reshape(batch, channels, height // size, size, width // size, size)
    return k.permute(blocks, (0, 3, 5, 1, 2, 4)).reshape(batch, channels * size**2, height // size, width // size)


def _filled(k: Kernels, node: Node) -> Tensor:
    return k.full(node.get("shape"), node.get("value", 0), dtype_coded(k, node.get("dtype"), k.xp.float32))


def _eye(k: Kernels, node: Node, x: Tensor) -> Tensor:
    rows, columns = (k.indices(range(size)) for size in x.shape)
    return k.cast(rows[:, None] + node.get("k", 0) == columns, dtype_coded(k, node.get("dtype"), x.dtype))


def _triangle(k: Kernels, node: Node, x: Tensor) -> Tensor:
    most = sum(x.shape[-2:])
    return (k.xp.triu if node.get("upper", 1) else k.xp.tril)(x, min(max(node.get("k", 0), -most), most))


OPERATORS: Table = {
    "Concat": lambda k, node, *parts: k.xp.concatenate(parts, node.get("axis")),
    "ConstantOfShape": _filled,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye,
    "Flatten": _flatten,
    "Gather": lambda k, node, x, indices: k.take(
        x, _from_the_start(k, indices, x.shape[node.get("axis", 0)]), node.get("axis", 0) % x.ndim
    ),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda k, node, x: k.xp.tile(x, node.get("repeats")),
    "Transpose": lambda k, node, x: k.permute(x, node.get("perm", range(x.ndim - 1, -1, -1))),
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
