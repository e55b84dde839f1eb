"""The backend under test, as requirements and vendors' own tests see it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto

from graphcert.driver.redacting import RedactingLink
from graphcert.driver.refusals import Refusals
from graphcert.driver.repertoire import Repertoire
from graphcert.driver.sessions import RemoteSession, closed_by
from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.backend import Session
from graphcert.interface.codec import encode
from graphcert.interface.containers import all_from_user
from graphcert.interface.description import Description, Feature
from graphcert.interface.errors import ConnectionLost, SessionError, SetupError, Unavailable, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.hooks import Registration
from graphcert.interface.numerics import Numerics
from graphcert.interface.program import Observe, Program
from graphcert.interface.publishing import PublicView
from graphcert.interface.spec import Spec
from graphcert.isolation.connection import Connection, Link
from graphcert.isolation.remote import RemoteConnection
from graphcert.lowering import session as lowered
from graphcert.ops.builder import Builder
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.results.records import BackendRecord
from graphcert.tensors.types import FLOAT32, ElementType

T = TypeVar("T")

_KEPT_MODELS = 8
_RETRIES = 3
_LARGE_THREADS, _LARGE_TIMEOUT_FACTOR = 4, 5
_BATCH_RUNS, _BATCH_BYTES = 64, 2**20


class Target:
    """A backend that is running in its worker. Only what `graphcert.testing.Backend` lists of it is public."""

    def __init__(self, spec: Spec, registration: Registration) -> None:
        self.spec, self.name, self.kind = spec, spec.label, registration.kind
        self._registration, self._running = registration, spec
        connection = self._connect(spec)
        self.description: Description = replace(connection.description, **spec.declared)
        self.public = PublicView(spec, self.description.public_options)
        self._connection = RedactingLink(connection, self.public)
        self.notes = [connection.note] if isinstance(connection, RemoteConnection) and connection.note else []
        self._holders = self._sessions = self._leased = 0
        self._compiled: dict[bytes, int] = {}
        self._generation = self._connection.generation
        self._refusals = Refusals(lambda model, inputs: self.execute(model, [inputs]))
        self._types = {FLOAT32: True}
        self._is_in_case = self._keeps_models = False
        self._without: list[str] = []
        self._told: tuple[object, int, list[str]] | None = None  # which worker was told to do without what
        self._fired: set[str] | None = None
        self.tries_any_opset = False  # a user's model may well run beyond the highest one that is declared
        try:
            self.repertoire = Repertoire(self.description)
        except SetupError:
            self.close()
            raise
        is_native = "open" in self._connection.capabilities
        self.program_route = "native" if is_native else "lowered"
        features = self.description.features | {Feature.SESSIONS} if is_native else lowered.FEATURES
        if self.description.numerics.saturates_float16:
            features -= {Feature.BACKOFF_SCALING}  # which waits for an overflow that never comes
        self.features = frozenset(features)

    def __repr__(self) -> str:
        return f"<backend {self.name}>"

    @property
    def threads(self) -> int | None:
        """The number of threads that the adapter has been told to use, if it has been told one."""
        count = self._running.options.get("threads", "")
        return int(count) if count.isdecimal() and "threads" in self._connection.capabilities else None

    @property
    def timeout(self) -> float:
        """The limit on each call, as it is set up now."""
        return self._running.timeout

    def set_up(
        self, for_large: bool, threads: int = _LARGE_THREADS, timeout_factor: float = _LARGE_TIMEOUT_FACTOR
    ) -> None:
        """Prepare for small or large cases. The latter get more time, and threads unless the user has set those.

        That takes a new worker, since some compilers read the number once, at import.
        """
        spec = self.spec
        if for_large:
            default = {"threads": str(threads)} if "threads" in self._connection.capabilities else {}
            spec = replace(spec, timeout=timeout_factor * spec.timeout, options={**default, **spec.options})
        if spec != self._running:
            self._connection.close()
            try:
                self._connection = RedactingLink(self._connect(spec), self.public)
            except SetupError as error:
                raise Unavailable(
                    f"it did not start again for {'large' if for_large else 'small'} cases: {error}"
                ) from error
            self._running, self._compiled, self._generation = spec, {}, self._connection.generation

    @contextlib.contextmanager
    def declaring(self, numerics: Numerics) -> Iterator[None]:
        """Use these numerics within the block, to see what another declaration would change."""
        own, self.description = self.description, replace(self.description, numerics=numerics)
        try:
            yield
        finally:
            self.description = own

    @property
    def passes(self) -> list[str]:
        """The passes that can be disabled, in the order in which they run."""
        return self._connection.passes

    @property
    def reports_passes(self) -> bool:
        return "fired" in self._connection.capabilities

    @contextlib.contextmanager
    def without(self, passes: Iterable[str]) -> Iterator[None]:
        """Disable these passes too. It goes around whole cases, since no compiled model outlives its case."""
        own, self._without = self._without, list(dict.fromkeys([*self._without, *passes]))
        try:
            yield
        finally:
            self._without = own

    @contextlib.contextmanager
    def watching(self) -> Iterator[set[str]]:
        """Collect the passes that change the models which run in this block. It goes around whole cases."""
        fired: set[str] = set()
        own, self._fired = self._fired, fired if self.reports_passes else None
        try:
            yield fired
        finally:
            self._fired = own

    def reproducer(self, model: ModelProto, inputs: Arrays) -> str:
        """Python source that defines `build(model)`, for the script of a bug report."""
        with self._holding(1):
            self._tell_without()
            source: str = self._connection.call("reproducer", "reproducer", model, inputs)
        # One that asks for its private options holds none, and their words may well occur in its code.
        return source if "private_option(" in source else self.public.redacted(source)

    def run(self, model: ModelProto, inputs: Arrays) -> dict[str, Array]:
        """The outputs of a plain model, which is compiled on first use. Raises `Unsupported` or `Failure`."""
        with self.keeping_models():
            return dict(self.run_each(model, [inputs])[0])

    @contextlib.contextmanager
    def keeping_models(self) -> Iterator[None]:
        """Keep what is compiled in this block for later calls of the case, instead of freeing it after its runs."""
        own, self._keeps_models = self._keeps_models, True
        try:
            yield
        finally:
            self._keeps_models = own

    def run_each(self, model: ModelProto, runs: Sequence[Arrays]) -> Sequence[Arrays]:
        """The outputs of one compiled model for each set of inputs."""
        runs = [all_from_user(inputs, model.graph.input) for inputs in runs]
        self.repertoire.require(model, runs)
        try:
            self._require_opset(model)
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
            with self._holding(1):
                raise self._refusals.explain(model, runs[0], refusal) from None

    def execute(self, model: ModelProto, runs: Sequence[Arrays]) -> Sequence[Arrays]:
        """Run a model like `run_each`, but pass a refusal on as it is."""
        with self._holding(1):
            if "compile" not in self._connection.capabilities:
                return [self._execute_in_session(model, inputs) for inputs in runs]
            self._release(keep=_KEPT_MODELS)
            number = self._compiled.get(model.SerializeToString()) if self._compiled else None
            answers, number = self._compile_and_run(model, runs) if number is None else ([], number)
            while len(answers) < len(runs):
                answers += self._connection.call("run", "execute", number, self._batch(runs[len(answers) :]))
            return answers

    def _compile_and_run(self, model: ModelProto, runs: Sequence[Arrays]) -> tuple[list[Arrays], int | None]:
        """The answers to the first runs, and the model's number if the worker still has it."""
        self._tell_without()
        first, is_watched = self._batch(runs), self._fired is not None
        keeps = self._keeps_models or len(first) < len(runs)
        answers, number, fired = self._connection.call(
            "compile", "compile_and_execute", model, first, is_watched, keeps
        )
        if number is not None:
            self._compiled[model.SerializeToString()] = number
        if self._fired is not None:
            self._fired.update(fired)
        return answers, number

    @contextlib.contextmanager
    def open(self, program: Program) -> Iterator[Session]:
        """A session, not yet prepared: the backend's own if it has them, or else a lowered one."""
        self._require_opset(program.model)
        self.repertoire.require(program.model)
        self.require(program.features())
        native = self.program_route == "native"
        with self._holding(program.replicas * max(len(set(program.devices)), 1) if native else 1):
            self._tell_without()
            session = RemoteSession(self._connection, program) if native else lowered.LoweredSession(program, self.run)
            self._sessions += 1
            with closed_by(session.close):
                try:
                    yield session
                finally:
                    self._sessions -= 1

    def has_type(self, type_: ElementType) -> bool:
        """Tell whether the backend takes the type at all, by what it declares or else by a probe."""
        if self.description.element_types is not None:
            return self.repertoire.has_type(type_)
        if type_ not in self._types:
            builder = Builder(min(self.description.opset, DEFAULT_OPSET))
            probe = graph_case(builder.input("x", np.ones(4, type_.dtype)).cast(FLOAT32))
            self._types[type_] = True
            try:
                self.attempt(lambda: self.run(probe.model, probe.inputs))
            except Unsupported:
                self._types[type_] = False
            except (Failure, SessionError):
                pass  # anything but a refusal is for a requirement to find
        return self._types[type_]

    def require(self, features: frozenset[Feature]) -> None:
        if missing := ", ".join(sorted(features - self.features)):
            why = "the backend does not declare" if self.program_route == "native" else "the lowered route has no"
            raise Unsupported(f"{why} {missing}")

    def attempt(self, work: Callable[[], T]) -> T:
        """Do the work as one case, unless it is part of one. Trouble that came from outside has it done again."""
        if self._is_in_case:
            return work()
        was_killed = False
        for _ in range(_RETRIES):
            try:
                with self.case():
                    return work()
            except ConnectionLost as loss:
                self.notes.append(f"{loss}; the case was run again")
            except Failure as failure:
                if was_killed or failure.details.get("signal") not in ("SIGKILL", "SIGTERM"):
                    raise
                was_killed = True
                self.notes.append(f"a worker of {self.name} got {failure.details['signal']}; the case was run again")
        with self.case():
            return work()

    @contextlib.contextmanager
    def case(self) -> Iterator[None]:
        """Enclose one case. A failure takes the backend's output and dumps along, and nothing is carried over."""
        self._connection.tidy()
        self._is_in_case = True
        try:
            with self._holding(0):
                try:
                    yield
                except SessionError as error:
                    raise Failure(Cause.REFUSED, f"a legal call was refused: {error}") from error
                finally:
                    self._is_in_case = False
                    self._release(keep=0)
        except Failure as failure:
            output, dumps = self._connection.traces()
            is_news = output and "output" not in failure.details
            raise (failure.amended(output=output) if is_news else failure).amended(dumps=dumps) from None

    @contextlib.contextmanager
    def _holding(self, devices: int) -> Iterator[None]:
        """Lease devices when they are first needed, and give them back when the outermost of these blocks ends."""
        self._holders += 1
        try:
            if self.description.devices and devices > self._leased:
                if not self._sessions:  # two runs that each wait with some in hand would wait for each other
                    self._give_back()
                self._connection.lease(devices)
                self._leased = devices
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._give_back()

    def _give_back(self) -> None:
        if self._leased:
            self._leased = 0
            try:
                self._release(keep=0)
            finally:
                self._connection.lease(0)

    def share_devices(self, other: "Target") -> bool:
        """Let each of the two use a device that the other holds, and tell whether they can.

        They must run on this host. Two adapters with a `use` method would each expect to have the device alone.
        """
        ours, theirs = self._connection.link, other._connection.link
        if (
            isinstance(ours, Connection)
            and isinstance(theirs, Connection)
            and not all("use" in x.capabilities for x in (ours, theirs))
        ):
            ours.share_devices(theirs)
            return True
        return False

    def close(self) -> None:
        self._connection.close()

    def record(self) -> BackendRecord:
        described: dict[str, Any] = encode(replace(self.description, features=self.features), str)
        del described["$"], described["numerics"]["$"], described["public_options"]
        redacted = partial(self.public.redacted, but="device")
        described |= {
            "version": self.public.version(described["version"]),
            "device": redacted(described["device"]),
            "devices": list(map(redacted, described["devices"])),
            "backend": self.public.label,
            "spec": self.public.spec,
            "configuration": self.public.configuration,
        }
        return BackendRecord(kind=self.kind, isolated=self.spec.isolate, **described)

    def _connect(self, spec: Spec) -> Link:
        return RemoteConnection(spec, self._registration) if spec.ssh else Connection(spec, self._registration)

    def _tell_without(self) -> None:
        worker = self._connection, self._connection.generation
        if self._without != (self._told[2] if self._told and self._told[:2] == worker else []):
            self._connection.call("disable", "disable", self._without)
            self._told = *worker, self._without

    def _require_opset(self, model: ModelProto) -> None:
        for entry in model.opset_import:
            if entry.domain in ("", "ai.onnx") and entry.version > self.description.opset:
                raise Unsupported(
                    f"the model needs opset {entry.version}, and the backend ends at {self.description.opset}"
                )

    def _execute_in_session(self, model: ModelProto, inputs: Arrays) -> dict[str, Array]:
        program = Program(model, observe={value.name: Observe("final") for value in model.graph.output})
        with self.open(program) as session:
            session.prepare()
            outputs = session.run({name: values[None, None, None] for name, values in inputs.items()})
        return {name: values[0, ...] if values.shape[:1] == (1,) else values for name, values in outputs.items()}

    def _release(self, keep: int) -> None:
        if self._generation != self._connection.generation:
            self._compiled, self._generation = {}, self._connection.generation
        if len(self._compiled) > keep:
            numbers, self._compiled = list(self._compiled.values()), {}
            self._connection.call("release", "release", numbers)

    def _batch(self, runs: Sequence[Arrays]) -> Sequence[Arrays]:
        """Take the first few runs, since the worker answers only as many as it has time for."""
        if "all runs" in self._connection.capabilities:  # or each batch would get a compiled model of its own
            return runs
        sizes = accumulate(sum(array.nbytes for array in inputs.values()) for inputs in runs[:_BATCH_RUNS])
        return runs[: max(sum(size <= _BATCH_BYTES for size in sizes), 1)]
