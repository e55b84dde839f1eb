"""Each operator alone, in every type that its schema allows."""

from collections.abc import Callable, Iterator
from functools import partial

from graphcert import Numerics
from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.ops import schema
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.ops.operator import Operator
from graphcert.ops.registry import OPERATORS
from graphcert.suite.requirement import requirement
from graphcert.tensors.types import FLOAT16, FLOAT32, FLOATS, INT32, INT64, UINT8, ElementType
from graphcert.testing import Evidence, GraphCase
from graphcert_conformance.cases import op as cases
from graphcert_conformance.cases import op_options, op_pinned

SMOKE = {
    FLOAT32: {
        *("Add", "Div", "Exp", "Gelu", "Clip", "Where", "ReduceMean", "ArgMax", "MatMul", "Conv", "MaxPool"),
        *("LayerNormalization", "Softmax", "Reshape", "Slice", "Gather", "Resize"),
    },
    FLOAT16: {"Mul"},
    INT32: {"Mod"},
    INT64: {"Less"},
    UINT8: {"DequantizeLinear"},
}


def _share(operator: Operator, type_: ElementType) -> float:
    if type_ is cases.main_type(operator):
        return 1.5
    return 0.5 if type_ in FLOATS and operator.rounds else 0.2


def _needs_both(operator: Operator, can_be_exact: bool, numerics: Numerics) -> bool:
    is_transformed = numerics.transform_convolution and operator.name.startswith("Conv")
    return can_be_exact and not is_transformed


def check_operator(backend: Target, case: GraphCase) -> Evidence:
    """The operator gives the type, shape and values that ONNX defines, in each run of a compiled model."""
    return check_graph(backend, case)


def _tests(operator: Operator) -> Iterator[tuple[str, Callable[..., None]]]:
    # As few functions as the settings allow, since pytest is slow to collect each.
    groups: dict[tuple[float, bool], list[ElementType]] = {}
    for type_ in cases.types_of(operator):
        groups.setdefault((_share(operator, type_), op_pinned.can_be_exact(operator, type_)), []).append(type_)
    for number, ((share, can_be_exact), group) in enumerate(groups.items()):
        define = requirement(
            f"op.{operator.name}",
            over=group,
            cases=lambda draw, type_: cases.node(draw, operator, type_),
            pinned=lambda draw, type_: op_pinned.pinned(draw, operator, type_),
            options=lambda draw, type_: op_options.option_cases(draw, operator, type_),
            smoke={type_.name for type_ in group if operator.name in SMOKE.get(type_, ())},
            share=share,
            # No higher than it has to be, so that backends with different opsets mostly share their cases.
            newest_opset=max(*schema.versions(operator.name), DEFAULT_OPSET),
            needs_both=partial(_needs_both, operator, can_be_exact),
        )
        yield f"test_{operator.name}_{number}", define(check_operator)


# What a random operator draws is for the `rng` family. Outside training, Dropout is not random.
for _, _operator in sorted(OPERATORS.items()):
    if not _operator.random or _operator.name == "Dropout":
        globals().update(_tests(_operator))
