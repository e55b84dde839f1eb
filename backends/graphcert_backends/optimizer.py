"""ONNX-to-ONNX optimisers. What one returns is evaluated by us, so that no runtime's bugs are blamed on it."""

import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.metadata import packages_distributions, version

import onnx

from graphcert import Description, Numerics, SetupError, Unsupported
from graphcert.toolkit import (
    CannotJudge,
    Cause,
    Evaluator,
    Failure,
    Graph,
    InvalidGraph,
    OwnError,
    all_from_user,
    import_source,
    load_object,
    read_model,
    require_valid_model,
)
from graphcert_backends._adapting import Arrays, Compiled, Switchable, briefly, fed_names, output_names, refusals

_SCRIPT = """
{source}
from onnx.reference import ReferenceEvaluator


def interface(model):
    constants = {{each.name for each in model.graph.initializer}} - {{each.name for each in model.graph.output}}
    values = [each for each in (*model.graph.input, *model.graph.output) if each.name not in constants]
    return [(each.name, each.type.WhichOneof("value"), each.type.tensor_type.elem_type) for each in values]


def build(model):
    result = optimize(onnx.ModelProto.FromString(model.SerializeToString()))
    print(onnx.printer.to_text(result))
    onnx.checker.check_model(result, full_check=True)
    assert interface(result) == interface(model), "the inputs or outputs have changed"

    def run(inputs):
        outputs = ReferenceEvaluator(result).run([each.name for each in model.graph.output], inputs)
        for value, array in zip(result.graph.output, outputs):
            for dim, length in zip(value.type.tensor_type.shape.dim, getattr(array, "shape", ())):
                assert not dim.HasField("dim_value") or dim.dim_value == length, f"{{value.name}} is misdeclared"
        return outputs

    return run
"""


class ModelOptimizer(Switchable):
    """The adapter for anything that turns a model into another."""

    version: str

    def __init__(self, opset: int = 21) -> None:
        self._opset = opset

    def optimize(self, model: onnx.ModelProto) -> object:
        """Return what the optimiser makes of the model. `compile` checks that it is a model."""
        raise NotImplementedError

    def source(self) -> str:
        """Return source code that defines `optimize`, for the script of a bug report."""
        raise NotImplementedError

    def describe(self) -> Description:
        # Folded constants come from NumPy and ml_dtypes, which reach a 16-bit float by way of float32.
        return Description(
            version=self.version,
            device="evaluated by graphcert",
            opset=self._opset,
            numerics=Numerics(casts_via_float32=True),
            containers=("sequence", "optional"),
            public_options=("function", "version", "opset"),
        )

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        return _SCRIPT.format(source=self.source().strip())

    def compile(self, model: onnx.ModelProto) -> Compiled:
        with refusals():
            result = self.optimize(onnx.ModelProto.FromString(model.SerializeToString()))
        if not isinstance(result, onnx.ModelProto):
            raise SetupError(f"the optimiser must return an onnx.ModelProto, not a {type(result).__name__}")
        _require_same_interface(model, result)
        if (objection := _objection_to(result)) and not _objection_to(model):
            raise Failure(Cause.REFUSED, f"the optimised model is invalid: {objection}")
        graph = cache(partial(read_model, result))  # read by the first run, which is then the stage of its errors
        return partial(_evaluated, result, graph)


class Function(ModelOptimizer):
    """The adapter for a `function` from a model to a model, given as `file.py:name` or `package.module:name`.

    `version` is by default that of the function's package.

    - A result that computes what the original may not, or declares a shape that it does not have, fails as
      `wrong-value` or `wrong-shape`.
    - One that fails ONNX's full checker, or has other inputs, outputs or element types, is `refused`, like an
      exception.
    - One with an operator that graphcert cannot evaluate is `unsupported`, like a `NotImplementedError`.
    """

    def __init__(self, function: str, version: str = "", opset: int = 21) -> None:
        super().__init__(opset)
        self._reference, self._function = function, load_object(function)
        if not callable(self._function):
            raise SetupError(f"{function} must be a function from a model to a model")
        self.version = version or _version_of(self._function)

    def optimize(self, model: onnx.ModelProto) -> object:
        return self._function(model)

    def source(self) -> str:
        return import_source(self._reference, "optimize", "function")


def _version_of(function: Callable[..., object]) -> str:
    package = getattr(function, "__module__", "").partition(".")[0]
    stated = getattr(sys.modules.get(package), "__version__", None)
    return str(stated or next(map(version, packages_distributions().get(package, ())), "unknown"))


def _objection_to(model: onnx.ModelProto) -> str | None:
    try:
        require_valid_model(model)
    except (InvalidGraph, ValueError) as error:
        return str(error).partition("==> Context")[0].strip()
    return None


def _require_same_interface(model: onnx.ModelProto, result: onnx.ModelProto) -> None:
    if (before := fed_names(model)) != (after := fed_names(result)):
        change = "has lost an input" if set(after) < set(before) else "has other inputs"
        raise Failure(Cause.REFUSED, f"the optimised model {change}: {after} for {before}")
    if (before := output_names(model)) != (after := output_names(result)):
        raise Failure(Cause.REFUSED, f"the optimised model has other outputs: {after} for {before}")
    types = {each.name: _element_type(each.type) for each in (*model.graph.input, *model.graph.output)}
    for value in (each for each in (*result.graph.input, *result.graph.output) if each.name in types):
        if _element_type(value.type) != types[value.name]:
            raise Failure(Cause.REFUSED, f"the optimised model declares another type for {value.name!r}")


def _element_type(type_: onnx.TypeProto) -> tuple[object, ...]:
    kind = type_.WhichOneof("value")
    inner = getattr(type_, kind).elem_type if kind else None
    return (kind, *_element_type(inner)) if isinstance(inner, onnx.TypeProto) else (kind, inner)


def _require_declared_shapes(values: Iterable[onnx.ValueInfoProto], arrays: Arrays) -> None:
    """Check that the arrays have their declared shapes. A symbolic length may become known, if it is the true one."""
    for value in (each for each in values if each.name in arrays and each.type.tensor_type.HasField("shape")):
        shape = list(arrays[value.name].shape)
        declared = [dim.dim_value if dim.HasField("dim_value") else None for dim in value.type.tensor_type.shape.dim]
        if len(declared) != len(shape) or any(a not in (None, b) for a, b in zip(declared, shape, strict=True)):
            summary = f"{value.name} has shape {shape}, and the optimised model declares {declared}"
            raise Failure(Cause.WRONG_SHAPE, summary)


def _evaluated(model: onnx.ModelProto, graph: Callable[[], Graph], inputs: Arrays) -> Arrays:
    _require_declared_shapes(model.graph.input, inputs)
    try:
        outputs = Evaluator().outputs(graph(), all_from_user(inputs, model.graph.input))
    except CannotJudge as gap:
        raise Unsupported(f"graphcert cannot evaluate the optimised model: {gap}") from gap
    except InvalidGraph as error:
        raise Failure(Cause.REFUSED, f"the optimised model is invalid on these inputs: {briefly(error)}") from error
    except Exception as error:
        raise OwnError(f"evaluating the optimised model: {briefly(error)}") from error
    _require_declared_shapes(model.graph.output, outputs)
    return outputs
