"""Faults made from ONNX's schemas: each attribute ignored, each optional input dropped, each value misread."""

from functools import partial

from graphcert.toolkit import OPERATORS, CannotJudge, Mutation, mutations
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.faults.planting import FAULTS, Fault, import_edited
from graphcert_backends.simulator.module import Module

# Real faults that no requirement can catch.
_OUT_OF_REACH = dict.fromkeys(
    ("Constant-ignores-value_string", "Constant-ignores-value_strings", "TfIdfVectorizer-ignores-pool_strings"),
    "strings are not covered",
)


def _import_mutated(mutation: Mutation, module: Module) -> None:
    original = module.graph.nodes
    try:
        import_edited(module, lambda node: mutation.applied_to(node) or node)
    except CannotJudge as gap:
        if not any(map(mutation.applied_to, original)):
            raise
        raise RuntimeError(f"the kernel cannot compute this node: {gap}") from gap  # it does not know of its mistake


def _planted(mutation: Mutation) -> Fault:
    # Without the pass that refuses 8-bit arithmetic, so that the quantised operators can go wrong too.
    passes = {name: run for name, run in Design().passes.items() if name != "legality"}
    design = Design(passes | {"import": partial(_import_mutated, mutation)})
    breaks = f"op.{mutation.op}["
    if OPERATORS[mutation.op].random:
        breaks = f"rng.{'node-seed' if mutation.name == 'seed' else 'random-node'}[{mutation.op}]"
    if mutation.name == "round_mode":
        breaks = f"cast.power-of-two[{mutation.op}-"
    name = str(mutation)
    why = mutation.why_harmless or _OUT_OF_REACH.get(name, "")
    return Fault(name.replace("-", " ") + ".", design, (breaks,), mutation.kind, why, bool(mutation.why_harmless))


FAULTS.update((str(mutation), _planted(mutation)) for op in OPERATORS for mutation in mutations(op))
