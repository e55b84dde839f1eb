"""The answers of a device without a link: right ones while its cases are collected, and then those that came back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn, TypeVar

from onnx import ModelProto

from graphcert.driver.source import Config, RunModel, Source
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.description import Description
from graphcert.interface.errors import NotExported, SetupError
from graphcert.interface.hooks import InputFormat
from graphcert.interface.profile import declaring
from graphcert.interface.program import Program
from graphcert.interface.publishing import PublicView
from graphcert.interface.registry import Registry
from graphcert.interface.spec import Spec, as_specified, declared_numerics, split_options
from graphcert.models.answers import answers_in
from graphcert.offline.manifest import Entry, digests_of
from graphcert.offline.returned import log_of, status_of
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.registry import is_random
from graphcert.oracle.answers import right_answer
from graphcert.oracle.case_bounds import bounds_of

T = TypeVar("T")

NEEDS_LINK = "it trains step by step, which needs a link to the device"


class Offline(Source):
    """A device that is known only by its SPEC. All runs of one model within a case make one exported case.

    A model that its input format cannot express is unsupported. One that is among the `exported` is not tried again.
    """

    is_live = False

    def __init__(self, spec: Spec, kind: str, exported: Sequence[Entry] = ()) -> None:
        super().__init__(spec, kind)
        self._format = _input_format(spec.options["input"]) if "input" in spec.options else None
        self.description = _described(spec, self._format)
        self.public = PublicView(spec, self.description.public_options)
        self.was_asked_to_train = False
        self._exported = exported
        self._translations: dict[str, str] = {}
        self._asked: list[tuple[ModelProto, list[Arrays]]] = []
        self._runs: dict[str, list[Arrays]] | None = None  # of each model in the current case

    @property
    def cases(self) -> list[GraphCase]:
        """The distinct cases that it has been asked."""
        cases = (GraphCase(model, runs[0], runs[1:]) for model, runs in self._asked)
        return list({digest(case): case for case in cases}.values())

    def translated(self, model: ModelProto, inputs: Arrays) -> dict[str, str]:
        """Return the model in the device's input format, by the file's name, or nothing if that format is ONNX."""
        if not self._format:
            return {}
        if (key := digest([model, inputs])) not in self._translations:
            self._translations[key] = self._format.translate(model, inputs)
        return {self._format.file_name: self._translations[key]}

    def answers(self, model: ModelProto, runs: Sequence[Arrays], config: Config) -> Answers:
        """Note the runs for the export, and give the answers that a right device would."""
        self._runs_after(model, runs)
        return [self._right_answer(GraphCase(model, inputs)) for inputs in runs]

    def session(self, program: Program, config: Config, run: RunModel) -> NoReturn:
        self.was_asked_to_train = True
        raise NotExported(NEEDS_LINK)

    def attempt(self, work: Callable[[], T], config: Config) -> T:
        with self.case(config) if self._runs is None else contextlib.nullcontext():
            return work()

    @contextlib.contextmanager
    def case(self, config: Config) -> Iterator[None]:
        self._runs = {}
        try:
            yield
        finally:
            self._runs = None

    def _runs_after(self, model: ModelProto, runs: Sequence[Arrays]) -> list[Arrays]:
        """Add runs to those that a model has had in this case, and return them all."""
        assert self._runs is not None
        if (key := digest(model)) not in self._runs:
            if self._format and not self._was_exported(GraphCase(model, runs[0])):
                self.translated(model, runs[0])  # which may raise `Unsupported`
            self._asked.append((model, self._runs.setdefault(key, [])))
        self._runs[key] += runs
        return self._runs[key]

    def _was_exported(self, first_run: GraphCase) -> bool:
        files = digests_of(first_run).items()
        return any(files <= entry.files.items() for entry in self._exported)

    def _right_answer(self, case: GraphCase) -> Arrays:
        graph = bounds_of(case).graph
        if any(is_random(node.op) for node in graph.all_nodes()):
            return Evaluator().outputs(graph, case.inputs)
        return right_answer(case, 0, self.description.numerics)


class Returned(Offline):
    """A device whose answers are in the folders of its cases."""

    def __init__(self, spec: Spec, kind: str, exported: Sequence[Entry], folders: Mapping[Path, GraphCase]) -> None:
        super().__init__(spec, kind, exported)
        self._folders = [
            (folder, case, list(map(digest, (case.model, *case.runs)))) for folder, case in folders.items()
        ]

    def answers(self, model: ModelProto, runs: Sequence[Arrays], config: Config) -> Answers:
        asked = list(map(digest, (model, *self._runs_after(model, runs))))
        for folder, case, given in self._folders:
            if given[: len(asked)] == asked:
                return answers_in(folder, case, status_of(folder), log_of(folder))[: len(asked) - 1][-len(runs) :]
        raise NotExported("the case was not exported")


def reject_link_options(spec: Spec) -> None:
    """Raise `SetupError` for an option that needs a link. A profile may have a `pack`, since it serves runs too."""
    asks_for_packs = "pack" in split_options(spec.text, "backend")[1] and spec.declared["pack"] > 1
    if asks_for_packs or spec.ssh or spec.python or spec.memory_limit or not spec.isolate:
        raise SetupError("pack=, ssh=, python=, memory_limit= and isolate= have no meaning for a device without a link")


@cache
def _input_format(name: str) -> InputFormat | None:
    return Registry().input_format(name)


def _described(spec: Spec, format_: InputFormat | None) -> Description:
    options = {key: value for key, value in spec.options.items() if key != "input"}
    version, device, opset = options.pop("version", "unknown"), options.pop("device", ""), options.pop("opset", "21")
    if not (opset.isdecimal() and 0 < len(opset.lstrip("0")) < 4):
        raise SetupError(f"option opset must be a whole number above 0, not {opset!r}")
    described = Description(
        version=version,
        device=f"{device} (offline)" if device else "offline",
        opset=int(opset),
        numerics=declared_numerics(options),
        public_options=list(spec.options),
        **format_.declared if format_ else {},
    )
    # A translation holds for only one set of shapes, and an export has no packs.
    return declaring(as_specified(described, spec), {"pack": 1} | ({"static_shapes": True} if format_ else {}))
