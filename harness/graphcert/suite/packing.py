"""Giving a slow backend several cases in one model, and splitting the model when that goes wrong."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from graphcert.driver.refusals import refused_together
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import WRONG_ANSWERS, Cause, Failure
from graphcert.oracle.error_size import is_far_worse
from graphcert.oracle.evidence import Evidence
from graphcert.suite.packs import answers_to, pack_kind, packed

_MOST_NODES = 64  # far fewer than a lowered training step has, so a pack needs no longer time limit


@dataclass
class _Pack:
    """Cases that share one model.

    Once it has run, it has `answers`, or else `halves`. `wrong` has the members whose answers were rejected.
    """

    members: list[GraphCase]
    answers: Sequence[Arrays] = ()
    halves: list["_Pack"] = field(default_factory=list)
    trouble: Failure | None = None
    wrong: list[tuple[GraphCase, Failure]] = field(default_factory=list)


class Packer:
    """A check that runs cases in packs. A case fails only by itself; a pack that fails is among `counterexamples`."""

    def __init__(self, backend: Target, check: Callable[[Target, Case], Evidence]) -> None:
        self._backend, self._check = backend, check
        self._packs: list[_Pack] = []
        self._passed: set[Case] = set()
        self._alone: dict[Case, Failure] = {}  # the wrong answers that members got by themselves

    def has(self, case: Case) -> bool:
        return any(case in pack.members for pack in self._packs)

    def plan(self, cases: Sequence[Case]) -> None:
        """Put the first case into a pack, with those of the others that fit. Nothing runs yet."""
        kind, members, nodes = pack_kind(cases[0]), list[GraphCase](), 0
        for case in cases if kind else ():
            if pack_kind(case) == kind and not self.has(case):
                nodes += len(cast(GraphCase, case).model.graph.node)
                if members and (nodes > _MOST_NODES or len(members) == self._backend.description.pack):
                    break
                members.append(cast(GraphCase, case))
        self._packs += [_Pack(members)] if members else []

    def check(self, case: Case) -> Evidence:
        if not self.has(case):
            return self._check(self._backend, case)
        try:
            evidence = self._checked(case)
        except Failure as failure:
            if failure.cause in WRONG_ANSWERS:
                self._alone[case] = failure.behind or failure.amended().with_traceback(None)
            raise
        self._passed.add(case)
        return evidence

    def counterexamples(self) -> Iterator[Counterexample[Case]]:
        """The packs that failed in a way that their members do not."""
        packs = list(self._packs)
        for pack in packs:
            packs += pack.halves
            halves_ran = not any(half.halves for half in pack.halves)
            if pack.trouble and halves_ran and self._passed.union(self._alone).issuperset(pack.members):
                yield Counterexample(self._backend, self._check, packed(pack.members), pack.trouble)
            if wrong := [(case, failure) for case, failure in pack.wrong if case in self._passed]:
                yield self._wrong_pack(pack, *wrong[0])
            elif any(self._is_worse_than_alone(*each) for each in pack.wrong):
                yield from filter(None, [Counterexample[Case].of(self._backend, self._check, packed(pack.members))])

    def _is_worse_than_alone(self, case: Case, failure: Failure) -> bool:
        alone, worst = self._alone.get(case), failure.behind or failure
        return alone is not None and (worst.cause is not alone.cause or is_far_worse(worst, alone))

    def _checked(self, case: Case) -> Evidence:
        pack = self._answered(case, self._packs)
        if pack and isinstance(case, GraphCase):
            answers = answers_to(case, pack.members.index(case), pack.answers)
            try:
                return self._check(self._backend.answering(case, answers), case)
            except Failure as failure:
                pack.wrong.append((case, failure))
        return self._check(self._backend, case)

    def _answered(self, case: Case, among: Sequence[_Pack]) -> _Pack | None:
        """The largest pack with this case that runs, if any does."""
        pack = next((each for each in among if case in each.members), None)
        if pack is None or len(pack.members) == 1:
            return None
        if not (pack.answers or pack.halves):
            self._run(pack)
        return pack if pack.answers else self._answered(case, pack.halves)

    def _run(self, pack: _Pack) -> None:
        backend, case = self._backend, packed(pack.members)
        try:
            pack.answers = backend.attempt(lambda: backend.execute(case.model, case.runs))
            return
        except Unsupported as refusal:
            pack.trouble = refused_together(refusal)
        except Failure as failure:
            if _is_over_a_limit(failure):
                backend.source.notes.append(f"a pack of cases was split, since it went over a limit of {backend.name}")
            else:
                pack.trouble = failure
        middle = len(pack.members) // 2
        pack.halves = [_Pack(pack.members[:middle]), _Pack(pack.members[middle:])]

    def _wrong_pack(self, pack: _Pack, case: GraphCase, failure: Failure) -> Counterexample[Case]:
        """Make a pack's counterexample, if possible without the members that fail alone and would hide this one."""
        innocent = [member for member in pack.members if member in self._passed]
        for members in (innocent, pack.members) if len(innocent) < len(pack.members) else (innocent,):
            counterexample = Counterexample[Case].of(self._backend, self._check, packed(members))
            if counterexample and not _is_over_a_limit(counterexample.failure):
                return counterexample
        return Counterexample(self._backend, self._check, case, failure)  # which turns out to be unstable


def _is_over_a_limit(failure: Failure) -> bool:
    """Tell whether a pack broke a limit on time or memory. Those are meant for one case, so it proves nothing."""
    return failure.cause is Cause.TIMEOUT or "memory_limit" in failure.details
