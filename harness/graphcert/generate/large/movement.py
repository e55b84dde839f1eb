"""Large operators that move elements, each of which holds its own position."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.recipe import INEXACT, MANY_OPERANDS, Recipe, Stage, sizes
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.types import BOOL, INT32, INT64

_TOKENS = sizes("A L I", (8, 197, 768), (12, 1024, 64), (64, 112, 112), (32, 4096, 128))
_TABLES = sizes("L I count", (30522, 64, 512), (1024, 768, 1024), (30522, 768, 4096))


def _block(stage: Stage, *shape: int) -> Tensor:
    return stage.fed("x", stage.codes(shape))


def _transpose(stage: Stage, A: int, L: int, I: int) -> Tensor:
    return _block(stage, A, L, I).transpose(
        *stage.in_turn((0, 2, 1), (0, 2, 1), (1, 0, 2), (2, 0, 1), (2, 1, 0), (1, 2, 0))
    )


def _lengths(total: int, count: int) -> list[int]:
    """Return the lengths of `count` parts that add up to about `total`, and are not all alike."""
    return [max(total // count, 1) + part % 2 for part in range(count)]


def _concat(stage: Stage, A: int, L: int, operands: int) -> Tensor:
    axis, lengths = stage.in_turn(1, 1, 0), _lengths(L, max(operands, 2))
    values = stage.codes((A, sum(lengths)))
    pieces = np.split(values.T if axis == 0 else values, np.cumsum(lengths)[:-1], axis)
    first, *others = (stage.fed(f"x{number}", piece) for number, piece in enumerate(pieces))
    return first.op("Concat", *others, axis=axis).named("y")


def _split(stage: Stage, A: int, L: int, operands: int) -> tuple[Tensor, ...]:
    axis, lengths = stage.in_turn(1, 1, 0), _lengths(L, max(operands, 2))
    x = _block(stage, *(A, sum(lengths))[:: 1 if axis else -1])
    return tuple(stage.builder.op_with_outputs(len(lengths), "Split", x, int64s(lengths), axis=axis))


def _slice(stage: Stage, A: int, L: int, I: int) -> Tensor:
    x, (axis, step) = _block(stage, A, L, I), stage.in_turn((1, 1), (2, 1), (2, 2), (1, -1), (0, 1), (2, -1))
    start, end = (min(1, x.shape[axis] - 1), x.shape[axis]) if step > 0 else (-1, -x.shape[axis] - 1)
    return x.op("Slice", *(int64s([each]) for each in (start, end, axis, step)))


def _pad(stage: Stage, A: int, L: int, I: int) -> Tensor:
    mode = stage.in_turn("constant", "constant", "edge", "reflect")
    widths = [
        min(width, length - 1) if mode == "reflect" else width for width, length in ((1, L), (2, I), (3, L), (1, I))
    ]
    return _block(stage, A, L, I).op("Pad", int64s([0, *widths[:2], 0, *widths[2:]]), mode=mode)


def _tile(stage: Stage, A: int, L: int, copies: int) -> Tensor:
    return _block(stage, A, L).op("Tile", int64s((1, copies)[:: stage.in_turn(1, -1)]))


def _expand(stage: Stage, A: int, L: int, I: int) -> Tensor:
    return _block(stage, *stage.in_turn((A, 1, I), (A, 1, I), (1, L, I), (A, L, 1), (L, 1))).op(
        "Expand", int64s((A, L, I))
    )


def _shuffle(op: str, stage: Stage, C: int, H: int, W: int) -> Tensor:
    if op == "SpaceToDepth":
        return _block(stage, 1, C, 2 * H, 2 * W).op(op, blocksize=2)
    return _block(stage, 1, 4 * C, H, W).op(op, blocksize=2, mode=stage.in_turn("DCR", "CRD"))


def _triangle(stage: Stage, A: int, L: int) -> Tensor:
    return _block(stage, A, L).op("Trilu", np.array(stage.draw.choice((0, 1, (L - A) // 2))), upper=stage.in_turn(0, 1))


def _resize(stage: Stage, C: int, H: int, W: int) -> Tensor:
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if stage.type.is_float and stage.in_turn(False, False, True):
        x, attributes = stage.fed("x", data.whole(stage.rng, (1, C, H, W), 7, signed=False)), {"mode": "linear"}
    else:
        x, attributes = _block(stage, 1, C, H, W), nearest
    return x.op("Resize", None, np.array([1, 1, 2, 2], np.float32), **attributes)


def _indices(stage: Stage, shape: Sequence[int], length: int, only_int64: bool = False) -> Tensor:
    type_, counts_back = stage.draw.choice((INT64, INT32)), stage.draw.boolean(0.25)
    places = data.revealing_places(stage.rng, shape, length)
    return stage.fed("places", places - length * (counts_back & (places % 2 == 1)), INT64 if only_int64 else type_)


def _gather(stage: Stage, L: int, I: int, count: int) -> Tensor:
    axis = stage.in_turn(0, 0, 1)
    table = stage.weight("x", stage.codes((I, L) if axis else (L, I)))
    return table.op("Gather", _indices(stage, [count], L), axis=axis)


def _gather_elements(stage: Stage, L: int, I: int, count: int) -> Tensor:
    order = stage.in_turn(1, -1)
    return _block(stage, *(L, I)[::order]).op(
        "GatherElements", _indices(stage, (count, I)[::order], L), axis=int(order < 0)
    )


def _gather_slices(stage: Stage, L: int, I: int, count: int) -> Tensor:
    if stage.in_turn(True, False):
        return _block(stage, L, I).op("GatherND", _indices(stage, (count, 1), L, only_int64=True))
    places = np.stack([data.revealing_places(stage.rng, [count], length) for length in (L, I)], -1)
    return _block(stage, L, I).op("GatherND", stage.fed("places", places, INT64))


def scatter(op: str, stage: Stage, L: int, I: int, count: int, adds: bool = False) -> Tensor:
    """Build a scatter. Updates that are added may meet at one place, as long as their sum stays exact."""
    adds = adds or (stage.in_turn(False, False, True) and stage.builder.opset >= 16)
    if adds:
        count = min(count, L * (stage.room // 3 - 1))
        rows = (
            (stage.rng.permutation(count) + L - 1) % L if count >= L else L - 1 - stage.rng.permutation(L)[:count] // 2
        )
        x, updates = stage.whole((L, I), 3), data.whole(stage.rng, (count, I), 3, signed=False)
    else:
        rows = np.append(L - 1, stage.rng.permutation(L - 1)[: min(count, L) - 1])
        x, updates = stage.codes((L, I)), stage.codes((len(rows), I), start=L * I + 5)
    # Each column of ScatterElements gets the rows in another order.
    places = rows[:, None] if op == "ScatterND" else (rows[:, None] + np.arange(I)) % L
    operands = stage.fed("places", places, INT64), stage.fed("updates", updates)
    return stage.fed("x", x).op(op, *operands, **({"reduction": "add"} if adds else {})).named("y")


def _into_cache(stage: Stage, A: int, L: int, I: int) -> Tensor:
    new = max(L // stage.in_turn(L, 2), 1)
    starts = stage.fed("starts", data.revealing_places(stage.rng, [A], L - new + 1), INT64)
    return _block(stage, A, L, I).op(
        "TensorScatter", stage.fed("new", stage.codes((A, new, I), start=A * L * I + 5)), starts
    )


def _compress(stage: Stage, L: int, I: int) -> Tensor:
    is_kept = np.append(stage.rng.random(L - 1) < 0.6, True)
    return _block(stage, L, I).op("Compress", stage.constant("kept", is_kept, BOOL), axis=0)


def _nonzero(stage: Stage, A: int, L: int) -> Tensor:
    y = stage.fed("x", data.planted(stage.rng, 1 * (stage.rng.random((A, L)) < 0.3), np.ones((A, 1)))).op("NonZero")
    stage.symbolic[y.name] = (2, None)
    return y


def _one_hot(stage: Stage, A: int, L: int) -> Tensor:
    places = stage.fed("places", data.revealing_places(stage.rng, [A], L), INT64)
    return places.op("OneHot", np.array(L), stage.constant("values", np.array([1, 3])), axis=stage.in_turn(-1, 0))


_PARTS = "A*L A*operands"
_MAPS = sizes("C H W", (64, 56, 56), (3, 270, 480), (256, 80, 80))
RECIPES = [
    Recipe("Transpose", _transpose, "A*L*I", _TOKENS, minor="A", sweep=16),
    Recipe("Concat", _concat, _PARTS, sizes("A L operands", (197, 2304, 3), (4096, 4096, 32)), **MANY_OPERANDS),
    Recipe("Split", _split, _PARTS, sizes("A L operands", (512, 2304, 3), (4096, 4096, 32)), **MANY_OPERANDS),
    Recipe("Slice", _slice, "A*L*I", _TOKENS, minor="A"),
    Recipe("Pad", _pad, "A*L*I 4*A*L 5*A*I 20*A", _TOKENS, minor="A"),
    Recipe("Tile", _tile, "A*L*copies", sizes("A L copies", (512, 128, 8))),
    Recipe("Expand", _expand, "A*L*I", _TOKENS),
    *(Recipe(op, partial(_shuffle, op), "4*C*H*W", _MAPS) for op in ("DepthToSpace", "SpaceToDepth")),
    Recipe("Trilu", _triangle, "A*L", sizes("A L", (1024, 1024), (4096, 4096))),
    Recipe("Resize", _resize, "4*C*H*W", _MAPS, share=INEXACT),
    Recipe("Gather", _gather, "L*I count*I", _TABLES, has_weights=True),
    Recipe("GatherElements", _gather_elements, "L*I count*I", _TABLES),
    Recipe("GatherND", _gather_slices, "L*I count*I", _TABLES),
    *(Recipe(op, partial(scatter, op), "L*I count*I", _TABLES) for op in ("ScatterElements", "ScatterND")),
    Recipe("TensorScatter", _into_cache, "A*L*I", _TOKENS, minor="A"),
    Recipe("Compress", _compress, "L*I", sizes("L I", (8400, 84))),
    Recipe("NonZero", _nonzero, "A*L", sizes("A L", (80, 8400))),
    Recipe("OneHot", _one_hot, "A*L", sizes("A L", (32, 30522), (1024, 1000))),
]
