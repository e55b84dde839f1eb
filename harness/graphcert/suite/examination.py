"""Putting one requirement to one backend, from the first case to the verdict."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from graphcert.driver.comparison import Comparison
from graphcert.driver.counts import CaseCounts, is_tight
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.fingerprint import refusal_signature
from graphcert.findings.hints import deciding_declaration
from graphcert.findings.investigation import Inquiry
from graphcert.generate.large.recipe import sized
from graphcert.interface.cases import Case, GraphCase, TrainingCase, model_of
from graphcert.interface.codec import digest
from graphcert.interface.errors import (
    BeyondLimit,
    CannotJudge,
    LacksMeans,
    NotExported,
    SetupError,
    Undeclared,
    Unsupported,
    one_line,
)
from graphcert.interface.extent import greatest
from graphcert.interface.failure import WRONG_ANSWERS, Failure
from graphcert.interface.publishing import without_paths
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.evidence import Evidence
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.results.waivers import Waiver, used_for_refusals
from graphcert.suite.case_stream import CaseStream, QueuedCase, SharedCases
from graphcert.suite.failures import Failures
from graphcert.suite.packing import Packer, Packs
from graphcert.suite.packs import pack_kind
from graphcert.suite.requirement import Requirement
from graphcert.tensors.draw import Scope

_ATTEMPTS_PER_CASE = 4  # some cases turn out to be repeats, refused or vacuous
_CASES_FOR_EACH_SPARE = 8  # in a pack, where a spare case costs less than a later pack of its own
_PATIENCE = 16  # times as many graphs while bounds are loose, since one large case can outweigh dozens


@dataclass(frozen=True, kw_only=True)
class Terms:
    """How a requirement is put to a backend.

    It ends at the first failure that none of the `waivers` covers, unless it is to `gather` them all.
    `on_case` gets the number of each case before it is tried, and how many are expected, or 0.
    The requirements of its `bundle` have their cases in the same `packs`, which the first of them plans.
    With `keeps_bounds`, those of the outputs stay for the next backend.
    """

    effort: str
    inquiry: Inquiry
    waivers: Sequence[Waiver] = ()
    gather: bool = False
    is_replay: bool = False  # then a case is asked only whether it fails, not whether it shows much
    comparison: Comparison | None = None
    shared: SharedCases = field(default_factory=SharedCases)
    keeps_bounds: bool = False
    bundle: Sequence[Requirement] = ()
    packs: Packs = field(default_factory=Packs)
    on_case: Callable[[int, int], None] = lambda number, expected: None


class Examination:
    """One requirement, tried on one backend."""

    def __init__(self, requirement: Requirement, backend: Target, terms: Terms) -> None:
        backend = backend.for_large_cases() if requirement.is_large else backend
        self._requirement, self._backend, self._terms, self._expected = requirement, backend, terms, 0
        self._counts, self._failures = CaseCounts(), Failures(requirement, terms.inquiry, terms.waivers, terms.gather)
        self._largest: dict[str, int] = {}
        self._loosest: tuple[int, Case] | None = None  # with its number of undecided elements
        self._check = partial(requirement.check, comparison=terms.comparison)
        self._packer = Packer(backend, self._check, terms.packs)
        # The first case gets a plain compile, so that neither a pack nor a saved model can hide that path.
        self._has_plain_compile = terms.effort != "smoke" and not requirement.uses_programs
        self._tried: set[str] = set()  # digests
        self._uses_programs = bool(requirement.needs)
        self._undeclared: list[Undeclared] = []  # why cases were passed over, as if they had never been drawn

    def run(self, cases: Iterable[Case] | None = None) -> Outcome:
        """Try the requirement's own cases, or just the given ones. Raises `SetupError` if the backend is gone."""
        started = time.monotonic()
        outcome = self._or_error(lambda: Outcome(self._result(*self._verdict(cases))))
        # An error of ours takes nothing from a failure that was found before it, but a waived one cannot excuse it.
        if self._failures and not (outcome.result.verdict is Verdict.ERROR and self._failures.are_waived):
            outcome = self._failures.outcome(outcome.result)
        return replace(outcome, result=replace(outcome.result, seconds=round(time.monotonic() - started, 3)))

    def _or_error(self, work: Callable[[], Outcome]) -> Outcome:
        try:
            return work()
        except SetupError:
            raise
        except Exception as error:
            result = self._result(Verdict.ERROR, without_paths(one_line(error)))
            return Outcome(replace(result, traceback=without_paths(traceback.format_exc())))

    def _verdict(self, cases: Iterable[Case] | None) -> tuple[Verdict, str]:
        """Try the cases, and return the verdict that holds if nothing has failed, with its reason."""
        try:
            self._try_all(cases)
        except Unsupported as refusal:
            return Verdict.UNSUPPORTED, str(refusal)
        except CannotJudge as gap:
            return Verdict.UNDECIDED, str(gap)
        if self._undeclared and not (self._counts.cases or self._counts.refusals):
            return Verdict.UNSUPPORTED, str(self._undeclared[0])
        verdict, reason = self._counts.verdict()
        if verdict is Verdict.UNDECIDED and self._counts.is_loose and self._loosest and not self._failures:
            reason += deciding_declaration(self._backend, self._check, self._loosest[1])
        return verdict, reason

    def _try_all(self, cases: Iterable[Case] | None) -> None:
        requirement, description = self._requirement, self._backend.description
        self._backend.require(requirement.needs)
        if reason := requirement.unless(description.numerics):
            raise Unsupported(reason)
        if not self._terms.is_replay:
            self._counts.needs_both = requirement.needs_both(description.numerics)
            self._counts.by_cases = requirement.is_large
        if cases is None:
            self._try_own()
            for counterexample in self._packer.counterexamples():
                if not self._failures.are_final:
                    self._failures.add(counterexample)
            return
        for case in cases:
            self._try(QueuedCase.of(case))
            if self._failures.are_final:
                return

    def _try_own(self) -> None:
        requirement, terms = self._requirement, self._terms
        if requirement.is_large:
            self._try_schedule(self._scope(requirement).opset)
            return
        terms.shared.keep_only(bundle := terms.bundle or [requirement])
        if self._backend.description.pack > 1 and not (terms.packs or requirement.uses_programs):
            terms.packs.add((queued for each in bundle for queued in self._foreseen(each)), self._backend)
        stream = self._stream(requirement)
        self._try_stream(stream)
        is_supported = self._counts.verdict()[0] is not Verdict.UNSUPPORTED
        if terms.effort != "smoke" and is_supported and not self._failures.are_final:
            self._expected = len(self._tried) + len(stream.options)
            for queued in stream.options:
                self._try(queued)
                if self._failures.are_final:
                    break
        stream.store()

    def _scope(self, requirement: Requirement) -> Scope:
        backends = [self._backend, self._terms.comparison.other] if self._terms.comparison else [self._backend]
        opset = min(requirement.newest_opset, *(each.description.opset for each in backends))
        return Scope(opset, lambda type_: all(each.has_type(type_) for each in backends), backends[0].description.reuse)

    def _stream(self, requirement: Requirement) -> CaseStream:
        seed, device = self._terms.inquiry.seed, self._backend.description
        return self._terms.shared.stream(requirement, seed, self._scope(requirement), device)

    def _foreseen(self, requirement: Requirement) -> list[QueuedCase]:
        """List the cases that a requirement will have in packs, with a few to spare for vacuous ones."""
        cases: dict[str, QueuedCase] = {}
        # A generator that fails is an error of its own requirement, which draws from it again.
        try:
            if requirement.unless(self._backend.numerics):
                return []
            stream, count = self._stream(requirement), requirement.count(self._terms.effort)
            for pinned in stream.ahead(0, stream.pinned):
                with contextlib.suppress(BeyondLimit):
                    self._backend.repertoire.require(model_of(pinned.case))  # or it is unsupported, and draws no more
            wanted = stream.pinned + count + requirement.starts_simplest + count // _CASES_FOR_EACH_SPARE
            for position in range(_ATTEMPTS_PER_CASE * wanted):
                if len(cases) == wanted or not (queued := stream.at(position)):
                    break
                cases[queued.digest] = queued
            cases |= {each.digest: each for each in (stream.options if self._terms.effort != "smoke" else ())}
        except SetupError:
            raise
        except Exception:
            return []
        return list(cases.values())[self._has_plain_compile :]

    def _try_schedule(self, opset: int) -> None:
        """Try a large requirement's cases, one at a time. A refusal of the first, small one settles the matter."""
        cases = self._requirement.scheduled(
            self._terms.inquiry.seed, opset, self._terms.effort, self._backend.description
        )
        self._try(QueuedCase.of(next(cases)))
        self._require_support()
        while not self._failures.are_final and (case := next(cases, None)):
            self._try(QueuedCase.of(case))

    def _require_support(self) -> None:
        if self._counts.refusals:
            raise Unsupported(self._counts.first_refusal)
        if lacking := [each for each in self._undeclared if not isinstance(each, BeyondLimit)]:
            raise lacking[0]

    def _try_stream(self, stream: CaseStream) -> None:
        counts, count = self._counts, self._requirement.count(self._terms.effort)
        generated = count + self._requirement.starts_simplest  # which is the same under any seed
        self._expected = stream.pinned + generated
        for position in range(stream.pinned):
            self._try_from(stream, position, 1)
            if self._failures.are_final:
                return
            self._require_support()
        wanted, limit = counts.models + generated, _ATTEMPTS_PER_CASE * (count + 2)
        patience = 2 if self._backend.numerics.is_imprecise else _PATIENCE  # there, loose bounds are seldom bad luck
        for attempts in range(1, patience * limit + 1):
            if not self._try_from(stream, stream.pinned + attempts - 1, max(wanted - counts.models, 1)):
                return
            if self._undeclared and isinstance(self._undeclared[-1], NotExported | LacksMeans):
                return
            # A few cases with loose bounds are a reason to try more, not yet to give up.
            is_decided = self._failures or counts.verdict()[0] is not Verdict.UNDECIDED
            is_settled = self._failures.are_final or (counts.models >= wanted and is_decided)
            is_spent = attempts - len(self._undeclared) >= limit and (
                is_decided or self._uses_programs or not counts.is_loose
            )
            if is_settled or is_spent or counts.refusals.total() > generated:
                return

    def _try_from(self, stream: CaseStream, position: int, lacking: int) -> bool:
        """Try the stream's case at this position, and tell whether there is one.

        One that was not foreseen shares a pack with those after it, of which some more than are `lacking` get drawn.
        """
        if not (queued := stream.at(position)):
            return False
        if position == 0 and self._has_plain_compile:
            self._try(queued, self._backend.compiling())
            return True
        size, packer = self._backend.description.pack, self._packer
        if size > 1 and not (queued.digest in self._tried or packer.has(queued)) and pack_kind(queued.case):
            ahead = stream.ahead(position, min(2 * lacking + 2, size))
            packer.own.add((x for x in ahead if not (x.digest in self._tried or packer.has(x))), self._backend)
        self._try(queued)
        return True

    def _try(self, queued: QueuedCase, alone_on: Target | None = None) -> None:
        if queued.digest in self._tried:
            return
        self._tried.add(queued.digest)
        self._terms.on_case(len(self._tried), self._expected)
        self._uses_programs |= isinstance(queued.case, TrainingCase)
        try:
            evidence = self._check(alone_on, queued.case) if alone_on else self._packer.check(queued)
        except Undeclared as refusal:
            self._undeclared.append(refusal.with_traceback(None))
        except Unsupported as refusal:
            self._counts.add_refusal(refusal)
        except CannotJudge:
            if not self._backend.numerics.narrows:
                raise
            self._counts.idle_cases += 1  # such as one whose shape depends on how an operand is rounded
        except Failure as failure:
            self._counts.add_failure()
            self._note_size(queued.case)
            self._add_failure(alone_on or self._backend.afresh(), queued.case, failure)
        else:
            self._counts.add(replace(evidence, is_non_vacuous=True) if self._terms.is_replay else evidence)
            if is_tight(evidence):
                self._note_size(queued.case)
            elif (loose := evidence.elements - evidence.decided) > (self._loosest or [0])[0]:
                self._loosest = loose, queued.case
        if isinstance(queued.case, GraphCase) and not self._terms.is_replay:
            bounds_of(queued.case).shed(keeps_outputs=self._terms.keeps_bounds)

    def _add_failure(self, backend: Target, case: Case, failure: Failure) -> None:
        """Note a failure. A wrong answer is still compared, or a waiver would hide its distance from the other."""
        comparison = self._terms.comparison
        if comparison and failure.details.get("rule") == comparison.rule:
            self._add_distance(Counterexample(backend, comparison.distance, case, failure))
            return
        self._failures.add(Counterexample(backend, self._check, case, failure))
        if comparison and failure.cause in WRONG_ANSWERS:
            try:
                self._counts.evidence += Evidence(ulp=backend.attempt(partial(comparison.distance, backend, case)))
            except (Unsupported, CannotJudge) as refusal:
                self._counts.add_refusal(refusal)
            except Failure as distance:
                if distance.details.get("rule") == comparison.rule:
                    self._add_distance(Counterexample(backend, comparison.distance, case, distance))

    def _add_distance(self, found: Counterexample[Case]) -> None:
        self._counts.evidence += Evidence(ulp=found.failure.details.get("ulp"))
        if not self._failures.are_final:
            self._failures.add(found)

    def _note_size(self, case: Case) -> None:
        if origin := sized(case):
            threads = {"threads": self._backend.threads} if self._backend.threads else {}
            self._largest = greatest([self._largest, origin.extent, threads])

    def _is_undeclared(self, verdict: Verdict) -> bool:
        """Tell whether the backend's declaration alone stands in the way of a verdict, and nothing that it did."""
        if self._counts.refusals or self._failures or any(isinstance(x, NotExported) for x in self._undeclared):
            return False
        is_mostly_outside = 2 * len(self._undeclared) > len(self._tried)
        return verdict is Verdict.UNSUPPORTED or (verdict is Verdict.UNDECIDED and is_mostly_outside)

    def _result(self, verdict: Verdict, reason: str) -> Result:
        route = self._backend.program_route if self._uses_programs else "direct"
        result = self._counts.result(self._requirement.id, verdict, reason, route)
        refusals = sorted({refusal_signature(each) for each in self._counts.refusals})
        return replace(
            result,
            digest=digest(sorted(self._tried))[:32],
            largest=self._largest,
            is_undeclared=self._is_undeclared(verdict),
            refusal_signatures=refusals,
            refusal_waivers=used_for_refusals(self._terms.waivers, refusals),
        )
