"""Giving a case to a second backend, and measuring how far the results are apart."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, product
from typing import TypeAlias, TypeVar

import numpy as np
from onnx import ModelProto

from graphcert.driver.sessions import closed_by
from graphcert.driver.target import Target
from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, initializers
from graphcert.interface.backend import Session
from graphcert.interface.cases import Case, GraphCase, Reseed, Run, TrainingCase, Update
from graphcert.interface.description import Feature
from graphcert.interface.errors import CannotJudge, SessionError, SetupError, Unsupported
from graphcert.interface.failure import Details, Failure, FailureLog
from graphcert.interface.program import Observe, Program
from graphcert.ops.graph import Graph
from graphcert.ops.microbatch import micro_batch
from graphcert.oracle.bounds import ANY_NUMERICS, Bounder, points
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.distance import greatest_distance, random_tensors
from graphcert.oracle.semantics import (
    forbidden_change,
    moving_statistics,
    starting_state,
)
from graphcert.results.records import BackendRecord
from graphcert.tensors.form import require_form, require_names

T = TypeVar("T")
Step: TypeAlias = tuple[Arrays, ModelProto]  # what was observed, and the checkpoint after it
Guard: TypeAlias = Callable[[], contextlib.AbstractContextManager[None]]


class _NotOnBoth(Unsupported):
    """The other backend cannot take part. Whatever went wrong there, it is not the tested backend's failure."""


@dataclass(frozen=True)
class Comparison:
    """A second backend that gets every case too, and the `limit` on the distance from it, in ULP."""

    other: Target
    limit: int | None
    knows_undefined: bool = True  # in a deep model, worst-case bounds would call nearly every element undefined

    @classmethod
    def between(cls, backend: Target, other: Target, limit: int | None) -> "Comparison":
        devices = backend.description.devices
        is_one_device = (
            backend.spec.ssh == other.spec.ssh and len(devices) == 1 and other.description.devices == devices
        )
        if is_one_device and not backend.source.share_devices(other.source):
            raise SetupError(f"{backend.name} and {other.name} cannot be compared: each would wait for {devices[0]}")
        return cls(other, limit)

    def distance(self, backend: Target, case: Case) -> int | None:
        """Return the greatest distance in ULP, or None if nothing could be compared.

        Raises `Failure` beyond the limit.
        """
        backend.source.share_devices(self.other.source)  # each time, since large cases get a new link
        try:
            with _leaving_under(self._on_the_other_side, self.other.case()):
                return self._of_graph(backend, case) if isinstance(case, GraphCase) else self._of_program(backend, case)
        except _NotOnBoth:
            raise
        except Unsupported:  # by the tested backend, in a case whose very point is that refusal
            return None

    @property
    def rule(self) -> str:
        return f"within {self.limit} ULP of {self.other.public.label}"

    @contextlib.contextmanager
    def _on_the_other_side(self) -> Iterator[None]:
        try:
            yield
        except (Failure, SessionError, Unsupported) as error:
            raise _NotOnBoth(f"{self.other.public.label} cannot be compared with: {error}") from None

    def _require_comparable(self, names: Collection[str], ours: Arrays, theirs: Arrays) -> None:
        """Require the other side to have our types and shapes, which the requirement has already judged."""
        require_names(ours, names)
        with self._on_the_other_side():
            require_names(theirs, names)
            for name in names:
                require_form(name, theirs[name], ours[name].dtype, ours[name].shape)

    def _of_graph(self, backend: Target, case: GraphCase) -> int | None:
        bounded, our_answers = bounds_of(case), backend.answers(case)
        outputs, random = [value.name for value in case.model.graph.output], set[str]()
        with contextlib.suppress(CannotJudge):
            random = random_tensors(bounded.graph)
        with self._on_the_other_side():
            their_answers = self.other.answers(case)
        for ours, theirs in zip(our_answers, their_answers, strict=True):
            self._require_comparable(outputs, ours, theirs)
        compared = [name for name in outputs if self.limit == 0 or name not in random]

        def undefined(run: int, name: str) -> Array:
            if self.knows_undefined:
                with contextlib.suppress(CannotJudge):
                    mask = np.zeros(our_answers[run][name].shape, bool)
                    for index, bounds in bounded.of_output(ANY_NUMERICS, name, run):
                        if bounds.shape == mask[index].shape:
                            mask[index] = bounds.undefined
                    return mask
            return np.array(False)

        distances = []
        with FailureLog() as log:
            for run, pair in enumerate(zip(our_answers, their_answers, strict=True)):
                with log.going_on(**Details(run=run) if case.later else Details()):
                    distances.append(
                        greatest_distance(compared, *pair, partial(undefined, run), self.limit, rule=self.rule)
                    )
        return _greatest(distances)

    def _of_program(self, backend: Target, case: TrainingCase) -> int | None:
        """Compare a training case step by step, starting each step from the other backend's state."""
        program = replace(case.program, steps=1, observe=dict.fromkeys(case.program.observe, Observe()))
        batch, state = micro_batch(program), starting_state(program)
        random = random_tensors(batch, program.stochastic_rounding) if self.limit != 0 else set()
        if random or (program.stochastic_rounding and self.limit != 0):
            random |= set(state)
        seeds, numbers, distances = count(), count(), list[int | None]()
        with _Side(backend, contextlib.nullcontext) as here, _Side(self.other, self._on_the_other_side) as there:
            for event in case.history:
                if isinstance(event, Reseed):
                    seeds = count(event.seed)
                elif (
                    isinstance(event, Update)
                    and program.optimizer
                    and not forbidden_change(program.optimizer, event.optimizer)
                ):
                    program = replace(program, optimizer=event.optimizer)
                for inputs in _steps(event) if isinstance(event, Run) else ():
                    seed = next(seeds) % 2**64
                    ours, theirs = (side.step(program, inputs, seed) for side in (here, there))
                    masks = cache(partial(_undefined, program, batch, inputs))
                    distances += self._of_step(program, masks, next(numbers), random, ours, theirs)
                    program = replace(program, model=theirs[1])
                    if distances[-1] != 0:
                        here.close()
                        there.close()
        return _greatest(distances)

    def _of_step(
        self, program: Program, masks: Callable[[], Arrays], step: int, random: set[str], ours: Step, theirs: Step
    ) -> list[int | None]:
        """Measure the distance between what was observed, and between the states that follow."""

        def distance(among: Iterable[str], here: Arrays, there: Arrays) -> int | None:
            compared = [name for name in among if name not in random]
            self._require_comparable(compared, here, there)
            return greatest_distance(
                compared, here, there, lambda name: masks()[name], self.limit, step=step, rule=self.rule
            )

        return [
            distance(program.observe, ours[0], theirs[0]),
            distance(starting_state(program), initializers(ours[1]), initializers(theirs[1])),
        ]


def record_of(backend: Target, comparison: Comparison | None) -> BackendRecord:
    """Describe the backend as it appears in results and findings."""
    if comparison is None:
        return backend.record()
    other = comparison.other
    version = other.public.version(other.description.version)
    against = {"spec": other.public.spec, "version": version, "max_ulp": comparison.limit}
    against |= {"configuration": other.public.configuration} if other.public.configuration else {}
    return replace(backend.record(), against=against)


def _greatest(distances: Iterable[int | None]) -> int | None:
    return max((distance for distance in distances if distance is not None), default=None)


@contextlib.contextmanager
def _leaving_under(guard: Guard, context: contextlib.AbstractContextManager[T]) -> Iterator[T]:
    """Enter a context, and pass errors in closing it, but not those inside it, through the guard."""
    stack = contextlib.ExitStack()
    value = stack.enter_context(context)

    def close() -> None:
        with guard():
            stack.close()

    with closed_by(close):
        yield value


class _Side(contextlib.ExitStack):
    """One backend's session. It is kept open for as long as both sides hold the same state."""

    def __init__(self, backend: Target, guard: Guard) -> None:
        super().__init__()
        self._backend, self._guard = backend, guard
        self._session: Session | None = None

    def step(self, program: Program, inputs: Arrays, seed: int) -> Step:
        with self._guard():
            if self._session is None:
                self._session = self.enter_context(_leaving_under(self._guard, self._backend.open(program)))
                self._session.prepare()
                self.callback(setattr, self, "_session", None)
            elif program.optimizer:
                self._session.update_optimizer(program.optimizer)
            if Feature.SEED in program.features():
                self._session.set_seed(seed)
            outputs, checkpoint = self._session.run(inputs), self._session.checkpoint()
            require_names(outputs, program.observe)
            return outputs, checkpoint


def _steps(run: Run) -> Iterator[dict[str, Array]]:
    for index in range(len(next(iter(run.inputs.values()), [None]))):
        yield {name: values[index : index + 1] for name, values in run.inputs.items()}


def _undefined(program: Program, batch: Graph, inputs: Arrays) -> dict[str, Array]:
    """Mask the undefined elements of one step, in shapes that broadcast against what it returns.

    One undefined gradient corrupts all the state.
    """
    state, grid = starting_state(program), (1, program.accumulation, program.replicas)
    scale = (program.optimizer.loss_scale.value if program.optimizer else 1) * state.get(names.FACTOR, np.ones(()))
    given = state | {names.SCALE_IN_USE: np.array(scale, np.float32)}
    bounds = [
        Bounder(ANY_NUMERICS).graph(batch, points(given | {name: values[at] for name, values in inputs.items()}))
        for at in product(*map(range, grid))
    ]
    masks = {name: np.array([each[name].undefined for each in bounds]) for name in batch.outputs}
    sources = (*map(names.gradient, program.weights), *moving_statistics(program).values())
    corrupted = np.array(any(masks[name].any() for name in sources))
    return {name: mask.reshape(*grid, *mask.shape[1:]) for name, mask in masks.items()} | dict.fromkeys(
        state, corrupted
    )
