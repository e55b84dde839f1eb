"""Writing a function body in ONNX's text syntax, and an example of a node."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from onnx import FunctionProto, NodeProto, TypeProto, helper, parser

from graphcert import CustomOperator, Unsupported

DOMAIN = "com.microsoft"
Example = tuple[NodeProto, Sequence[Any]]


class Body:
    """The body for one node. `shapes` has those of the inputs that are present, under the names that it gives them."""

    def __init__(self, node: NodeProto, types: Sequence[TypeProto | None], inputs: str, outputs: str) -> None:
        self._inputs, self._outputs, self._lines = inputs.split(), outputs.split(), list[str]()
        self._given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if any(types[len(self._inputs) :]) or any(node.output[len(self._outputs) :]):
            raise Unsupported("it has further inputs or outputs")
        present = {name: each.tensor_type for name, each in zip(self._inputs, types, strict=False) if each}
        self.shapes = _Shapes({name: [dim.dim_value for dim in each.shape.dim] for name, each in present.items()})
        self.codes = {name: each.elem_type for name, each in present.items()}
        self.wanted = {name for name, given in zip(self._outputs, node.output, strict=False) if given}

    def attributes(self, **defaults: Any) -> list[Any]:
        """Their values. One whose default is `...` is required, and no other may be set."""
        if others := [name for name, value in self._given.items() if name not in defaults and value]:
            raise Unsupported(f"it has {others[0]}")
        if missing := [name for name, value in defaults.items() if value is ... and name not in self._given]:
            raise ValueError(f"it lacks {missing[0]}")
        return [self._given.get(name, default) for name, default in defaults.items()]

    def require(self, **shapes: Sequence[int]) -> None:
        """Raises `ValueError` unless each of these inputs is absent or has this shape."""
        for name, shape in shapes.items():
            if self.shapes.get(name, list(shape)) != list(shape):
                raise ValueError(f"{name} has shape {self.shapes[name]}, not {list(shape)}")

    def without(self, *names: str) -> None:
        for name in (each for each in names if each in self.shapes or each in self.wanted):
            raise Unsupported(f"it has {name}")

    def op(self, op: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        name = out or f"v{len(self._lines)}"
        written = ", ".join(f"{key} = {_text(value)}" for key, value in attributes.items())
        self._lines.append(f"{name} = {op} {written and f'<{written}>'} ({', '.join(inputs)})")
        return name

    def ints(self, *values: int) -> str:
        return self.op("Constant", value_ints=list(values))

    def number(self, value: float, like: str) -> str:
        return self.op("CastLike", self.op("Constant", value_float=float(value)), like)

    def plus(self, x: str, optional: str) -> str:
        return self.op("Add", x, optional) if optional in self.shapes else x

    def reshaped(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(*shape))

    def part(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, self.ints(start), self.ints(end), self.ints(axis))

    def counting(self, start: int, end: int) -> str:
        return self.op("Range", *(self.op("Constant", value_int=each) for each in (start, end, 1)))

    def function(self) -> FunctionProto:
        header = f'<domain: "{DOMAIN}", opset_import: ["" : 23]>'
        signature = f"body ({', '.join(self._inputs)}) => ({', '.join(self._outputs)})"
        return parser.parse_function("\n".join([header, signature, "{", *self._lines, "}"]))


class _Shapes(dict[str, list[int]]):
    def __missing__(self, name: str) -> list[int]:
        raise ValueError(f"it lacks {name}")


def _text(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else f"{value:.9e}" if isinstance(value, float) else str(value)


class Choices:
    """Random choices and arrays for an example node."""

    def __init__(self, rng: Generator, dtype: np.dtype[Any]) -> None:
        self.rng, self._dtype = rng, dtype

    def one(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def floats(self, *shape: int, scale: float = 1.0) -> Any:
        return (scale * self.rng.standard_normal(shape)).astype(self._dtype)

    def perhaps(self, *shape: int) -> Any:
        return self.one(None, self.floats(*shape))


def example(arrays: Sequence[Any], outputs: Iterable[str] = "y", **attributes: Any) -> Example:
    """Inputs and attributes that are None are left out."""
    last = max(at for at, array in enumerate(arrays) if array is not None)
    return helper.make_node("", [], list(outputs), **attributes), arrays[: last + 1]


def operator(
    name: str, inputs: str, outputs: str, write: Callable[[Body], object], draw: Callable[[Choices], Example]
) -> CustomOperator:
    def body(node: NodeProto, types: Sequence[TypeProto | None]) -> FunctionProto:
        written = Body(node, types, inputs, outputs)
        write(written)
        return written.function()

    return CustomOperator(DOMAIN, name, body, examples=lambda rng, dtype: draw(Choices(rng, dtype)))
