"""What a hunt is asked to do, and what an earlier one has left for it."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.arrays import to_array, to_tensor
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import CannotJudge, SetupError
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

    def joined(self, other: "HuntState") -> "HuntState":
        """Give the state from which a hunt repeats neither of the two, and knows what both have found."""
        found = merged([*self.found, *other.found]) if other.found else self.found
        signatures = sorted({*self.signatures, *other.signatures})
        return HuntState(max(self.turns, other.turns), found, signatures, self.seeds | other.seeds)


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
    seconds: float = 0
    waivers: Sequence[Waiver] = ()
    drafts: bool = False  # whether waivers are to be written for all that is found
    baseline: str | None = None  # a SPEC
    earlier: HuntState = field(default_factory=HuntState)

    @property
    def named_models(self) -> dict[str, Path]:
        """Name each model by its file, and number those whose files have one name. Results hold no paths."""
        names = [path.name for path in self.models]
        return {
            name if names.count(name) == 1 else f"{name} (model {number})": path
            for number, (name, path) in enumerate(zip(names, self.models, strict=True), 1)
        }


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


def read_progress(*paths: Path) -> dict[str, HuntState]:
    """Read the joint state of hunts by backend. Their findings are known even if they were killed."""
    backends: defaultdict[str, HuntState] = defaultdict(HuntState)
    for folder in map(folder_of, paths):
        results, file = read_results(folder), folder / HUNT_FILE
        if results.effort != "hunt":
            raise SetupError(
                f"{folder} is not from a hunt; for the failures of a run, use --write-waivers and --waivers"
            )
        for label, state in read_record(file, _Stored, FORMAT, "hunt file").backends.items() if file.exists() else ():
            backends[label] = backends[label].joined(state)
        for run in results.runs:
            failed = [each for each in run.results if each.verdict == Verdict.FAIL]
            found = [x for each in failed for x in each.occurrences if not x.is_waived]
            unmeasured = [signature for each in failed if not each.occurrences for signature in each.signatures]
            backends[run.backend] = backends[run.backend].joined(HuntState(0, found, unmeasured))
    return dict(backends)
