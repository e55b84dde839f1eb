"""A rough estimate of what checking a model will take, if nothing is wrong with it."""

from collections.abc import Sequence

from graphcert.interface.weights import mapped_bytes
from graphcert.modelcheck.decoding import RUNS_AFTER_STEPS
from graphcert.models.testdata import DataSet
from graphcert.models.weight_files import weight_count

# Seconds on one core, fitted to the models in docs/measurements.md.
_FOR_A_NODE, _FOR_AN_ELEMENT, _FOR_A_WEIGHT = 4e-3, 1.5e-7, 3e-8
_OWN_BYTES = 6e8
_WORTH_SAYING = 5  # seconds


def estimate(sets: Sequence[DataSet], steps: int) -> list[str]:
    """Describe the time and the memory that these data sets and further steps will take, unless that is little."""
    if not sets or (values := sets[0].values) is None:
        return []
    model = sets[0].case.model
    made = [values[name] for node in model.graph.node for name in node.output if name in values]
    seconds = _FOR_AN_ELEMENT * sum(x.size for x in made) * len(sets)
    runs = len(sets) + (steps + RUNS_AFTER_STEPS if steps else 0)
    seconds += (_FOR_A_NODE * len(model.graph.node) + _FOR_A_WEIGHT * weight_count(model)) * runs
    if seconds < _WORTH_SAYING:
        return []
    time = f"{seconds / 60:.0f} minutes" if seconds > 120 else f"{float(f'{seconds:.1g}'):.0f} s"
    held, disk = mapped_bytes(model), mapped_bytes(model) + 2 * sum(x.nbytes for x in made)
    memory = f"{_OWN_BYTES / 1e9:.1f} GB of memory, beside the backend's for {held / 1e9:.1f} GB of weights"
    return [f"if nothing is wrong, this takes about {time}, {memory}, and {disk / 1e9:.1f} GB of temporary files"]
