"""Giving quantised layers to the integer unit, on a machine that has one."""

from collections import Counter
from dataclasses import replace

from graphcert.toolkit import types
from graphcert_backends.simulator.module import Module, Op

INTEGER_UNIT = "integer_unit"  # the attribute of each node that it runs
_PRODUCTS = ("Conv", "Gemm", "MatMul")


def run(module: Module) -> None:
    if module.hardware.requantization == "float":
        return
    roles: dict[int, str] = {}
    readers = Counter(name for op in module.ops for name in set(op.reads))
    for op in module.ops:
        if op.node.op == "QuantizeLinear" and module[op.writes[0]].type in (types.INT8, types.UINT8):
            before = _float_producers(module, op)
            if any(each.node.op in ("DequantizeLinear", "Cast") for each in before):
                roles |= dict.fromkeys(map(id, before), "computes")
                roles[id(op)] = "requantizes" if _ends_product(module, op, readers) else "computes"
    module.ops = [_marked(op, roles[id(op)]) if id(op) in roles else op for op in module.ops]


def _float_producers(module: Module, last: Op) -> list[Op]:
    """List the operators that lead to this one from integers, inputs and constants."""
    found, waiting = dict[int, Op](), [last]
    while waiting:
        for name in waiting.pop().reads:
            op = module.producer(name) if module[name].type.is_float else None
            if op and not op.is_instruction and id(op) not in found:
                waiting.append(found.setdefault(id(op), op))
    return list(found.values())


def _ends_product(module: Module, op: Op, readers: Counter[str]) -> bool:
    """Tell whether one scale brings the accumulator of a product of quantised tensors back to 8 bits."""
    product = module.producer(op.reads[0])
    if not (product and product.node.op in _PRODUCTS and readers[op.reads[0]] == module[op.reads[1]].example.size == 1):
        return False
    is_whole_node = product.node.origin == op.node.origin
    return is_whole_node or all(
        (x := module.producer(name)) and x.node.op == "DequantizeLinear" for name in product.reads
    )


def _marked(op: Op, role: str) -> Op:
    return replace(op, node=replace(op.node, attributes={**op.node.attributes, INTEGER_UNIT: role}))
