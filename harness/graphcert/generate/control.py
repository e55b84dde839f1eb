"""Bodies and functions around a few common operators in float32, so that a refusal is about the control flow."""

from dataclasses import replace

import numpy as np
from onnx import parser

from graphcert.generate.compositions import first_fit, valid_graph
from graphcert.generate.structured import WRAPPINGS, in_wrapping
from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.custom import read_model
from graphcert.ops.graph import DEFAULT_OPSET, Graph
from graphcert.tensors.domains import SUMMED, Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32

KINDS = (*WRAPPINGS, "calls", "long-loop", "long-scan", "twins", "shifting-loop", "shifting-scan")
_MANY_TRIPS = (17, 33, 70, 260)  # past the counts at which a compiler stops unrolling, or a narrow counter wraps
_FACTORS = (0.5, 2.0, -3.0, 0.25)
# The caller uses the function's own names too, which inlining must keep apart.
_CALLING = """
<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]>
calls ({inputs}) => ({outputs}) {{ {calls} }}
<domain: "local", opset_import: ["" : {opset}]>
F <alpha: float = {alpha}, axis: int = {axis}> (x0, x1) => (y1) {{
    y0 = Gemm<alpha: float = @alpha>(x0, x1)
    y1 = Concat<axis: int = @axis>(y0, x0)
}}
"""


def controlled(draw: Draw, kind: str) -> ValidGraph | None:
    """Draw a graph with control flow or functions of one of the `KINDS`."""
    if kind.startswith("shifting"):
        return first_fit(lambda: _shifting(draw, is_scan=kind.endswith("scan")), 3)
    if make := {"calls": _calls, "long-loop": _long_loop, "long-scan": _long_scan, "twins": _twins}.get(kind):
        return first_fit(lambda: make(draw), 3)
    graph = in_wrapping(draw, kind, _layers)
    return graph and _steered_again(draw, graph)


def _values(draw: Draw, *shape: int) -> Array:
    return SUMMED.values(draw.rng(), FLOAT32, shape, Style.EXACT)


def _layer(draw: Draw, x: Tensor) -> Tensor:
    op = draw.choice(("Gemm", "Add", "Mul", "Transpose", "Concat", "Relu"))
    if op == "Gemm":
        return x.op(op, _values(draw, 3, x.shape[1]), alpha=draw.choice(_FACTORS), transB=1)
    if op == "Concat":
        return x.op(op, -x, axis=draw.integer(0, 1))
    if op == "Transpose":
        return x.op(op, perm=[1, 0])
    return x.op(op) if op == "Relu" else x.op(op, _values(draw, *x.shape))


def _start(draw: Draw) -> Tensor:
    return Builder(min(draw.opset, DEFAULT_OPSET)).input("x", _values(draw, draw.integer(1, 3), draw.integer(2, 4)))


def _long_loop(draw: Draw) -> ValidGraph:
    x, trips = _start(draw), np.array(draw.choice(_MANY_TRIPS))
    inner = x.builder.inner()
    trip, goes_on, total = (inner.input(inner.fresh_name(), each) for each in (trips, np.array(True), x.example))
    body = inner.subgraph([goes_on, total + inner.capture(x), trip])
    limit = x.builder.input("trips", trips) if draw.boolean() else trips
    return valid_graph(x.builder.op_with_outputs(2, "Loop", limit, np.array(True), x, body=body))


def _long_scan(draw: Draw) -> ValidGraph:
    x = _start(draw)
    rows = x.builder.input("rows", _values(draw, draw.choice(_MANY_TRIPS), *x.shape))
    inner = x.builder.inner()
    total, row = (inner.input(inner.fresh_name(), x.example) for _ in range(2))
    settings = {"num_scan_inputs": 1, "scan_input_directions": [draw.integer(0, 1)]}
    return valid_graph(
        x.builder.op_with_outputs(2, "Scan", x, rows, body=inner.subgraph([total + row, total]), **settings)
    )


def _shifting(draw: Draw, is_scan: bool) -> ValidGraph:
    """Build a body that hands its carried values on to each other's places, so that none may be overwritten early."""
    x, trips, count = _start(draw), draw.integer(2, 5), draw.integer(2, 3)
    outer, inner = x.builder, x.builder.inner()
    steering = [inner.input(inner.fresh_name(), each) for each in (np.array(0), np.array(True)) if not is_scan]
    carried = [inner.input(inner.fresh_name(), x.example) for _ in range(count)]
    step = inner.input(inner.fresh_name(), x.example) if is_scan else carried[0]
    shift = draw.integer(1, count - 1)
    results = [*carried[shift:], *carried[:shift]]
    if is_scan or draw.boolean(0.7):
        results[draw.integer(0, count - 1)] = step + carried[-1]
    body = inner.subgraph([*steering[1:], *results])
    starts = [x, *(outer.input(f"x{at}", _values(draw, *x.shape)) for at in range(1, count))]
    if is_scan:
        rows = outer.input("rows", _values(draw, trips, *x.shape))
        return valid_graph(outer.op_with_outputs(count, "Scan", *starts, rows, body=body, num_scan_inputs=1))
    return valid_graph(outer.op_with_outputs(count, "Loop", np.array(trips), np.array(True), *starts, body=body))


def _twins(draw: Draw) -> ValidGraph:
    """Build two Ifs or two Loops on the same operands, which differ only inside their bodies."""
    x, is_loop, is_by_operator = _start(draw), draw.boolean(), draw.boolean()
    outer, goes_on = x.builder, x.builder.input("c", np.array(True))
    trips, weights = outer.constant(np.array(2)), _values(draw, *x.shape)

    def body(twin: int) -> Graph:
        inner = outer.inner()
        taken = [inner.input(inner.fresh_name(), each.example) for each in (trips, goes_on, x) if is_loop]
        y = taken[2] if is_loop else inner.capture(x)
        y = y.op(("Add", "Sub")[twin], weights) if is_by_operator else y + (weights + twin)
        return inner.subgraph([*taken[1:2], y])

    def node(twin: int) -> Tensor:
        if is_loop:
            return outer.op("Loop", trips, goes_on, x, body=body(twin))
        return outer.op("If", goes_on, then_branch=body(twin), else_branch=body(1 - twin))

    return valid_graph([node(0), node(1)])


def _layers(draw: Draw) -> ValidGraph:
    x = _start(draw)
    for _ in range(draw.integer(1, 3)):
        x = _layer(draw, x)
    return valid_graph([x])


def _steered_again(draw: Draw, graph: ValidGraph) -> ValidGraph:
    """Add a run for each fed condition or trip count, with that input changed, and then repeat the first run."""
    inputs = graph.case.inputs
    steering = {name: x for name, x in inputs.items() if x.dtype != FLOAT32.dtype}
    changed = [
        {**inputs, name: np.array(not x if x.dtype == bool else draw.choice((0, 1, 3)), x.dtype)}
        for name, x in steering.items()
    ]
    return replace(graph, case=GraphCase(graph.case.model, inputs, [*changed, inputs])) if changed else graph


def _calls(draw: Draw) -> ValidGraph:
    """Build calls to one function with several shapes. Each gives some attributes and leaves the rest to defaults."""
    factors, default_axis = draw.shuffled(_FACTORS), draw.integer(0, 1)
    inputs, outputs, calls = {}, [], []
    for at, size in enumerate(draw.choice((2, 2, 3)) for _ in range(draw.integer(2, 3))):
        given = dict(draw.subset([("alpha", factors[at]), ("axis", 1 - default_axis)]))
        listed = ", ".join(f"{name} = {value}" for name, value in given.items())
        inputs[f"x{at}"] = _values(draw, size, size)
        shape = [size, 2 * size] if given.get("axis", default_axis) else [2 * size, size]
        outputs.append(f"float{shape} y{at}")
        calls.append(f"y{at} = local.F{f'<{listed}>' if given else ''}(x{at}, x{at})")
    text = _CALLING.format(
        opset=min(draw.opset, DEFAULT_OPSET),
        inputs=", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items()),
        outputs=", ".join(outputs),
        calls="\n".join(calls),
        alpha=factors[-1],
        axis=default_axis,
    )
    model = parser.parse_model(text)
    return replace(validated(read_model(model), inputs), case=GraphCase(model, inputs))
