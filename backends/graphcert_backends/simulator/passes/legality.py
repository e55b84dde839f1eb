"""Refusing what the machine cannot do."""

from graphcert import Unsupported
from graphcert.toolkit import types
from graphcert_backends.simulator.module import Module

# The machine can move and convert 8-bit integers, and its matrix unit multiplies them. No other unit takes them.
ON_BYTES = {
    *("Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "Identity", "Shape", "Size"),
    *("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"),
    *(f"com.microsoft.{name}" for name in ("GatherBlockQuantized", "MatMulNBits", "QMoE")),
    *("Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


def run(module: Module) -> None:
    program, available = module.program, module.hardware.devices
    is_fused = module.is_plain and len(module.graph.nodes) > 1  # into one kernel, which widens bytes as it loads them
    for node in () if is_fused else module.graph.nodes:
        on_bytes = [name for name in node.inputs if name and module[name].type in (types.INT8, types.UINT8)]
        if on_bytes and node.op not in ON_BYTES:
            raise Unsupported(
                f"there is no arithmetic on 8-bit integers, and {node.op} takes {module[on_bytes[0]].type}"
            )
    needed = program.replicas * (max(program.devices, default=0) + 1)
    if needed > available:
        raise Unsupported(f"the program needs {needed} devices, and the machine has {available}")
    if program.optimizer and program.accumulation < 2 * len(program.devices) - 1:
        raise Unsupported(f"{len(program.devices)} stages take {2 * len(program.devices) - 1} micro-batches to fill")
