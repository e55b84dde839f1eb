"""The table of operators in docs/reference/operators.md."""

from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.families.catalog import FAMILIES
from graphcert.ops.operator import no_gradient
from graphcert.ops.registry import OPERATORS
from graphcert.ops.traits import LAYER
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ALL_TYPES, FLOAT8S, FLOAT32, FLOATS, INTEGERS, TYPES
from graphcert_conformance.cases.gradient import around_node
from graphcert_conformance.cases.op import opsets_with

GROUPS = {"the 13 ordinary": TYPES, "integers": INTEGERS, "floats": FLOATS, "float8s": FLOAT8S}


def types_of(operator):
    left, names = [type_ for type_ in ALL_TYPES if opsets_with(operator, type_)], []
    for name, group in GROUPS.items():
        if set(group) <= set(left):
            left, names = [type_ for type_ in left if type_ not in group], [*names, name]
    return ", ".join([*names, *map(str, left)])


def gradient_of(operator):
    """Tried on drawn nodes, since a formula has one only if all its parts do."""
    if operator.gradient is no_gradient:
        return "zero"
    if operator.gradient:
        return "yes"
    if not operator.expand or operator.traits & LAYER or not opsets_with(operator, FLOAT32):
        return ""
    try:
        around_node(Draw.seeded(0, max(opsets_with(operator, FLOAT32))), operator.name, FLOAT32)
    except (CannotJudge, InvalidGraph):  # the second if its result is no float
        return ""
    return "yes"


def coverage():
    yield f"{len(OPERATORS)} operators. An opset is listed if it starts a version of the operator."
    yield "The ordinary types are bool, the eight integers of 8 to 64 bits, float16, bfloat16, float32 and float64.\n"
    yield "| Operator | File | Opsets | Types | Gradient | Budget |\n|---|---|---|---|---|---|"
    homes = {operator.name: family for family in FAMILIES for operator in family.OPERATORS}
    for name, operator in sorted(OPERATORS.items()):
        budget = getattr(homes[name], "BUDGETS", {}).get(name, "of its formula" if operator.bound is None else "")
        opsets, file = (
            ", ".join(map(str, (*schema.old_versions(name), *schema.versions(name)))),
            homes[name].__name__.rpartition(".")[2],
        )
        cells = name, file, opsets, types_of(operator), gradient_of(operator), str(budget).replace("|x|", "abs(x)")
        yield f"| {' | '.join(cells)} |"
