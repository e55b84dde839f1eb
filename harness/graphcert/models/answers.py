"""What a program has made of a folder in ONNX's test-data layout: its exit status, and the outputs that it wrote."""

import signal
from pathlib import Path

from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import Nesting, nestings
from graphcert.interface.errors import SetupError, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.models.testdata import layout_files, read_container, read_tensor

UNSUPPORTED_STATUS = 77  # as in Automake
_FROM_SHELL = 128  # which a shell adds to the number of a signal
_QUOTED_LINES, _QUOTED_CHARACTERS = 3, 2000


def case_files(case: GraphCase) -> dict[str, bytes]:
    """Return the files of a case: the model, and a data set of inputs for each run."""
    files: dict[str, bytes] = {}
    for number, inputs in enumerate(case.runs):
        files |= layout_files(GraphCase(case.model, inputs), {}, number)
    return files


def write_case(folder: Path, case: GraphCase) -> None:
    for number in range(len(case.runs)):
        (folder / f"test_data_set_{number}").mkdir(parents=True)
    for path, content in case_files(case).items():
        (folder / path).write_bytes(content)


def output_paths(folder: Path, case: GraphCase, run: int) -> list[Path]:
    return [folder / f"test_data_set_{run}" / f"output_{index}.pb" for index in range(len(case.model.graph.output))]


def answers_in(folder: Path, case: GraphCase, status: int, said: str) -> list[dict[str, Array]]:
    """Read the outputs of each run. A `status` below 0 is a signal. `said` is what the program printed."""
    words = " ".join(said.replace(str(folder), ".").strip().splitlines()[-_QUOTED_LINES:])[-_QUOTED_CHARACTERS:]
    if status == UNSUPPORTED_STATUS:
        raise Unsupported(words or f"the command gave status {status}")
    if (number := -status if status < 0 else status - _FROM_SHELL) in list(signal.Signals)[:31]:
        name = signal.Signals(number).name
        raise Failure(Cause.CRASH, f"the command was killed by {name}", signal=name, output=said)
    if status:
        raise Failure(Cause.REFUSED, f"the command gave status {status}: {words}".removesuffix(": "), output=said)
    return [_outputs(folder, case, run) for run in range(len(case.runs))]


def read_value(path: Path, nesting: Nesting | None) -> Array:
    return (read_container(path, nesting) if nesting else read_tensor(path))[1]


def _outputs(folder: Path, case: GraphCase, run: int) -> dict[str, Array]:
    containers, outputs = nestings(case.model.graph.output), {}
    for value, path in zip(case.model.graph.output, output_paths(folder, case, run), strict=True):
        try:
            if not path.exists():
                raise SetupError(f"the command gave status 0, but did not write {path}")
            outputs[value.name] = read_value(path, containers.get(value.name))
        except SetupError as error:
            raise Failure(Cause.WRONG_TYPE, str(error).replace(f"{folder}/", "")) from None
    return outputs
