"""Observed tensors go to the host from where they are made. State is read after the step instead."""

from graphcert_backends.simulator.module import Module


def run(module: Module) -> None:
    for name in module.program.observe:
        if name in module.variables:
            continue
        maker = module.producer(name)
        if maker is None and name in module.graph.inputs:  # an input that no node reads
            module.ops.append(module.beside("streams", module.ops[0], "stream-in", [], [name]))
        module.ops.append(module.beside("streams", maker or module.ops[0], "stream-out", [name], []))
    module.ops.sort(key=lambda op: op.phase)
