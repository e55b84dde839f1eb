"""Giving a slow backend several cases in one model, and splitting the model when that goes wrong."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from graphcert.generate.packs import answers_to, pack_kind, packed
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import Cause, Failure, Unsupported
from graphcert.oracle.evidence import Evidence
from graphcert.running.refusals import refused_together
from graphcert.running.suspect import Suspect
from graphcert.running.target import Target

_MOST_NODES = 64  # far fewer than a lowered training step has, so a pack needs no longer time limit


@dataclass
class _Pack:
    """Once it has run, it has `answers`, or else `halves`. `wrong` has the members whose answers were rejected."""

    members: list[GraphCase]
    answers: Sequence[Arrays] = ()
    halves: list["_Pack"] = field(default_factory=list)
    trouble: Failure | None = None
    wrong: list[tuple[GraphCase, Failure]] = field(default_factory=list)

    def position(self, case: Case) -> int | None:
        return next((position for position, member in enumerate(self.members) if member is case), None)


class Packer:
    """Stands in for `check`. A case fails only by itself; what goes wrong only in a pack is among the `suspects`."""

    def __init__(self, backend: Target, check: Callable[[Case], Evidence]) -> None:
        self._backend, self._check = backend, check
        self._packs: list[_Pack] = []
        self._passed: set[int] = set()  # by identity, as the packs hold the cases

    def has(self, case: Case) -> bool:
        return any(pack.position(case) is not None for pack in self._packs)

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
        evidence = self._checked(case)
        self._passed.add(id(case))
        return evidence

    def suspects(self) -> Iterator[Suspect[Case]]:
        """The packs that failed, though what failed in them passes alone."""
        packs = list(self._packs)
        for pack in packs:
            packs += pack.halves
            is_clean = all(id(member) in self._passed for member in pack.members)
            if pack.trouble and is_clean and not any(half.halves for half in pack.halves):
                yield Suspect(self._backend, self._check, packed(pack.members), pack.trouble)
            if wrong := [(case, failure) for case, failure in pack.wrong if id(case) in self._passed]:
                yield self._wrong_pack(pack, *wrong[0])

    def _checked(self, case: Case) -> Evidence:
        pack = self._answered(case, self._packs)
        if pack and isinstance(case, GraphCase):
            with self._backend.answering(case, answers_to(case, pack.position(case) or 0, pack.answers)):
                try:
                    return self._check(case)
                except Failure as failure:
                    pack.wrong.append((case, failure))
        return self._check(case)

    def _answered(self, case: Case, among: Sequence[_Pack]) -> _Pack | None:
        """The largest pack with this case that runs, if any does."""
        pack = next((each for each in among if each.position(case) is not None), None)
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
            if failure.cause is Cause.TIMEOUT:  # the user chose the limit for one case, so it proves nothing here
                backend.notes.append(f"{backend.name} took too long over a pack of cases, which was split")
            else:
                pack.trouble = failure
        middle = len(pack.members) // 2
        pack.halves = [_Pack(pack.members[:middle]), _Pack(pack.members[middle:])]

    def _wrong_pack(self, pack: _Pack, case: GraphCase, failure: Failure) -> Suspect[Case]:
        """If it can, without the members that fail alone, whose failures would hide this one."""
        alone = Suspect[Case](self._backend, self._check, case, failure)
        innocent = [member for member in pack.members if id(member) in self._passed]
        for members in [innocent] + [pack.members] * (len(innocent) < len(pack.members)):
            if again := alone.failure_of(together := packed(members)):
                return Suspect(self._backend, self._check, together, again)
        return alone  # which turns out to be unstable
