"""Each tensor is freed after its last use in a stage, and a program that would not fit is refused."""

from collections import Counter
from dataclasses import replace

from graphcert import Unsupported
from graphcert_backends.simulator.module import Module


def run(module: Module) -> None:
    resident = {(device, name) for name, device in module.homes.items()}
    resident |= {(op.source, name) for op in module.ops for name in op.reads if name in module.builder.constants}
    seen, ops = set[tuple[int, int, str]](), []
    for op in reversed(module.ops):
        places = {(op.source, name) for name in op.reads} | {(op.device, name) for name in op.writes}
        last_used = sorted(place for place in places - resident if (op.stage, *place) not in seen)
        seen.update((op.stage, *place) for place in last_used)
        ops.append(replace(op, frees=tuple(last_used)))
    module.ops = ops[::-1]
    _require_room(module, resident)


def _require_room(module: Module, resident: set[tuple[int, str]]) -> None:
    used = Counter[int]()
    for (device, name), copies in (dict.fromkeys(resident, 1) | module.rings).items():
        used[device] += copies * module[name].example.nbytes
    for op in module.ops:
        used[op.device] += sum(module[name].example.nbytes for name in op.writes)
        if used[op.device] > module.hardware.memory:
            raise Unsupported(
                f"device {op.device} would need {used[op.device]} bytes, and has {module.hardware.memory}"
            )
        for device, name in op.frees:
            used[device] -= module[name].example.nbytes
