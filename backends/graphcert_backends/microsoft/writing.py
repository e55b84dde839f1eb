"""Writing a function body in ONNX's text syntax, and an example of a node."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, helper, parser

from graphcert import CustomOperator, Unsupported

DOMAIN = "com.microsoft"
FLOATS = "float float16 bfloat16"
Example = tuple[NodeProto, Sequence[Any]]


class Body:
    """The body for one node. `shapes` and `types` describe the inputs that are present, by their names in `inputs`.

    In `inputs`, an optional name ends in `?`. Its types follow a `:`, unless it has the node's common float type.
    """

    def __init__(self, node: NodeProto, types: Sequence[TypeProto | None], inputs: str, outputs: str) -> None:
        formal = dict(each.partition(":")[::2] for each in inputs.split())
        self._inputs = {name.removesuffix("?"): own for name, own in formal.items()}
        self._outputs, self._lines, self._labels = outputs.split(), list[str](), dict[str, str]()
        self._given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if any(types[len(self._inputs) :]) or any(node.output[len(self._outputs) :]):
            raise Unsupported("it has further inputs or outputs")
        present = {name: each.tensor_type for name, each in zip(self._inputs, types, strict=False) if each}
        if missing := [name for name in self._inputs if name in formal and name not in present]:
            raise ValueError(f"it lacks {missing[0]}")
        self.shapes = {name: [dim.dim_value for dim in each.shape.dim] for name, each in present.items()}
        self.types = {name: TensorProto.DataType.Name(each.elem_type).lower() for name, each in present.items()}
        self.wanted = {name for name, given in zip(self._outputs, node.output, strict=False) if given}

    def attributes(self, **defaults: Any) -> list[Any]:
        """Return the attributes' values. One whose default is `...` is required, and no unlisted one may be set."""
        if others := [name for name, value in self._given.items() if name not in defaults and value]:
            raise Unsupported(f"it has {others[0]}")
        if missing := [name for name, value in defaults.items() if value is ... and name not in self._given]:
            raise ValueError(f"it lacks {missing[0]}")
        return [self._given.get(name, default) for name, default in defaults.items()]

    def shape(self, name: str, rank: int) -> list[int]:
        """Return the shape of an input that must have this rank, or zeros if it is absent."""
        shape = self.shapes.get(name, [0] * rank)
        require(len(shape) == rank, f"{name} must have {rank} axes")
        return shape

    def require(self, names: str, *shapes: Sequence[int]) -> None:
        """Raise `ValueError` unless each of these inputs is absent or has one of these shapes."""
        for name in names.split():
            if name in self.shapes and self.shapes[name] not in map(list, shapes):
                raise ValueError(f"{name} has shape {self.shapes[name]}, not {list(shapes[0])}")

    def require_together(self, *names: str) -> None:
        """Raise `ValueError` if the node has some of these inputs and outputs, but not all."""
        present = {*self.shapes, *self.wanted}
        require(present.issuperset(names) or present.isdisjoint(names), f"{' and '.join(names)} must come together")

    def require_types(self, floats: str) -> None:
        """Raise `ValueError` unless each input has its own type, or else one of `floats` that all the others have."""
        shared = next(type_ for name, type_ in self.types.items() if not self._inputs[name])
        require(shared in floats.split(), f"it does not take {shared}")
        for name, type_ in self.types.items():
            allowed = (self._inputs[name] or shared).split("|")
            require(type_ in allowed, f"{name} must be {' or '.join(allowed)}")

    def within(self, name: str, low: int | str, high: int | str, meaning: str = "") -> str:
        """Pass on an input's values. One beyond the limits puts a Gather out of range, so that the node is invalid."""
        least, most = (each if isinstance(each, str) else self.number(each, name) for each in (low, high))
        is_outside = self.op("Or", self.op("Less", name, least), self.op("Greater", name, most))
        count = self.op("ReduceSum", self.op("Cast", is_outside, to=TensorProto.INT64), keepdims=0)
        checked = self.op("Gather", self.op("Unsqueeze", name, self.ints(0)), count)
        self._labels[checked] = f"{name} must be {meaning or f'from {low} to {high}'}"
        return checked

    def either(self, one: str, other: str, out: str = "") -> str:
        """Give a tensor for which the schema allows two values. The bounds of a random choice take in both."""
        chance = self.op("Constant", value_float=0.5)
        return self.op("Where", self.op("Bernoulli", chance, dtype=TensorProto.BOOL), one, other, out=out)

    def only_where(self, is_specified: str, x: str, out: str = "") -> str:
        """Pass on a tensor of which the schema leaves a part open. Dividing by zero makes that part undefined."""
        divisor = self.op("Cast", is_specified, to=TensorProto.INT32)
        nothing = self.op("CastLike", self.op("Div", self.number(0, divisor), divisor), x)
        return self.op("Where", is_specified, x, nothing, out=out)

    def masked(self, is_seen: str, scores: str) -> str:
        return self.op("Where", is_seen, scores, self.number(-np.inf, scores))

    def codes(self, packed: str, bits: int, like: str, *leading: int) -> str:
        """Unpack the codes along the axis after the `leading` ones, taking those of each byte from its low bits up."""
        shifts = self.op("Cast", self.ints(*range(0, 8, bits)), to=TensorProto.UINT8)
        shifted = self.op("BitShift", self.reshaped(packed, *leading, -1, 1), shifts, direction="RIGHT")
        codes = self.op("BitwiseAnd", shifted, self.number(2**bits - 1, packed))
        return self.reshaped(self.op("CastLike", codes, like), *leading, -1)

    def op(self, op: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        name = out or f"v{len(self._lines)}"
        written = ", ".join(f"{key} = {_text(value)}" for key, value in attributes.items())
        self._lines.append(f"{name} = {op} {written and f'<{written}>'} ({', '.join(inputs)})")
        return name

    def ints(self, *values: int) -> str:
        return self.op("Constant", value_ints=list(values))

    def number(self, value: float, like: str) -> str:
        # A length must not pass through float32, which a device may compute in fewer bits.
        given: dict[str, Any] = {"value_int": value} if isinstance(value, int) else {"value_float": float(value)}
        return self.op("CastLike", self.op("Constant", **given), like)

    def plus(self, x: str, optional: str) -> str:
        return self.op("Add", x, optional) if optional in self.shapes else x

    def reshaped(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(*shape))

    def part(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, self.ints(start), self.ints(end), self.ints(axis))

    def at(self, x: str, index: int) -> str:
        return self.op("Gather", x, self.op("Constant", value_int=index))

    def counting(self, start: int, end: int) -> str:
        return self.op("Range", *(self.op("Constant", value_int=each) for each in (start, end, 1)))

    def function(self) -> FunctionProto:
        header = f'<domain: "{DOMAIN}", opset_import: ["" : 23, "{DOMAIN}" : 1]>'
        signature = f"body ({', '.join(self._inputs)}) => ({', '.join(self._outputs)})"
        function = parser.parse_function("\n".join([header, signature, "{", *self._lines, "}"]))
        for node in function.node:
            node.name = self._labels.get(node.output[0], "")  # which the message about an invalid node quotes
        return function


def require(condition: object, rule: str) -> None:
    if not condition:
        raise ValueError(rule)


def _text(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else f"{value:.9e}" if isinstance(value, float) else str(value)


class Choices:
    """Random choices and arrays for an example node."""

    def __init__(self, rng: Generator, dtype: np.dtype[Any]) -> None:
        self.rng, self._dtype = rng, dtype

    def one(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def long(self, *names: str) -> str:
        """Choose at most one of these lengths to be as large as in a real model. Several would be slow to judge."""
        return str(self.one(*names, *[""] * 4))

    def floats(self, *shape: int, scale: float = 1.0) -> Any:
        return (scale * self.rng.standard_normal(shape)).astype(self._dtype)

    def codes(self, *shape: int) -> Any:
        return self.rng.integers(0, 256, shape, np.uint8)

    def angles(self, *shape: int) -> list[Any]:
        """Draw cosines and sines from the tangents of half the angles, as NumPy's sine differs between processors."""
        half = self.rng.standard_normal(shape)
        return [(each / (1 + half * half)).astype(self._dtype) for each in (1 - half * half, 2 * half)]

    def perhaps(self, *shape: int) -> Any:
        return self.one(None, self.floats(*shape))


def example(arrays: Sequence[Any], outputs: Iterable[str] = "y", **attributes: Any) -> Example:
    """Make an example of a node. Inputs and attributes that are None are left out."""
    last = max(at for at, array in enumerate(arrays) if array is not None)
    return helper.make_node("", [], list(outputs), **attributes), arrays[: last + 1]


def operator(
    name: str,
    inputs: str,
    outputs: str,
    write: Callable[[Body], object],
    draw: Callable[[Choices], Example],
    floats: str = FLOATS,
    constants: Sequence[int] = (),
) -> CustomOperator:
    def body(node: NodeProto, types: Sequence[TypeProto | None]) -> FunctionProto:
        written = Body(node, types, inputs, outputs)
        write(written)
        written.require_types(floats)  # last, since an attribute that has no rule may allow further types
        return written.function()

    return CustomOperator(
        DOMAIN,
        name,
        body,
        examples=lambda rng, dtype: draw(Choices(rng, dtype)),
        dtypes=("float32", "float16"),
        constants=constants,
    )
