"""Each operator gets a stage and a device, and each tensor that is needed on another device a copy."""

from dataclasses import replace

from graphcert_backends.simulator.module import Module, Op, Phase


def run(module: Module) -> None:
    program = module.program
    devices = program.devices or [0]
    module.stages = 2 * len(devices) - 1 if program.optimizer else len(devices)

    def stage_of(op: Op) -> int:
        forward = program.stages.get(op.anchor, 0)
        return (forward, 2 * (len(devices) - 1) - forward, module.stages)[op.phase]

    placed = []
    for op in sorted(module.ops, key=stage_of):
        is_update = op.phase is Phase.UPDATE
        device = module.homes.get(op.anchor, devices[0]) if is_update else devices[program.stages.get(op.anchor, 0)]
        placed.append(replace(op, stage=stage_of(op), device=device))
        for name in op.reads:
            if name in module.variables:
                module.homes.setdefault(name, device)
    for name in program.state():
        module.homes.setdefault(name, devices[0])
    module.ops = sorted(_with_copies(module, placed), key=lambda op: op.stage)


def _with_copies(module: Module, placed: list[Op]) -> list[Op]:
    makers: dict[str, Op] = {}
    copied: set[tuple[str, int, int]] = set()
    ops = []
    for op in placed:
        for name in op.reads:
            if name in module.builder.constants:  # these are loaded wherever they are read
                continue
            # A variable does not change while it is being read, so it is fetched by the stage that needs it.
            source, stage = (
                (makers[name].device, makers[name].stage) if name in makers else (module.homes[name], op.stage)
            )
            if source != op.device and (name, op.device, stage) not in copied:
                copied.add((name, op.device, stage))
                ops.append(replace(module.beside("placement", op, "copy", [name], [name], source=source), stage=stage))
        ops.append(op)
        makers.update(dict.fromkeys(op.writes, op))
    return ops
