"""Getting answers from a backend's worker: compiled models, sessions, leased devices, and further tries."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

from onnx import ModelProto

from graphcert.driver.redacting import RedactingLink
from graphcert.driver.saved_models import SavedModels
from graphcert.driver.sessions import RemoteSession, closed_by
from graphcert.driver.source import Config, RunModel, Source
from graphcert.interface.arrays import Arrays
from graphcert.interface.backend import Manner, Session
from graphcert.interface.cases import Answers
from graphcert.interface.errors import ConnectionLost, SessionError, SetupError, Unavailable
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.hooks import Registration
from graphcert.interface.program import Program
from graphcert.interface.publishing import PublicView
from graphcert.interface.spec import Spec, as_specified
from graphcert.interface.weights import ModelFolder, fits_one_message, is_heavy, mapped_bytes, with_weights
from graphcert.isolation.connection import Connection, Link
from graphcert.isolation.remote import RemoteConnection
from graphcert.lowering.session import LoweredSession

T = TypeVar("T")

_KEPT_MODELS = 8
_RETRIES = 3
_BATCH_RUNS, _BATCH_BYTES = 64, 2**20


class Runner(Source):
    """A backend that is running in its worker, which is brought in line with the `Config` of each call."""

    def __init__(self, spec: Spec, registration: Registration) -> None:
        super().__init__(spec, registration.kind)
        self._registration, self._running = registration, spec
        link = self._connect(spec)
        self.description = as_specified(link.description, spec)
        self.capabilities, self.passes = link.capabilities, link.passes
        self._saved = SavedModels(link.build, link.description, self.notes) if link.build else None
        self.public = PublicView(spec, self.description.public_options)
        self._connection = RedactingLink(link, self.public)
        self.notes += [link.note] if isinstance(link, RemoteConnection) and link.note else []
        self._holders = self._sessions = self._leased = 0
        self._is_in_case = False
        self._models: ModelFolder | None = None
        # What the worker of this generation has compiled, and which passes it was told to do without.
        self._generation, self._compiled, self._without = link.generation, dict[object, int](), tuple[str, ...]()

    def answers(self, model: ModelProto, runs: Sequence[Arrays], config: Config) -> Answers:
        is_apart = self._compiles_apart(model, config)
        is_off_device = is_apart and "saves anywhere" in self.capabilities
        with self._holding(0 if is_off_device else 1, config):
            self._release(keep=_KEPT_MODELS)
            number = self._compiled.get(_key(model, config)) if self._compiled else None
            archive = self._archive(model, config) if number is None and (is_apart or config.manner.saves) else None
            with self._holding(1, config):
                answers, number = (
                    self._compile_and_run(model, runs, config, archive) if number is None else ([], number)
                )
                while len(answers) < len(runs):
                    answers += self._connection.call("run", "execute", number, self._batch(runs[len(answers) :]))
            if is_off_device and not (config.keeps_models or self._sessions):
                self._give_back()
            return answers

    @contextlib.contextmanager
    def session(self, program: Program, config: Config, run: RunModel) -> Iterator[Session]:
        is_native = "open" in self.capabilities
        lowered = 0 if "saves anywhere" in self.capabilities else 1  # then its first step leases one, once compiled
        with self._holding(program.replicas * max(len(set(program.devices)), 1) if is_native else lowered, config):
            self._disable(config.without)
            session = RemoteSession(self._connection, program) if is_native else LoweredSession(program, run)
            self._sessions += 1
            with closed_by(session.close):
                try:
                    yield session
                finally:
                    self._sessions -= 1

    def attempt(self, work: Callable[[], T], config: Config) -> T:
        """Do the work as one case, unless it is part of one. Trouble that came from outside has it done again."""
        if self._is_in_case:
            return work()
        was_killed = False
        for _ in range(_RETRIES):
            try:
                with self.case(config):
                    return work()
            except ConnectionLost as loss:
                self.notes.append(f"{loss}; the case was run again")
            except Failure as failure:
                if was_killed or not (signal := failure.outside_signal):
                    raise
                was_killed = True
                self.notes.append(f"a worker of {self.spec.label} got {signal}; the case was run again")
        with self.case(config):
            return work()

    @contextlib.contextmanager
    def case(self, config: Config) -> Iterator[None]:
        """Enclose one case. A failure takes the backend's output and dumps along, and nothing is carried over."""
        self._connection.tidy()
        try:
            with self._holding(0, config):
                self._is_in_case = True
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

    def reproducer(self, model: ModelProto, inputs: Arrays, config: Config) -> str:
        with self._holding(1, config):
            self._disable(config.without)
            source: str = self._connection.call("reproducer", "reproducer", with_weights(model), inputs)
        # One that asks for its private options holds none, and their words may well occur in its code.
        return source if "private_option(" in source else self.public.redacted(source)

    def share_devices(self, other: Source) -> bool:
        """Share devices if both run on this host. Two adapters with a `use` method each expect to have one alone."""
        if not isinstance(other, Runner) or all("use" in each.capabilities for each in (self, other)):
            return False
        ours, theirs = self._connection.link, other._connection.link
        if not (isinstance(ours, Connection) and isinstance(theirs, Connection)):
            return False
        ours.share_devices(theirs)
        return True

    def close(self) -> None:
        self._connection.close()
        if self._models:
            self._models.close()

    def _handed(self, model: ModelProto) -> ModelProto | str:
        """Give a worker on this host the path of a model with mapped weights, and any other the model itself."""
        if self._running.ssh or not mapped_bytes(model):
            return with_weights(model)
        try:
            self._models = self._models or ModelFolder()
            return str(self._models.write(model))
        except OSError as error:
            raise Unavailable(f"the weights cannot be copied for it: {error.strerror}; set TMPDIR") from error

    def _connect(self, spec: Spec) -> Link:
        return RemoteConnection(spec, self._registration) if spec.ssh else Connection(spec, self._registration)

    def _switch_to(self, spec: Spec) -> None:
        """Start a new worker for other options, since some compilers read their number of threads once, at import."""
        self._connection.close()
        try:
            link = self._connect(spec)
        except SetupError as error:
            cases = "small" if spec == self.spec else "large"
            raise Unavailable(f"it did not start again for {cases} cases: {error}") from error
        self._connection, self._running = RedactingLink(link, self.public), spec
        self._generation, self._compiled, self._without = link.generation, {}, ()

    def _compiles_apart(self, model: ModelProto, config: Config) -> bool:
        """Tell whether a model is saved and then loaded, so that it can be compiled without the device, or be kept."""
        gains = self._saved or ("saves anywhere" in self.capabilities and self.description.devices)
        is_plain = config.manner is Manner.PLAIN and config.fired is None and not config.is_baseline
        return bool(gains and is_plain and config.may_load and not is_heavy(model))

    def _archive(self, model: ModelProto, config: Config) -> bytes:
        model = with_weights(model)  # the key of a mapped weight means another weight in the next process

        def save() -> bytes:
            self._disable(config.without)
            stage = "save" if config.manner.saves else "compile"
            archive: bytes = self._connection.call(stage, "save", model)
            return archive

        return self._saved.archive(model, config, save) if self._saved and not config.manner.saves else save()

    def _compile_and_run(
        self, model: ModelProto, runs: Sequence[Arrays], config: Config, archive: bytes | None
    ) -> tuple[list[Arrays], int | None]:
        """Return the answers to the first runs, and the model's number if the worker still has it."""
        self._disable(config.without)
        if config.manner is Manner.LOADED_BY_NEW_WORKER:
            self._connection.renew()
            self._disable(config.without)
        first = self._batch(runs)
        is_watched = config.fired is not None and "fired" in self.capabilities and fits_one_message(model)
        keeps = config.keeps_models or len(first) < len(runs)
        answers, number, fired = self._connection.call(
            "compile",
            "compile_and_execute",
            self._handed(model),
            first,
            is_watched,
            keeps,
            str(config.manner),
            archive,
            config.is_baseline,
        )
        if number is not None:
            self._compiled[_key(model, config)] = number
        if config.fired is not None:
            config.fired.update(fired)
        return answers, number

    @contextlib.contextmanager
    def _holding(self, devices: int, config: Config) -> Iterator[None]:
        """Lease devices when they are first needed, and give them back when the outermost of these blocks ends."""
        if not self._holders and config.spec is not self._running and config.spec != self._running:
            self._switch_to(config.spec)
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

    def _forget_ended_worker(self) -> None:
        if self._generation != self._connection.generation:
            self._generation, self._compiled, self._without = self._connection.generation, {}, ()

    def _disable(self, passes: tuple[str, ...]) -> None:
        self._forget_ended_worker()
        if passes != self._without:
            self._connection.call("disable", "disable", passes)
            self._without = passes

    def _release(self, keep: int) -> None:
        self._forget_ended_worker()
        if len(self._compiled) > keep:
            numbers, self._compiled = list(self._compiled.values()), {}
            self._connection.call("release", "release", numbers)

    def _batch(self, runs: Sequence[Arrays]) -> Sequence[Arrays]:
        """Take the first few runs, since the worker answers only as many as it has time for."""
        if "all runs" in self.capabilities:  # or each batch would get a compiled model of its own
            return runs
        sizes = accumulate(sum(array.nbytes for array in inputs.values()) for inputs in runs[:_BATCH_RUNS])
        return runs[: max(sum(size <= _BATCH_BYTES for size in sizes), 1)]


def _key(model: ModelProto, config: Config) -> object:
    """Tell apart the models that the worker keeps. One that is called in another manner is compiled anew."""
    return model.SerializeToString(), config.manner, config.is_baseline
