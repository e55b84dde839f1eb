"""Provenance: the way back from each compiled operator to the model."""

from graphcert import Feature
from graphcert.driver.target import Target
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, TrainingCase
from graphcert_conformance.cases import provenance as cases
from graphcert_conformance.lineage import Lineage, broken

# No compiler can make these vanish, so something must come of each.
_INDISPENSABLE = ("Conv", "Gemm", "MatMul")


def traced(form: str) -> set[Feature]:
    extra = {
        cases.OUTLINED: Feature.OUTLINING,
        cases.RECOMPUTED: Feature.RECOMPUTATION,
        cases.PIPELINED: Feature.PIPELINING,
    }
    return {Feature.SESSIONS, Feature.TRAINING, Feature.PROVENANCE, *([extra[form]] if form in extra else [])}


@requirement("provenance.origins", over=cases.FORMS, needs=traced, cases=cases.compiled)
def test_origins(backend: Target, case: TrainingCase) -> Evidence:
    """Every compiled operator leads back, through all passes, to nodes of the model or to the optimizer."""
    lineage, program = Lineage(backend, case.program), case.program
    origins = {("model", node.name) for node in program.model.graph.node}
    origins |= {("optimizer", program.optimizer.kind)} if program.optimizer else set()
    compiled, reached = list(lineage.having(layer="compiled")), set()
    for record in compiled:
        for root in (lineage.records[number] for number in lineage.roots[record.id]):
            if (root.layer, root.name) not in origins:
                where = f"{root.name!r} in layer {root.layer!r}"
                raise broken(f"{record.operator} {record.name!r} ends at {where}, not at a node or the optimizer")
            reached.add(root.name)
    for node in program.model.graph.node:
        if node.op_type in _INDISPENSABLE and node.name not in reached:
            raise broken(f"no compiled operator leads back to node {node.name}")
    return Evidence.checked(len(compiled))


@requirement(
    "provenance.updates", over=cases.FORMS, needs=traced, cases=cases.compiled, pinned=cases.three_mixes_of_constancy
)
def test_updates(backend: Target, case: TrainingCase) -> Evidence:
    """Each trained weight has exactly one update record, whose parent is named after the optimizer."""
    lineage, optimizer = Lineage(backend, case.program), case.program.optimizer
    assert optimizer is not None
    updates = list(lineage.having(operator="update"))
    if sorted(record.name for record in updates) != sorted(case.program.weights):
        raise broken(
            f"the weights are {list(case.program.weights)}, but the updates are of {[r.name for r in updates]}"
        )
    for record in updates:
        if (parents := [lineage.records[parent].name for parent in record.parents]) != [optimizer.kind]:
            raise broken(f"the update of {record.name} has the parents {parents}, not one named {optimizer.kind!r}")
    return Evidence.checked(len(updates))


@requirement("provenance.transfers", needs=traced(cases.PIPELINED), cases=cases.compiled)
def test_transfers(backend: Target, case: TrainingCase) -> Evidence:
    """A tensor that goes on to a later stage has a record under its name: a copy to another device, or else a stash."""
    lineage, program = Lineage(backend, case.program), case.program
    nodes, transfers = program.model.graph.node if program.stages else (), set()
    made_in = {name: program.stages[node.name] for node in nodes for name in node.output}
    for node in nodes:
        stage = program.stages[node.name]
        for name in (name for name in node.input if made_in.get(name, stage) < stage):
            transfers.add(("stash" if program.devices[made_in[name]] == program.devices[stage] else "copy", name))
    for operator, name in sorted(transfers):
        if not any(lineage.having(operator=operator, name=name)):
            raise broken(f"{name} goes on to a later stage, but no {operator} record names it")
    return Evidence.checked(len(transfers))
