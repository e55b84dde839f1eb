"""Where the boxes and arrows of a small graph go."""

import math
from dataclasses import dataclass, field
from statistics import mean

import onnx

from graphcert.interface.arrays import to_array
from graphcert.results.text import clipped

_MOST_NODES, _MOST_VALUES = 80, 8
_EXTREMES = {2**63 - 1: "max", -(2**63): "min"}
_HEIGHT, _ROW, _GAP, _CHARACTER = 40, 74, 16, 6.8


@dataclass
class Box:
    """One node or tensor of a diagram.

    `x` is its middle, and `y` its top. A `bend` is not drawn: it keeps a long arrow clear of the boxes between.
    """

    kind: str
    title: str = ""
    detail: str = ""
    sources: list["Box"] = field(default_factory=list)
    row: int = 0
    x: float = 0
    is_wrong: bool = False

    @property
    def width(self) -> float:
        return 2 if self.kind == "bend" else max(len(self.title) * 1.15, len(self.detail), 5) * _CHARACTER + 20

    @property
    def y(self) -> float:
        return self.row * _ROW + 4


@dataclass(frozen=True)
class Diagram:
    """A graph, laid out for drawing."""

    width: float
    height: float
    boxes: list[Box]
    arrows: list[tuple[str, bool]]  # each path, and whether it ends at a box


def diagram(model: onnx.ModelProto, wrong: str) -> Diagram | None:
    """Lay out a graph, or return None if it is empty or too large to take in. `wrong` is the tensor to mark."""
    if not 0 < len(model.graph.node) <= _MOST_NODES:
        return None
    boxes = _with_bends(_boxes(model.graph, wrong))
    rows = [[box for box in boxes if box.row == row] for row in range(max(box.row for box in boxes) + 1)]
    for row in rows:
        _place(row)
    left = min(box.x - box.width / 2 for box in boxes) - 4
    for box in boxes:
        box.x -= left
    arrows = [(_path(box, position), box.kind != "bend") for box in boxes for position in range(len(box.sources))]
    width = max(box.x + box.width / 2 for box in boxes) + 4
    return Diagram(width, (len(rows) - 1) * _ROW + _HEIGHT + 8, [box for box in boxes if box.kind != "bend"], arrows)


def _boxes(graph: onnx.GraphProto, wrong: str) -> list[Box]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {
        value.name: Box("input", clipped(value.name, 24), _declared(value))
        for value in graph.input
        if value.name not in constants
    }
    boxes = list(makers.values())
    for node in graph.node:
        sources = [makers.get(name) or _constant(name, constants.get(name)) for name in node.input if name]
        row = 1 + max((source.row for source in sources), default=-1)
        for constant in (source for source in sources if source.kind == "constant"):  # drawn anew above each user
            constant.row = row - 1
            boxes.append(constant)
        detail = clipped(" ".join(map(_attribute, node.attribute)), 36)
        boxes.append(Box("node", clipped(node.op_type, 30), detail, sources, row, is_wrong=wrong in node.output))
        makers |= dict.fromkeys(node.output, boxes[-1])
    for value in (value for value in graph.output if value.name in makers):
        maker = makers[value.name]
        title, is_wrong = clipped(value.name, 24), value.name == wrong
        boxes.append(Box("output", title, _declared(value), [maker], maker.row + 1, is_wrong=is_wrong))
    return boxes


def _with_bends(boxes: list[Box]) -> list[Box]:
    bends: dict[tuple[int, int], Box] = {}
    for box in boxes:
        for position, source in enumerate(box.sources):
            for row in range(source.row + 1, box.row):
                box.sources[position] = bends.setdefault(
                    (id(source), row), Box("bend", sources=[box.sources[position]], row=row)
                )
    return [*boxes, *bends.values()]


def _place(row: list[Box]) -> None:
    """Place each box as near as possible to the middle of what feeds it. Those that nothing feeds go to the right."""
    fed = [box for box in row if box.sources]
    for box in fed:
        flowing = [source for source in box.sources if source.kind != "constant"]
        box.x = mean(source.x for source in flowing or box.sources)
    edge = -float("inf") if fed else 0.0
    for box in [*sorted(fed, key=lambda box: box.x), *(box for box in row if not box.sources)]:
        box.x = max(box.x if box.sources else edge, edge + box.width / 2)
        edge = box.x + box.width / 2 + _GAP


def _path(box: Box, position: int) -> str:
    """Return the SVG path of the arrow to one operand. Operands arrive in their order, from left to right."""
    source = box.sources[position]
    x = box.x + box.width * ((position + 1) / (len(box.sources) + 1) - 0.5)
    top, middle = source.y + _HEIGHT, (source.y + _HEIGHT + box.y) / 2
    onward = f"v{_HEIGHT}" if box.kind == "bend" else ""
    curve = f"{source.x:.1f} {middle + 4:.1f} {x:.1f} {middle - 8:.1f} {x:.1f} {box.y:.1f}"
    return f"M{source.x:.1f} {top:.1f}C{curve}{onward}"


def _type(code: int) -> str:
    name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else "?"
    return {"float": "float32", "double": "float64"}.get(name, name)


def _declared(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    sizes = (str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?" for dim in tensor.shape.dim)
    return clipped(f"{_type(tensor.elem_type)}[{','.join(sizes)}]", 30)


def _constant(name: str, tensor: onnx.TensorProto | None) -> Box:
    """Make the box for a constant. A small one shows its values in place of its name."""
    if tensor is None:
        return Box("constant", clipped(name, 24))
    form = clipped(f"{_type(tensor.data_type)}[{','.join(map(str, tensor.dims))}]", 30)
    return Box("constant", _values(tensor) or clipped(name, 24), form)


def _values(tensor: onnx.TensorProto) -> str:
    if not 0 < math.prod(tensor.dims) <= _MOST_VALUES or tensor.data_type == onnx.TensorProto.STRING:
        return ""
    values = to_array(tensor).ravel().tolist()
    words = [_EXTREMES.get(each, str(each)) if isinstance(each, int) else f"{each:.5g}" for each in values]
    return f"[{', '.join(words)}]" if tensor.dims else words[0]


def _attribute(attribute: onnx.AttributeProto) -> str:
    if attribute.name == "to":
        return f"to {_type(attribute.i)}"
    if attribute.HasField("t"):
        return _values(attribute.t) or attribute.name
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float):
        value = f"{value:.4g}"
    return f"{attribute.name}={str(value).replace(' ', '')}" if isinstance(value, str | int | list) else attribute.name
