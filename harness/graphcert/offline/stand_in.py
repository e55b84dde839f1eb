"""What stands in for the device: it notes the cases that it is given, or answers them from returned folders."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from onnx import ModelProto

from graphcert.driver.target import Target
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.description import Description
from graphcert.interface.errors import NotExported, SetupError
from graphcert.interface.hooks import Registration
from graphcert.interface.program import Program
from graphcert.interface.spec import Spec, declared_numerics
from graphcert.isolation.connection import Link
from graphcert.models.answers import answers_in
from graphcert.offline.returned import log_of, status_of
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.registry import has_draws
from graphcert.oracle.answers import right_answer
from graphcert.oracle.bounded_case import BoundedCase
from graphcert.results.records import BackendRecord
from graphcert.tensors.types import ElementType

NEEDS_LINK = "it trains step by step, which needs a link to the device"


@dataclass
class _Compiled:
    model: ModelProto
    runs: list[Arrays] = field(default_factory=list)


class _Folders:
    """A `Link` to no worker. Until it has `returned` folders, it gives right answers."""

    def __init__(self, description: Description) -> None:
        self.description, self.capabilities, self.passes, self.generation = description, ["compile"], list[str](), 0
        self.compiled: list[_Compiled] = []
        self.returned: Mapping[bytes, Sequence[tuple[Path, GraphCase, list[str]]]] | None = None

    def call(self, stage: str, *request: Any) -> Any:
        method, subject, *rest = request
        if method == "compile_and_execute":
            self.compiled.append(_Compiled(subject))
            return self._answers(self.compiled[-1], rest[0]), len(self.compiled) - 1, []
        return self._answers(self.compiled[subject], rest[0]) if method == "execute" else None

    def _answers(self, compiled: _Compiled, runs: Sequence[Arrays]) -> Sequence[Arrays]:
        compiled.runs += runs
        if self.returned is None:
            return [self._right_answer(BoundedCase(compiled.model, inputs)) for inputs in runs]
        asked = list(map(digest, compiled.runs))
        for folder, case, given in self.returned.get(compiled.model.SerializeToString(), ()):
            if given[: len(asked)] == asked:
                return answers_in(folder, case, status_of(folder), log_of(folder))[len(asked) - len(runs) : len(asked)]
        raise NotExported("the case was not exported")

    def _right_answer(self, case: BoundedCase) -> Arrays:
        if any(has_draws(node.op) for node in case.graph.all_nodes()):
            return Evaluator().outputs(case.graph, case.inputs)
        return right_answer(case, 0, self.description.numerics)

    def traces(self) -> tuple[str, dict[str, bytes]]:
        return "", {}

    def lease(self, count: int) -> None: ...

    def tidy(self) -> None: ...

    def close(self) -> None: ...


class StandIn(Target):
    """A device that is known only by its SPEC."""

    def __init__(self, spec: Spec, registration: Registration) -> None:
        options = dict(spec.options)
        version, device, opset = (
            options.pop("version", "unknown"),
            options.pop("device", ""),
            options.pop("opset", "21"),
        )
        if not (opset.isdecimal() and 0 < len(opset.lstrip("0")) < 4):
            raise SetupError(f"option opset must be a whole number above 0, not {opset!r}")
        if spec.declared.get("pack", 1) > 1 or spec.ssh or spec.python or not spec.isolate:
            raise SetupError("pack=, ssh=, python= and isolate= have no meaning for a device without a link")
        device = f"{device} (offline)" if device else "offline"
        self._folders = _Folders(
            Description(
                version=version,
                device=device,
                opset=int(opset),
                numerics=declared_numerics(options),
                public_options=list(spec.options),
            )
        )
        self.was_asked_to_train = False
        super().__init__(spec, registration)

    def start_recording(self) -> None:
        self._folders.compiled, self._folders.returned, self.was_asked_to_train = [], None, False

    def recorded(self) -> list[GraphCase]:
        cases = (GraphCase(each.model, each.runs[0], each.runs[1:]) for each in self._folders.compiled if each.runs)
        return list({digest(case): case for case in cases}.values())

    def answer_from(self, folders: Mapping[Path, GraphCase]) -> None:
        returned = defaultdict(list)
        for folder, case in folders.items():
            returned[case.model.SerializeToString()].append((folder, case, list(map(digest, case.runs))))
        self._folders.compiled, self._folders.returned = [], returned

    def has_type(self, type_: ElementType) -> bool:
        """Tell whether the type is declared, since there is no device to ask."""
        return self.repertoire.has_type(type_)

    def open(self, program: Program) -> NoReturn:
        self.was_asked_to_train = True
        raise NotExported(NEEDS_LINK)

    def reproducer(self, model: ModelProto, inputs: Arrays) -> str:
        return ""

    def record(self) -> BackendRecord:
        return replace(super().record(), spec="")

    def _connect(self, spec: Spec) -> Link:
        return self._folders
