"""The operators, element types and sizes that a backend says it has."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto, defs, shape_inference

from graphcert.interface.arrays import Arrays
from graphcert.interface.containers import nestings
from graphcert.interface.description import Description, declares
from graphcert.interface.errors import BeyondLimit, SetupError, Undeclared, unknown
from graphcert.interface.extent import Extent, exceeded, extent_of, in_words
from graphcert.interface.toml_file import TomlFile
from graphcert.ops.functions import inlined
from graphcert.ops.graph import nested_nodes, op_name, subgraphs
from graphcert.ops.operands import all_operand_names, named_operands
from graphcert.tensors.types import ALL_TYPES, FLOAT8_E8M0, ElementType

_TYPE_NAMES = {type_.code: type_.name for type_ in (*ALL_TYPES, FLOAT8_E8M0)}


class Repertoire:
    """What a backend declares that it takes. It is never given anything else.

    Raises `SetupError` for a name that is misspelt, with its line if it stands in the `profile`.
    """

    def __init__(self, description: Description, profile: Path | None = None) -> None:
        self._types, self._ops = description.element_types, description.op_types
        self._limits = description.size_limits
        self._containers, self._domains = description.containers, description.domains
        self._is_static, self._constants = description.static_shapes, description.constant_operands
        _require_known("operand", self._constants, all_operand_names() if self._constants else (), profile)
        _require_known("element type", self._types, _TYPE_NAMES.values(), profile)
        if self._ops:
            own = [name for name in self._ops if "." not in name]
            _require_known("operator", own, {schema.name for schema in defs.get_all_schemas_with_history()}, profile)

    def has_type(self, type_: ElementType) -> bool:
        return declares(self._types, type_.name)

    def has_op(self, op: str) -> bool:
        return declares(self._ops, op)

    def has_container(self, kind: str) -> bool:
        return kind in self._containers

    def has_domain(self, domain: str) -> bool:
        return domain in ("", "ai.onnx", *self._domains) or "*" in self._domains

    def require(self, model: ModelProto, runs: Sequence[Arrays] = ()) -> None:
        for nesting in nestings((*model.graph.input, *model.graph.output)).values():
            for kind in (each for each in nesting.kinds if each not in self._containers):
                raise Undeclared(f"the backend does not declare {kind}s as inputs and outputs")
        if self._limits and (limits := exceeded(_extent(inlined(model), runs), self._limits)):
            raise BeyondLimit(f"the backend declares at most {in_words(limits)}")
        dims = (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
        if self._is_static and not all(dim.HasField("dim_value") for dim in dims):
            raise Undeclared("the backend declares static shapes")
        if self._constants:
            self._require_constants(inlined(model))
        if self._ops is None and self._types is None:
            return
        model = inlined(model)
        for graph in _graphs(shape_inference.infer_shapes(model).graph if self._types else model.graph):
            for op in map(op_name, graph.node):
                if not self.has_op(op):
                    raise Undeclared(f"the backend does not declare the operator {op}")
            for name in _type_names(graph):
                if not declares(self._types, name):
                    raise Undeclared(f"the backend does not declare the element type {name}")

    def _require_constants(self, model: ModelProto) -> None:
        """Require each operand that must be constant to follow from initializers, or from shapes that are fixed."""
        known = {tensor.name for graph in _graphs(model.graph) for tensor in graph.initializer} | {""}
        for node in nested_nodes(model.graph.node):
            is_shape = self._is_static and node.op_type in ("Shape", "Size")
            if is_shape or (known.issuperset(node.input) and not any(subgraphs(node))):
                known.update(node.output)
        for tensor, operand in named_operands(model, self._constants).items():
            if tensor not in known:
                raise Undeclared(f"the backend declares that {operand} must be constant")


def _require_known(what: str, declared: Sequence[str] | None, known: Collection[str], profile: Path | None) -> None:
    for typed in declared or ():
        if (name := typed.removeprefix("-")) not in known:
            file = TomlFile(profile) if profile else None
            keys = [key for key, x in file.data.items() if isinstance(x, list) and typed in x] if file else []
            place = f"{file.place_of_item(keys[0], typed)}: " if file and keys else ""
            raise SetupError(place + unknown(what, name, known))


def _extent(model: ModelProto, runs: Sequence[Arrays]) -> Extent:
    """Measure the sizes of what is given, and of the other tensors as far as ONNX infers their shapes."""
    graphs = list(_graphs(shape_inference.infer_shapes(model, data_prop=True).graph))
    values = (value for graph in graphs for value in (*graph.input, *graph.value_info, *graph.output))
    shapes = [
        *(tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim) for value in values),
        *(tuple(tensor.dims) for graph in graphs for tensor in graph.initializer),
        *(array.shape for inputs in runs for array in inputs.values()),
    ]
    return extent_of(shapes, (max(len(node.input), len(node.output)) for graph in graphs for node in graph.node))


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        yield from (inner for each in subgraphs(node) for inner in _graphs(each))


def _type_names(graph: GraphProto) -> Iterator[str]:
    """Name a graph's types, apart from int64 constants, which are ONNX's only way to give a shape or an axis."""
    constants = {node.output[0] for node in graph.node if node.op_type == "Constant"}
    constants |= {tensor.name for tensor in graph.initializer}
    codes = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    codes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    counted = [code for name, code in codes.items() if name not in constants or code != TensorProto.INT64]
    returned = [value.type.tensor_type.elem_type for value in graph.output]
    return (_TYPE_NAMES[code] for code in (*counted, *returned) if code in _TYPE_NAMES)
