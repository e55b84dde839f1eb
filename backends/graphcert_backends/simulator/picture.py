"""A machine's trace as an SVG picture: `python -m graphcert_backends.simulator.picture` draws the one in the manual."""

import numpy as np
import onnx

from graphcert import Observe, Optimizer, Program
from graphcert_backends.simulator import Simulator
from graphcert_backends.simulator.machine.machine import Machine

_CELL, _LEFT, _TOP = 36, 250, 30
_COLOURS = {"forward": "#b9d8f5", "both": "#d9c7ef", "backward": "#f8cfa8", "update": "#bfe3bf"}
_THREE_LAYERS = """
<ir_version: 10, opset_import: ["" : 21]>
layers (float[2] x) => (float loss) <float[2] u = {1, 2}, float[2] v = {3, 4}, float[2] w = {5, 6}> {
    [first] a = Mul(x, u)
    [second] b = Mul(a, v)
    [third] loss = MatMul(b, w)
}
"""


def draw(machine: Machine) -> str:
    """Draw the trace as SVG, with a row for each stage and a column for each tick. Boxes show micro-batch numbers."""
    stages, last = machine.module.stages, len(machine.program.devices) - 1
    ticks = machine.trace[-1].tick + 1
    kinds = ["forward" if stage < last else "both" if stage == last else "backward" for stage in range(stages)]

    def text(x: float, y: float, content: object, anchor: str = "middle") -> str:
        return f'<text x="{x:g}" y="{y + 4:g}" text-anchor="{anchor}">{content}</text>'

    def box(column: int, row: int, kind: str, label: object, rows: int = 1, columns: int = 1) -> str:
        x, y, width, height = _LEFT + column * _CELL, _TOP + row * _CELL, columns * _CELL - 4, rows * _CELL - 4
        shape = f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="4" fill="{_COLOURS[kind]}"/>'
        return shape + text(x + width / 2, y + height / 2, label)

    parts = [text(_LEFT - 10, 14, "tick", "end"), *(text(_LEFT + (t + 0.5) * _CELL - 2, 14, t) for t in range(ticks))]
    for stage, kind in enumerate(kinds):
        device = machine.program.devices[min(stage, 2 * last - stage)]
        label = f"stage {stage}, device {device}: {'loss and backward' if kind == 'both' else kind}"
        parts.append(text(_LEFT - 10, _TOP + (stage + 0.5) * _CELL - 2, label, "end"))
    parts += [box(tick, stage, kinds[stage], micro_batch) for tick, stage, micro_batch in machine.trace]
    parts.append(box(ticks, 0, "update", "update", rows=stages, columns=2))
    size = f'width="{_LEFT + (ticks + 2) * _CELL + 6}" height="{_TOP + stages * _CELL + 6}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


def example() -> str:
    program = Program(
        onnx.parser.parse_model(_THREE_LAYERS),
        loss="loss",
        weights=["u", "v", "w"],
        optimizer=Optimizer("sgd"),
        observe={"loss": Observe()},
        accumulation=7,
        stages={"first": 0, "second": 1, "third": 2},
        devices=[0, 1, 2],
    )
    session = Simulator().open(program)
    session.prepare()
    session.run({"x": np.ones((1, program.accumulation, 1, 2), np.float32)})
    return draw(session.machine)


if __name__ == "__main__":
    print(example())
