"""The outputs of one run, as values of single micro-batches."""

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.program import Program
from graphcert.ops.graph import Graph
from graphcert.oracle.semantics import starting_state
from graphcert.tensors.form import require_form, require_names


class Observations:
    """The tensors that one run returned."""

    def __init__(self, program: Program, batch: Graph, outputs: Arrays, first_step: int) -> None:
        """Raise `Failure` unless everything that is observed came back in the right type and shape."""
        self._program, self._outputs = program, outputs
        require_names(outputs, program.observe, step=first_step)
        state = starting_state(program)
        for name, how in program.observe.items():
            example = state[name] if name in state else batch.outputs[name].zeros()
            outer = () if how.kind in ("final", "sum") else (program.steps // how.period, program.accumulation)
            require_form(
                name, outputs[name], example.dtype, (*outer, program.replicas, *example.shape), step=first_step
            )

    def at(self, name: str, step: int, micro_batch: int, replica: int) -> Array | None:
        """Return a tensor's value in one micro-batch, if the run returned it. `step` counts within the run."""
        how = self._program.observe.get(name)
        if how is None or how.kind == "sum":
            return None
        if how.kind == "final":
            is_last = (step + 1, micro_batch + 1) == (self._program.steps, self._program.accumulation)
            return np.asarray(self._outputs[name][replica]) if is_last else None
        row, remainder = divmod(step + 1, how.period)
        return None if remainder else np.asarray(self._outputs[name][row - 1, micro_batch, replica])

    def draws(self, step: int, micro_batch: int, replica: int) -> dict[str, Array]:
        """Return the random numbers that the lowered route fed, by the tensor that they decide."""
        return {
            name.removeprefix(names.UNIFORM): np.asarray(values[step, micro_batch, replica])
            for name, values in self._outputs.items()
            if name.startswith(names.UNIFORM)
        }
