"""Drawing nodes that have subgraphs. Their arithmetic is plain, so that a failure is about the control flow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.families.sequences import packed, unpacked
from graphcert.ops.graph import Graph, TensorType
from graphcert.ops.site import Site
from graphcert.tensors.domains import SUMMED
from graphcert.tensors.types import BOOL, FLOAT32, INT32, INT64, ElementType

_DEEPEST = 2


def lacks_arithmetic(type_: ElementType, opset: int) -> bool:
    return not (type_.is_float or type_ in (INT32, INT64)) or not schema.allowed_types("Add", opset, 0, (type_,))


def _taken(inner: Builder, like: Tensor) -> Tensor:
    return inner.input(inner.fresh_name(), like.example)


def _outer(site: Site, inner: Builder, shape: Sequence[int]) -> Tensor:
    """Draw an operand for a subgraph: its own constant, or from outside an input, a constant or a node's result."""
    if site.draw.boolean(0.3):
        return inner.constant(SUMMED.values(site.rng(), site.x.type, shape, site.style), inner.fresh_name())
    value = site.like(shape, SUMMED)
    return inner.capture(-value if site.draw.boolean(0.3) else value)


def _step(site: Site, x: Tensor, other: Tensor | None = None, depth: int = 1) -> Tensor:
    """Draw a tensor of the same shape as `x`, which depends on both operands and on their order."""
    draw, inner = site.draw, x.builder
    other = other or _outer(site, inner, site.narrower(x.shape))
    if depth < _DEEPEST and draw.boolean(0.2):
        return _nested(site, x, other, depth + 1)
    form = draw.integer(0, 2)
    return x + x - other if not form else other - x if form == 1 else x * -2 + other


def _nested(site: Site, x: Tensor, other: Tensor, depth: int) -> Tensor:
    """Draw a branch or a loop inside a subgraph, which reads from both scopes around it."""
    middle, far = x.builder, site.like(site.narrower(x.shape), SUMMED)
    middle.capture(far)

    def body(inner: Builder, start: Tensor) -> Tensor:
        return _step(site, start, inner.capture(other), depth) - inner.capture(far)

    if site.draw.boolean():
        inner = middle.inner()
        _, condition = _loop_inputs(inner)
        graph = inner.subgraph([condition, body(inner, _taken(inner, x))])
        return middle.op("Loop", np.array(site.draw.integer(0, 2)), np.array(True), x, body=graph)
    graphs = [inner.subgraph([body(inner, inner.capture(x))]) for inner in (middle.inner(), middle.inner())]
    condition = middle.capture(site.given(np.array(site.draw.boolean())))
    return middle.op("If", condition, then_branch=graphs[0], else_branch=graphs[1])


def _with_open_lengths(graph: Graph, names: Sequence[str]) -> Graph:
    def opened(values: Mapping[str, TensorType]) -> dict[str, TensorType]:
        return {
            name: TensorType(type_, (None,) * len(shape or ()) if name in names else shape)
            for name, (type_, shape) in values.items()
        }

    return replace(graph, inputs=opened(graph.inputs), outputs=opened(graph.outputs))


def branches(site: Site) -> list[Tensor]:
    draw, count = site.draw, site.draw.choice((1, 1, 2))
    may_differ = site.rank and site.opset >= 11 and draw.boolean(0.3)

    def branch(is_longer: object) -> Graph:
        inner = site.builder.inner()
        x = inner.capture(site.x)
        results = [x if draw.boolean(0.15) else _step(site, x) for _ in range(count)]
        return inner.subgraph([y.op("Concat", x, axis=0) if is_longer else y for y in results])

    # From the data now and then, which a compiler cannot know. With one element, the shape is free.
    if draw.boolean(0.25):
        first, second = (site.given(np.array(n, np.float32)) for n in draw.shuffled((1, 2)))
        condition = first.op("Less", second)
    else:
        condition = site.place(np.full(draw.choice(((), (), (1,))), not draw.integer(0, 1)), not draw.boolean(0.4))
    return site.node(condition, outputs=count, then_branch=branch(False), else_branch=branch(may_differ))


def _loop_inputs(inner: Builder) -> tuple[Tensor, Tensor]:
    return inner.input(inner.fresh_name(), np.array(0)), inner.input(inner.fresh_name(), np.array(True))


def loop(site: Site) -> list[Tensor]:
    draw, inner = site.draw, site.builder.inner()
    trip, condition = _loop_inputs(inner)
    starts = [site.x, *([site.like(site.x.shape, SUMMED)] if draw.boolean(0.4) else [])]
    carried = [_taken(inner, start) for start in starts]
    first = _step(site, carried[0], carried[1] if len(carried) > 1 and draw.boolean() else None)
    first = first + trip.cast(first.type) if draw.boolean(0.4) else first
    # A second value takes over the first one's old value, so the two must not share their storage.
    updated, changing = [first, *carried[:-1]], []
    if site.rank and len(carried) == 1 and draw.boolean(0.3):
        updated = [carried[0].op("Concat", inner.capture(site.x), axis=0) * first.like(-1)]
        changing = [carried[0].name, updated[0].name]
    rows = [trip.cast(FLOAT32), *(() if changing else (first, carried[0]))]
    scanned = draw.shuffled(rows)[: draw.choice((1, 0, 2))]
    # With no condition given, the text has the body's ignored, and runtimes obey it. So there it stays true.
    has_limit, has_condition = draw.choice(((True, True), (True, False), (True, True), (False, True)))
    if has_condition and (not has_limit or draw.boolean()):
        last = np.array(draw.integer(0, 3), np.float32)
        condition = trip.cast(FLOAT32).op("Less", inner.capture(site.given(last)))
    elif draw.boolean(0.3):
        condition = inner.constant(np.array(True))
    limit = site.setting(np.array(draw.choice((3, 2, 1, 0, 4)))) if has_limit else None
    given = site.setting(np.array(not draw.boolean(0.15), BOOL.dtype)) if has_condition else None
    body = _with_open_lengths(inner.subgraph([condition, *updated, *scanned]), changing)
    return site.node(limit, given, *starts, outputs=len(updated) + len(scanned), body=body)


def _scan_body(site: Site, states: Sequence[Tensor], rows: Sequence[Tensor]) -> Graph:
    inner = site.builder.inner()
    state, row = ([_taken(inner, x) for x in group] for group in (states, rows))
    first = _step(site, row[0], row[1] if len(row) > 1 else None)
    updated = [_step(site, each, first) for each in state]
    return inner.subgraph([*updated, *(*updated, first, *state)[: site.draw.choice((1, 2))]])


def scan(site: Site) -> list[Tensor]:
    draw, axis = site.draw, site.draw.integer(0, site.rank - 1) if site.draw.boolean() else 0
    x = site.x
    if x.shape[axis] > 5:
        x = site.like((*x.shape[:axis], 3, *x.shape[axis + 1 :]), SUMMED)
    scanned = [x, *([site.like(x.shape, SUMMED)] if draw.boolean(0.4) else [])]
    row = Tensor(site.builder, "", np.asarray(x.example.take(0, axis)))
    states = [site.like(row.shape, SUMMED) for _ in range(draw.choice((1, 1, 0, 2)))]
    body = _scan_body(site, states, [row] * len(scanned))
    rows = range(len(body.outputs) - len(states))
    return site.node(
        *(*states, *scanned),
        outputs=len(body.outputs),
        body=body,
        num_scan_inputs=len(scanned),
        scan_input_axes=[site.signed(axis) for _ in scanned] if axis or draw.boolean(0.2) else None,
        scan_input_directions=site.option("scan_input_directions", [draw.integer(0, 1) for _ in scanned]),
        scan_output_axes=site.option("scan_output_axes", [site.axis() for _ in rows]),
        scan_output_directions=site.option("scan_output_directions", [draw.integer(0, 1) for _ in rows]),
    )


def batched_scan(site: Site) -> list[Tensor]:
    batch, row = site.draw.integer(1, 2), site.x
    state, scanned = site.like((batch, *row.shape), SUMMED), site.like((batch, 3, *row.shape), SUMMED)
    body, directions = _scan_body(site, [row], [row]), site.option("directions", [0], [1])
    return site.node(
        None, state, scanned, outputs=len(body.outputs), body=body, num_scan_inputs=1, directions=directions
    )


def sequence_map(site: Site) -> list[Tensor]:
    inner, length = site.builder.inner(), site.draw.choice((2, 1, 3))
    x, operands = _taken(inner, site.x), [packed(site, length, is_ragged=False)]
    other = None
    if site.draw.boolean():
        other = _taken(inner, site.x)
        operands.append(site.like(x.shape, SUMMED) if site.draw.boolean() else packed(site, length, is_ragged=False))
    body = inner.subgraph([_step(site, x, other) for _ in range(site.draw.choice((1, 2)))])
    return [y for result in site.node(*operands, outputs=len(body.outputs), body=body) for y in unpacked(result)]
