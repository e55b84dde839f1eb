"""Faults in provenance."""

from graphcert_backends.simulator.faults.planting import fault
from graphcert_backends.simulator.module import Module


def _edit_records(module: Module, whose: dict[str, str], **changes: object) -> None:
    for record in module.provenance.records:
        if whose.items() <= record.items():
            record.update(changes)


@fault("provenance.origins[outlined", after="outlining")
def outlining_loses_provenance(module: Module) -> None:
    """A call has no parents."""
    _edit_records(module, {"layer": "outlining"}, parents=[])


@fault("provenance.origins", after="outlining")
def gradients_have_no_origin(module: Module) -> None:
    """The backward pass does not say which nodes it came from."""
    _edit_records(module, {"layer": "gradients"}, parents=[])


@fault("provenance.updates", after="optimizer")
def updates_recorded_for_each_slot(module: Module) -> None:
    """Each weight has a second update record, as if for a variable of its state."""
    for weight in module.program.weights if module.program.optimizer else ():
        module.provenance.add("optimizer", weight, "update", [module.optimizer_record])


@fault("provenance.transfers", after="outlining")
def copies_have_no_name(module: Module) -> None:
    """A copy does not say which tensor it serves."""
    _edit_records(module, {"operator": "copy"}, name="copy")
