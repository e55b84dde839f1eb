"""The backend under test, as requirements and vendors' own tests see it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self, TypeVar

import numpy as np
from onnx import ModelProto

from graphcert.driver.refusals import Refusals
from graphcert.driver.repertoire import Repertoire
from graphcert.driver.runner import Runner
from graphcert.driver.source import Config, Source
from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.backend import Manner, Session
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.codec import encode
from graphcert.interface.containers import all_from_user
from graphcert.interface.description import Description, Feature
from graphcert.interface.errors import LacksMeans, SessionError, SetupError, Undeclared, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.hooks import Registration
from graphcert.interface.numerics import Numerics
from graphcert.interface.program import Observe, Program
from graphcert.interface.publishing import PublicView
from graphcert.interface.spec import Spec
from graphcert.interface.weights import fits_one_message, is_heavy, with_weights
from graphcert.lowering import session as lowered
from graphcert.ops.builder import Builder
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.results.records import BackendRecord
from graphcert.tensors.types import FLOAT32, ElementType

T = TypeVar("T")

_LARGE_THREADS, _LARGE_TIMEOUT_FACTOR = 4, 5


@dataclass(frozen=True, eq=False)
class Target:
    """A source of answers, with the terms on which it is asked. Only what `testing.Backend` lists of it is public.

    It never changes. Other terms make another target on the same source. One that `tries_any_opset` runs a model
    beyond the declared opset too, as a user's model may well be.
    """

    source: Source
    spec: Spec
    name: str
    kind: str
    public: PublicView
    description: Description
    repertoire: Repertoire
    config: Config
    tries_any_opset: bool = False
    _answered: tuple[GraphCase, Callable[[], Answers]] | None = None
    # All targets of one source share what has been found out about it.
    _types: dict[ElementType, bool] = field(default_factory=lambda: {FLOAT32: True})
    _refusals: Refusals = field(default_factory=Refusals)

    @classmethod
    def start(cls, spec: Spec, registration: Registration) -> Self:
        """Start a backend in its worker. Raises `SetupError` if that fails."""
        return cls.on(Runner(spec, registration))

    @classmethod
    def on(cls, source: Source) -> Self:
        try:
            repertoire = Repertoire(source.description, source.spec.profile)
        except SetupError:
            source.close()
            raise
        spec = source.spec
        return cls(source, spec, spec.label, source.kind, source.public, source.description, repertoire, Config(spec))

    def __repr__(self) -> str:
        return f"<backend {self.name}>"

    @property
    def numerics(self) -> Numerics:
        return self.description.numerics

    @property
    def usual_opset(self) -> int:
        """The opset of the models that need no particular one."""
        return min(self.description.opset, DEFAULT_OPSET)

    @property
    def program_route(self) -> str:
        return "native" if "open" in self.source.capabilities else "lowered"

    @property
    def features(self) -> frozenset[Feature]:
        is_native = self.program_route == "native"
        features = frozenset(self.description.features | {Feature.SESSIONS} if is_native else lowered.FEATURES)
        if not is_native and self.numerics.float32_in != "float32":
            features -= {Feature.STOCHASTIC_ROUNDING}  # which a lowered step works out in float32
        # Backing off waits for an overflow, which never comes where float16 saturates.
        return features - {Feature.BACKOFF_SCALING} if self.numerics.saturates_float16 else features

    @property
    def threads(self) -> int | None:
        """The number of threads that the adapter is told to use, if it is told one."""
        count = self.config.spec.options.get("threads", "")
        return int(count) if count.isdecimal() and "threads" in self.source.capabilities else None

    @property
    def passes(self) -> list[str]:
        """The passes that can be disabled, in the order in which they run."""
        return list(self.source.passes)

    @property
    def reports_passes(self) -> bool:
        return "fired" in self.source.capabilities

    def for_large_cases(self, threads: int = _LARGE_THREADS, timeout_factor: float = _LARGE_TIMEOUT_FACTOR) -> Self:
        """Give the backend more time, and this many threads unless the user has set their number."""
        spec, default = self.spec, {"threads": str(threads)} if "threads" in self.source.capabilities else {}
        spec = replace(spec, timeout=timeout_factor * spec.timeout, options={**default, **spec.options})
        return replace(self, config=replace(self.config, spec=spec))

    def declaring(self, **changes: Any) -> Self:
        """Hold the backend to other numerics, to see what another declaration would change."""
        return replace(self, description=replace(self.description, numerics=replace(self.numerics, **changes)))

    def without(self, passes: Iterable[str]) -> Self:
        """Disable these passes too, for whole cases."""
        disabled = tuple(dict.fromkeys([*self.config.without, *passes]))
        return replace(self.afresh(), config=replace(self.config, without=disabled))

    def watching(self, fired: set[str]) -> Self:
        """Add to `fired` the passes that change the models which are compiled."""
        return replace(self.afresh(), config=replace(self.config, fired=fired))

    def calling(self, manner: Manner) -> Self:
        """Have the worker call compiled models in this manner. Raises `Undeclared` if the adapter lacks the means."""
        capabilities = self.source.capabilities
        if not self.source.is_live or "compile" not in capabilities or "all runs" in capabilities:
            raise LacksMeans("it needs compiled models that stay alive in the backend's own process")
        if manner.saves and "save" not in capabilities:
            raise LacksMeans("the adapter has no `save` and `load` methods")
        # What it refuses to save says nothing about what it compiles.
        compiling = self.compiling()
        return replace(compiling, config=replace(compiling.config, manner=manner), _refusals=Refusals())

    def compiling(self) -> Self:
        """Have each model compiled anew, and never loaded from what was saved."""
        return replace(self.afresh(), config=replace(self.config, may_load=False))

    def baseline(self) -> Self | None:
        """Give the plain framework behind an adapter that translates models, held only to what every CPU does."""
        if "compile_baseline" not in self.source.capabilities:
            return None
        loose = Numerics(cast_rounding="either", casts_via_float32=True, flushes_subnormals=True)
        config, description = replace(self.config, is_baseline=True), replace(self.description, numerics=loose)
        return replace(self.afresh(), config=config, description=description, _refusals=Refusals())

    def answering(self, case: GraphCase, answer: Callable[[], Answers] | None = None) -> Self:
        """Answer the case only once, however often it is asked: by this function, or else by running it."""
        return replace(self, _answered=(case, cache(answer or partial(self.answers, case))))

    def afresh(self) -> Self:
        """Ask the source every time, whatever answers are known."""
        return replace(self, _answered=None)

    def answers(self, case: GraphCase) -> Answers:
        """Compile a case's model once, and return the outputs of each run. Raises `Unsupported` or `Failure`."""
        if self._answered and self._answered[0] is case:
            return self._answered[1]()
        model, runs = case.model, [all_from_user(inputs, case.model.graph.input) for inputs in case.runs]
        self.repertoire.require(model, runs)
        if not fits_one_message(model) and (self.spec.ssh or "compile_file" not in self.source.capabilities):
            raise Undeclared("weights of over 2 GB need an adapter with a `compile_file` method, on this host")
        try:
            self.require_opset(model)
        except Unsupported as refusal:
            if not self.tries_any_opset:
                raise
            try:
                return self.execute(model, runs)
            except (Unsupported, Failure) as trouble:
                raise Unsupported(f"{refusal}: {trouble}") from None
        try:
            return self.execute(model, runs)
        except Unsupported as refusal:
            if is_heavy(model):  # whose tensors would all be held at once
                raise
            raise self._refusals.explain(self.execute, model, runs[0], refusal) from None

    def execute(self, model: ModelProto, runs: Sequence[Arrays]) -> Answers:
        """Run a model whatever the backend declares, and pass a refusal on as it is."""
        if "compile" in self.source.capabilities:
            return self.source.answers(model, runs, self.config)
        return [self._execute_in_session(model, inputs) for inputs in runs]

    def run(self, model: ModelProto, inputs: Arrays) -> dict[str, Array]:
        """Return the outputs of a plain model, which is compiled on its first use in a case."""
        keeping = self if self.config.keeps_models else replace(self, config=replace(self.config, keeps_models=True))
        return dict(keeping.answers(GraphCase(model, inputs))[0])

    def open(self, program: Program) -> AbstractContextManager[Session]:
        """Open a session that is not yet prepared: the backend's own if it has them, or else a lowered one."""
        self.require_opset(program.model)
        self.repertoire.require(program.model)
        self.require(program.features())
        return self.source.session(program, self.config, self.run)

    def attempt(self, work: Callable[[], T]) -> T:
        """Do the work as one case, unless it is part of one."""
        return self.source.attempt(work, self.config)

    def case(self) -> AbstractContextManager[None]:
        return self.source.case(self.config)

    def has_type(self, type_: ElementType) -> bool:
        """Tell whether the backend takes the type at all, by what it declares or else by a probe."""
        if self.description.element_types is not None or not self.source.is_live:
            return self.repertoire.has_type(type_)
        if type_ not in self._types:
            builder = Builder(self.usual_opset)
            probe = graph_case(builder.input("x", np.ones(4, type_.dtype)).cast(FLOAT32))
            self._types[type_] = True
            try:
                self.attempt(partial(self.answers, probe))
            except Unsupported:
                self._types[type_] = False
            except Failure as failure:
                self.note_crash(failure, f"a Cast from {type_}")
            except SessionError:
                pass  # anything but a refusal is for a requirement to find
        return self._types[type_]

    def note_crash(self, failure: Failure, model: str) -> None:
        """Tell the user of a crash on a model that belongs to no requirement, since none may meet it again."""
        if failure.cause is Cause.CRASH:
            self.source.notes.append(f"{self.name} crashed outside any requirement, on {model}: {failure.summary}")

    def require(self, features: frozenset[Feature]) -> None:
        if missing := ", ".join(sorted(features - self.features)):
            why = "the backend does not declare" if self.program_route == "native" else "the lowered route has no"
            raise Undeclared(f"{why} {missing}")

    def close(self) -> None:
        self.source.close()

    def record(self) -> BackendRecord:
        public = self.public
        own = self.features if self.program_route == "native" else frozenset()
        described: dict[str, Any] = encode(replace(self.description, features=own), str)
        del described["$"], described["numerics"]["$"], described["public_options"], described["profile"]
        redacted = partial(public.redacted, but="device")
        described |= {
            "version": public.version(described["version"]),
            "device": redacted(described["device"]),
            "devices": list(map(redacted, described["devices"])),
            "backend": public.label,
            "spec": public.spec if self.source.is_live else "",
            "configuration": public.configuration,
            "lowered_features": sorted(map(str, self.features - own)) if self.source.is_live else [],
        }
        return BackendRecord(kind=self.kind, isolated=self.spec.isolate, **described)

    def require_opset(self, model: ModelProto) -> None:
        for entry in model.opset_import:
            if entry.domain in ("", "ai.onnx") and entry.version > self.description.opset:
                raise Unsupported(
                    f"the model needs opset {entry.version}, and the backend ends at {self.description.opset}"
                )

    def _execute_in_session(self, model: ModelProto, inputs: Arrays) -> dict[str, Array]:
        program = Program(with_weights(model), observe={value.name: Observe("final") for value in model.graph.output})
        with self.open(program) as session:
            session.prepare()
            outputs = session.run({name: values[None, None, None] for name, values in inputs.items()})
        return {name: values[0, ...] if values.shape[:1] == (1,) else values for name, values in outputs.items()}
