"""What a hunt is asked to do, and what an earlier one has left for it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.arrays import to_array, to_tensor
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import CannotJudge, SetupError
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.ops.custom import read_model
from graphcert.results.files import HUNT_FILE, as_json, folder_of, read_record, read_results, write_whole
from graphcert.results.records import Occurrence, Verdict
from graphcert.results.waiver_drafts import merged
from graphcert.results.waivers import Waiver

FORMAT = 2


@dataclass
class HuntState:
    """How far the hunts on one backend have come, and what they `found`.

    `seeds` has, for each pass, cases that reach it. `signatures` are from formats that did not store how large an
    error was.
    """

    turns: int = 0
    found: list[Occurrence] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    seeds: dict[str, list["CorpusEntry"]] = field(default_factory=dict)


@dataclass(frozen=True)
class CorpusEntry:
    """A serialised model, with its inputs as serialised tensors."""

    model: bytes
    inputs: list[bytes]
    is_generated: bool = False  # format 1 also stored pieces of users' models, and did not say which

    @classmethod
    def of(cls, graph: ValidGraph) -> "CorpusEntry":
        tensors = [to_tensor(array, name) for name, array in graph.case.inputs.items() if not nesting_of(array)]
        return cls(graph.case.model.SerializeToString(), [each.SerializeToString() for each in tensors], True)

    def graph(self) -> ValidGraph | None:
        """Return the stored graph, or None if this version cannot use it."""
        with contextlib.suppress(CannotJudge, DecodeError, KeyError, ValueError):
            inputs = {tensor.name: to_array(tensor) for tensor in map(TensorProto.FromString, self.inputs)}
            return validated(read_model(ModelProto.FromString(self.model)), inputs)
        return None


@dataclass(frozen=True)
class Options:
    """All that the jobs of a hunt share."""

    only: Sequence[str] = ()
    models: Sequence[Path] = ()
    steers: bool = True
    waivers: Sequence[Waiver] = ()
    drafts: bool = False  # whether waivers are to be written for all that is found
    baseline: tuple[Spec, Registration] | None = None
    earlier: HuntState = field(default_factory=HuntState)


@dataclass
class _Stored:
    format: int
    backends: dict[str, HuntState]


def write_progress(folder: Path, backends: dict[str, HuntState]) -> None:
    """Write the state of the hunts to the folder, without anything that may be a piece of a user's model."""
    stored = {
        label: replace(state, seeds={key: [x for x in seeds if x.is_generated] for key, seeds in state.seeds.items()})
        for label, state in backends.items()
    }
    write_whole(folder / HUNT_FILE, as_json(_Stored(FORMAT, stored)))


def read_progress(path: Path) -> dict[str, HuntState]:
    """Read a hunt's state by backend. Its findings are known even if it was killed or wrote no hunt file."""
    folder = folder_of(path)
    results, backends = read_results(folder), dict[str, HuntState]()
    if results.effort != "hunt":
        raise SetupError(f"{folder} is not from a hunt; for the failures of a run, use --write-waivers and --waivers")
    if (folder / HUNT_FILE).exists():
        backends = read_record(folder / HUNT_FILE, _Stored, FORMAT, "hunt file").backends
    for run in results.runs:
        progress = backends.setdefault(run.backend, HuntState())
        failed = [each for each in run.results if each.verdict == Verdict.FAIL]
        progress.found = merged([*progress.found, *(x for each in failed for x in each.occurrences if not x.is_waived)])
        unmeasured = (signature for each in failed if not each.occurrences for signature in each.signatures)
        progress.signatures = sorted({*progress.signatures, *unmeasured})
    return backends
