"""Sequences that occur more than once become calls to one function, the longest first."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from graphcert.toolkit import Node
from graphcert_backends.simulator.module import Function, Module, Op

_LENGTHS = (32, 24, 16, 12, 8, 6, 4, 3, 2)


def run(module: Module) -> None:
    for length in _LENGTHS if module.program.outlining else ():
        _outline(module, length)


def _outline(module: Module, length: int) -> None:
    ops, kinds = module.ops, dict[Hashable, int]()
    tokens = [kinds.setdefault(_kind(module, op), len(kinds)) for op in ops]
    windows = [tuple(tokens[start : start + length]) for start in range(len(ops) - length + 1)]
    repeats, alike = Counter(windows), dict[Hashable, list[int]]()
    for start, window in enumerate(windows):
        if repeats[window] > 1:
            alike.setdefault((window, _wiring(ops[start : start + length])), []).append(start)

    calls, taken = dict[int, Op](), set[int]()
    for starts in alike.values():
        chosen: list[int] = []
        for start in starts:
            if taken.isdisjoint(range(start, start + length)) and (not chosen or start >= chosen[-1] + length):
                chosen.append(start)
        # The function is stored once, and each use costs a call.
        if len(chosen) * length > len(chosen) + length:
            taken.update(index for start in chosen for index in range(start, start + length))
            calls.update(zip(chosen, _calls(module, [ops[start : start + length] for start in chosen]), strict=True))
    module.ops = [calls.get(index, op) for index, op in enumerate(ops) if index in calls or index not in taken]


def _kind(module: Module, op: Op) -> Hashable:
    if op.is_instruction:
        return object()  # like no other
    operands = tuple(name and (module[name].type.name, module[name].shape) for name in op.node.inputs)
    attributes = tuple(
        (key, value.tobytes() if hasattr(value, "tobytes") else repr(value))
        for key, value in op.node.attributes.items()
    )
    return op.stage, op.device, op.node.op, attributes, operands, tuple(map(bool, op.node.outputs))


def _names(sequence: Sequence[Op]) -> list[str]:
    """List the tensors in the order of first mention, which pairs up those of two sequences that are wired alike."""
    return list(dict.fromkeys(name for op in sequence for name in (*op.reads, *op.writes)))


def _wiring(sequence: Sequence[Op]) -> tuple[int, ...]:
    position = {name: index for index, name in enumerate(_names(sequence))}
    return tuple(position[name] for op in sequence for name in (*op.reads, *op.writes))


def _calls(module: Module, sequences: list[list[Op]]) -> list[Op]:
    """Make one function of the sequences, and return a call for each.

    Constants are passed like any other operand, so sequences that differ only in them still share code.
    """
    readers, own = Counter(name for op in module.ops for name in op.reads), _names(sequences[0])
    made, escaping = {name for op in sequences[0] for name in op.writes}, set[str]()
    for sequence in sequences:
        inside = Counter(name for op in sequence for name in op.reads)
        escaping.update(ours for ours, name in zip(own, _names(sequence), strict=True) if readers[name] > inside[name])
    parameters, results = tuple(n for n in own if n not in made), tuple(n for n in own if n in made & escaping)
    module.functions.append(Function(parameters, tuple(op.node for op in sequences[0]), results))

    call = Node("call", parameters, results, {"function": len(module.functions) - 1})
    calls = []
    for sequence in sequences:
        node = call.renamed(dict(zip(own, _names(sequence), strict=True)))
        record = module.provenance.add(
            "outlining", f"function {node.get('function')}", "call", (op.record for op in sequence)
        )
        calls.append(replace(sequence[0], node=node, record=record, keys=tuple(op.keys[0] for op in sequence)))
    return calls
