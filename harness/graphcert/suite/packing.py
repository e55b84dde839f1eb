"""Giving a slow backend several cases in one model, and splitting the model when that goes wrong."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from graphcert.driver.refusals import refused_together
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.interface.cases import Answers, Case, GraphCase
from graphcert.interface.errors import CannotJudge, Unsupported
from graphcert.interface.failure import WRONG_ANSWERS, Cause, Failure
from graphcert.oracle.error_size import is_far_worse
from graphcert.oracle.evidence import Evidence
from graphcert.suite.case_stream import QueuedCase
from graphcert.suite.packs import answers_to, pack_kind, packed, whole_graph_traits

_NODES_FOR_EACH_CASE, _LEAST_NODES = 12, 64  # of a pack, which so has no more than a lowered training step


@dataclass(eq=False)
class _Pack:
    """Cases that share one model, by their digests.

    Once it `has_run`, it has `answers`, or else `halves`. `trouble` is how it failed, if that says anything.
    """

    members: dict[str, GraphCase]
    has_run: bool = False
    answers: Answers = ()
    halves: list["_Pack"] = field(default_factory=list)
    trouble: Failure | None = None

    @property
    def case(self) -> GraphCase:
        return packed(list(self.members.values()))

    def answers_to(self, key: str) -> Answers:
        return answers_to(self.members[key], list(self.members).index(key), self.answers)

    def runs(self, backend: Target) -> bool:
        """Tell whether the backend answers the pack. It is asked only the first time."""
        if not self.has_run:
            self._run(backend)
            self.has_run = True
        return bool(self.answers)

    def _run(self, backend: Target, was_killed: bool = False) -> None:
        case = self.case
        try:
            self.answers = backend.attempt(lambda: backend.execute(case.model, case.runs))
            return
        except Unsupported as refusal:
            self.trouble = refused_together(refusal)
        except Failure as failure:
            # A pack runs within the case of a member, where `attempt` gives it no second try.
            if (signal := failure.outside_signal) and not was_killed:
                backend.source.notes.append(f"a worker of {backend.name} got {signal}; the pack was run again")
                self._run(backend, was_killed=True)
                return
            if _is_over_a_limit(failure):
                backend.source.notes.append(f"a pack of cases was split, since it went over a limit of {backend.name}")
            else:
                self.trouble = failure.with_traceback(None)
        members = list(self.members.items())
        if middle := len(members) // 2:
            self.halves = [_Pack(dict(members[:middle])), _Pack(dict(members[middle:]))]


class Packs(dict[str, _Pack]):
    """The pack of each case that has one, by the case's digest. A pack runs when one of its cases is first tried."""

    def add(self, cases: Iterable[QueuedCase], backend: Target) -> None:
        """Fill packs with the cases in their order. One that cannot share a model, or is undeclared, stays out.

        In the usual opset, which has most cases, only those with the same traits as a whole graph go together.
        """
        size, filling = backend.description.pack, dict[object, tuple[_Pack, int]]()
        limit = backend.description.size_limits.get("nodes", math.inf)
        most = min(max(size * _NODES_FOR_EACH_CASE, _LEAST_NODES), limit)
        for queued in cases:
            case = cast(GraphCase, queued.case)
            if queued.digest in self or not (versions := pack_kind(case)):
                continue
            kind = versions, versions[1] == backend.usual_opset and whole_graph_traits(case)
            with contextlib.suppress(Unsupported):
                backend.require_opset(case.model)
                backend.repertoire.require(case.model, case.runs)
                (pack, nodes), own = filling.get(kind, (_Pack({}), 0)), len(case.model.graph.node)
                if len(pack.members) == size or nodes + own > most:
                    pack, nodes = _Pack({}), 0
                pack.members[queued.digest], self[queued.digest] = case, pack
                filling[kind] = pack, nodes + own


class Packer:
    """One requirement's check, on cases in packs. Those that it has `shared` with others are never changed by it.

    A case fails only by itself; a pack that fails is among the `counterexamples`.
    """

    def __init__(self, backend: Target, check: Callable[[Target, Case], Evidence], shared: Packs) -> None:
        self._backend, self._check = backend, check
        self.shared, self.own = shared, Packs()
        self._wrong: dict[_Pack, list[tuple[QueuedCase, Failure]]] = {}  # the wrong answers of each pack that was used
        self._passed: set[str] = set()
        self._alone: dict[str, Failure] = {}  # the wrong answers that members got by themselves

    def has(self, queued: QueuedCase) -> bool:
        return queued.digest in self.shared or queued.digest in self.own

    def check(self, queued: QueuedCase) -> Evidence:
        if not self.has(queued):
            return self._check(self._backend, queued.case)
        try:
            evidence = self._checked(queued)
        except Failure as failure:
            if failure.cause in WRONG_ANSWERS:
                self._alone[queued.digest] = failure.behind or failure.amended().with_traceback(None)
            raise
        self._passed.add(queued.digest)
        return evidence

    def counterexamples(self) -> Iterator[Counterexample[Case]]:
        """Find the packs that failed in a way that their members do not."""
        backend, check = self._backend, self._check
        for pack, wrong in self._wrong.items():
            halves = sorted(pack.halves, key=lambda half: not half.has_run)  # to spare a compile
            is_ours = not self._passed.union(self._alone).isdisjoint(pack.members)
            if pack.trouble and is_ours and all(half.runs(backend) for half in halves):
                yield Counterexample(backend, check, pack.case, pack.trouble)
            if only_here := [(queued, failure) for queued, failure in wrong if queued.digest in self._passed]:
                yield self._wrong_pack(pack, *only_here[0])
            elif any(self._is_worse_than_alone(*each) for each in wrong):
                yield from filter(None, [Counterexample[Case].of(backend, check, pack.case)])

    def _is_worse_than_alone(self, queued: QueuedCase, failure: Failure) -> bool:
        alone, worst = self._alone.get(queued.digest), failure.behind or failure
        return alone is not None and (worst.cause is not alone.cause or is_far_worse(worst, alone))

    def _checked(self, queued: QueuedCase) -> Evidence:
        case, used = cast(GraphCase, queued.case), list[_Pack]()
        try:
            return self._check(self._backend.answering(case, partial(self._answers, queued, used)), case)
        except Failure as failure:
            if not used:
                raise
            self._wrong[used[0]].append((queued, failure))
        return self._check(self._backend, case)

    def _answers(self, queued: QueuedCase, used: list[_Pack]) -> Answers:
        """Answer a case from its largest pack that runs, which is then `used`, or else by itself."""
        pack = self.shared.get(queued.digest) or self.own[queued.digest]
        while len(pack.members) > 1:
            self._wrong.setdefault(pack, [])
            if pack.runs(self._backend):
                used.append(pack)
                return pack.answers_to(queued.digest)
            pack = next(half for half in pack.halves if queued.digest in half.members)
        return self._backend.answers(cast(GraphCase, queued.case))

    def _wrong_pack(self, pack: _Pack, queued: QueuedCase, failure: Failure) -> Counterexample[Case]:
        """Make a pack's counterexample, if possible without the members that fail alone and would hide this one."""
        innocent = [case for key, case in pack.members.items() if key in self._passed or self._is_right(pack, key)]
        everyone: Sequence[GraphCase] = list(pack.members.values())
        for members in (innocent, everyone) if len(innocent) < len(everyone) else (innocent,):
            counterexample = Counterexample[Case].of(self._backend, self._check, packed(members))
            if counterexample and not _is_over_a_limit(counterexample.failure):
                return counterexample
        return Counterexample(self._backend, self._check, queued.case, failure)  # which turns out to be unstable

    def _is_right(self, pack: _Pack, key: str) -> bool:
        case = pack.members[key]
        with contextlib.suppress(Failure, Unsupported, CannotJudge):
            self._check(self._backend.answering(case, partial(pack.answers_to, key)), case)
            return True
        return False


def _is_over_a_limit(failure: Failure) -> bool:
    """Tell whether a pack broke a limit on time or memory. Those are meant for one case, so it proves nothing."""
    return failure.cause is Cause.TIMEOUT or "memory_limit" in failure.details
