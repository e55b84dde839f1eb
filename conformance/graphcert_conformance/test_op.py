"""Each operator alone, in every type that its schema allows.

`op.<OpType>[<type>]` runs single nodes whose main operand has that type. For Cast, CastLike and QuantizeLinear, a type
of 8 bits or fewer is also that of the result. Random operators are left to the `rng` family, and float8e8m0 to
`cast.power-of-two`.

A requirement starts with a plain node. If the backend refuses that, it is `unsupported`. Integers of 32 or 64 bits
always get a plain node on large values too. The other cases vary these:

- Opset: 21 in over half of the cases, and otherwise any version of the operator from 11 to the backend's highest.
- Node: Attributes, optional inputs and outputs, negative axes, broadcasting.
- Operands: Each fed or constant, shapes and axes too.
- Shapes: Ranks 0 to 5, empty axes, and lengths next to 4, 8, ... 256, or 1,031.
- Values: Exact, ordinary, spread over 18 powers of two, large (a mean up to 8,192, or integers near overflow), or
  special (subnormals, extremes, infinities, NaN).
- Runs: The compiled model runs on up to four sets of values. Up to 2 models in 10 have symbolic dimensions, and get
  another shape and then the first again.

From `ci` on, each operator also gets pinned cases for its options. Between them they use each attribute, each value of
an attribute that is a word or a switch, and each optional input, in a way that changes the answer. They are sought anew
for each element type, but only in the main type for a layer as long as LSTM. The few that are written out, such as
Reshape's `allowzero`, come in one type only, and an attribute that names a type is pinned with one value. Further cases
have each pair of an operator's options that its generator can combine, where a whole number of 0 counts as an option;
control flow and random operators have none. A backend may refuse these cases and still support the operator.

Sums and products of floats pass only with both an exact and an inexact case. Bounds on 16-bit and integer results can
become loose, so a case in which over a third of them would be loose is drawn again, unless they are 12 or fewer: one
such case in four stays. Long sums in 16 bits are thus tried with few results, or on exact values; sums and matrix
products always get one of 4,096 positive terms.
"""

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
for _name, _operator in sorted(OPERATORS.items()):
    if not _operator.random or _name == "Dropout":
        globals().update(_tests(_operator))
