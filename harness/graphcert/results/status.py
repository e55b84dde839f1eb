"""What results add up to: whether each claim holds, and the exit status."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from graphcert.interface.description import Description, Feature
from graphcert.interface.extent import greatest, in_words
from graphcert.interface.numerics import beyond_floors, concessions
from graphcert.results.records import (
    MET,
    OUTPUTS,
    SKIPPED_RULES,
    UNTESTED,
    BackendRecord,
    Claimed,
    ExitStatus,
    Result,
    Results,
    Verdict,
    rule_id,
)
from graphcert.results.scope import Scope, scope_of
from graphcert.results.text import listed

_OPEN = ("not run", "skipped", Verdict.ERROR)


class State(StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    INCOMPLETE = "incomplete"


@dataclass(frozen=True, kw_only=True)
class ClaimStatus:
    """Whether a run bears a claim out.

    `unmet` has each requirement that stands in the way, with its verdict, `not run` or `skipped`. Only a claim that
    follows the backend's declaration has a `scope`, and only a custom one an `author` and a `summary`.
    """

    name: str
    version: int
    state: State
    routes: list[str]
    requirements: int
    waived: list[str]
    unmet: dict[str, str]
    objection: str
    cases_per_pack: int
    size_limits: dict[str, int]
    largest: dict[str, int]  # the sizes that were tried
    concessions: list[str]  # what the backend declares that it does otherwise than ONNX says
    members: list[str]
    untested: dict[str, str]  # the conditional requirements that were unsupported or undecided, and are no members
    scope: Scope | None
    author: str
    summary: str

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def wording(self) -> str:
        """The state with the terms on which it holds. It has no text of a user's, so pages need not escape it."""
        terms = [f"for {self.scope.share} of ONNX"] if self.scope else []
        terms += ["with waivers"] * bool(self.waived)
        terms += ["within size limits"] * bool(self.size_limits)
        terms += ["with declared deviations"] * bool(self.concessions)
        return f"holds {', '.join(terms)}" if self.state is State.HOLDS and terms else self.state

    @property
    def explanation(self) -> str:
        return f'as defined by "{self.author}"; {self._grounds}' if self.author else self._grounds

    @property
    def _grounds(self) -> str:
        if self.state is State.HOLDS:
            waived = f", {len(self.waived)} of them waived" if self.waived else ""
            sizes = {"declared up to": self.size_limits, "tried up to": self.largest}
            stated = [f"{words} {in_words(extent)}" for words, extent in sizes.items() if extent]
            stated += [f"declares {', '.join(self.concessions)}"] * bool(self.concessions)
            counted = [f"{self.requirements} requirements{waived}", " and ".join(self.routes)]
            counted += [f"in packs of up to {self.cases_per_pack} cases"] * (self.cases_per_pack > 1)
            left_out = sorted(Counter(self.untested.values()).items())
            counted += [f"without {' and '.join(f'{n} {verdict}' for verdict, n in left_out)}"] * bool(left_out)
            return "; ".join([*(self.scope.clauses() if self.scope else ()), *counted, *stated])
        unmet = [f"{name} ({verdict})" for name, verdict in self.unmet.items()]
        return self.objection or listed(unmet)


def claim_statuses(run: BackendRecord) -> list[ClaimStatus]:
    return [_claim_status(run, claim) for claim in run.claims]


def all_claim_statuses(results: Results) -> list[ClaimStatus]:
    return [claim_status for run in results.runs for claim_status in claim_statuses(run)]


def _claim_status(run: BackendRecord, claim: Claimed) -> ClaimStatus:
    outside = {result.id for result in run.results if result.is_undeclared and claim.follows_declaration}
    # A backend must not shed a member by refusing its cases.
    conditional = set(claim.conditional) - {result.id for result in run.results if result.unwaived_refusals}
    untested = {x.id: str(x.verdict) for x in run.results if x.id in conditional and x.verdict in UNTESTED}
    members = [name for name in claim.requirements if name not in outside and name not in untested]
    wanted, skipped = set(members), set(run.skipped)
    results = [result for result in run.results if result.id in wanted]
    verdicts = {name: "skipped" if name in skipped else "not run" for name in members}
    verdicts |= {each.id: _counted_as(each, claim) for each in results}
    unmet = {name: verdict for name, verdict in verdicts.items() if verdict not in MET}
    failed = {name: verdict for name, verdict in unmet.items() if verdict not in _OPEN}
    waived = [name for name, verdict in verdicts.items() if verdict == Verdict.WAIVED]
    relied_on = (each.all_waivers if claim.is_strict else each.waivers for each in results if each.id in waived)
    waivers = [each for used in relied_on for each in used]
    blankets, unexplained = [x.source for x in waivers if x.is_blanket], [x.source for x in waivers if x.is_unexplained]
    objection = ""
    if claim.native and Feature.SESSIONS not in run.features:
        objection = "it needs the native route, and this backend has no sessions"
    elif not run.isolated:
        objection = "isolate=false earns no certificate"
    elif not members:
        objection = "the backend declares too little for any requirement" if outside else "it has no requirements"
    elif claim.rules > 1 and blankets:
        objection = f"the signature of the waiver at {blankets[0]} names no operator or message, so it matches anything"
    elif claim.rules > 1 and 2 * len(waived) > len(wanted):
        objection = f"{len(waived)} of its {len(wanted)} requirements are waived, which is over half"
    elif claim.rules > 2 and unexplained:
        objection = f"the waiver at {unexplained[0]} still has its placeholder for a reason; say what is wrong"
    elif claim.rules > 2 and (beyond := beyond_floors(run.numerics)):
        objection = f"it declares more error than any standard allows: {listed(beyond)}"
    needs = [*["static shapes"] * run.static_shapes, *(f"constant {name}" for name in run.constant_operands)]
    needs += ["reused results"] * run.reuses_results
    old_opset = [f"opsets up to {run.opset}"] * (0 < run.opset < Description().opset)  # 0 if none was recorded
    return ClaimStatus(
        name=claim.name,
        version=claim.version,
        state=State.FAILS if objection or failed else State.INCOMPLETE if unmet else State.HOLDS,
        routes=sorted({result.route for result in results}),
        requirements=len(wanted),
        waived=waived,
        unmet=failed | unmet,
        objection=objection,
        cases_per_pack=run.pack,
        size_limits=run.size_limits,
        largest=greatest(result.largest for result in results),
        concessions=[*concessions(run.numerics), *[listed(needs, 4)] * bool(needs), *old_opset]
        if claim.rules > 2
        else [],
        members=members,
        untested=untested,
        scope=scope_of(run, claim, results) if claim.follows_declaration else None,
        author=claim.author,
        summary=claim.summary,
    )


def _counted_as(result: Result, claim: Claimed) -> str:
    """Say what a result counts as in a claim. A strict one takes a refusal for a failure, which a waiver can excuse."""
    if not (claim.is_strict and result.unsupported_cases and result.verdict in (*MET, Verdict.UNSUPPORTED)):
        return str(result.verdict)
    if result.refusal_waivers and not result.unwaived_refusals:
        return str(Verdict.WAIVED)
    return f"{result.unsupported_cases} refused" if result.verdict in MET else str(result.verdict)


def unchecked_prefixes(results: Results, run: BackendRecord) -> list[str]:
    """Find what `--only` has asked for by name, and of which nothing was supported and decided."""
    decided = [each.id for each in run.results if each.verdict not in UNTESTED]
    # What is missing is either in another shard, or makes the run incomplete.
    settled = [*decided, *run.missing()]
    asked = [prefix for prefix in results.only if any(name.startswith(prefix) for name in run.planned)]
    return [prefix for prefix in asked if not any(name.startswith(prefix) for name in settled)]


def _is_all_outside(run: BackendRecord) -> bool:
    """Tell whether a run claims what is declared and has none of that, as a small device's shard well may."""
    return any(claim.follows_declaration for claim in run.claims) and all(each.is_undeclared for each in run.results)


def exit_status(results: Results, accepts_undecided: bool = False) -> ExitStatus:
    verdicts = [{result.verdict for result in run.results} for run in results.runs]
    states = {claim_status.state for claim_status in all_claim_statuses(results)}
    if State.FAILS in states or any(Verdict.FAIL in each for each in verdicts):
        return ExitStatus.FAILED
    # One backend's passes say nothing about another. A shard's claims are settled when the shards are merged.
    has_answer = all(
        each.intersection(MET) or (results.shard and _is_all_outside(run))
        for run, each in zip(results.runs, verdicts, strict=True)
    )
    is_decided = verdicts and has_answer and not any(Verdict.ERROR in each for each in verdicts)
    gaps = {*SKIPPED_RULES, *[OUTPUTS] * (not accepts_undecided)}
    if any(rule_id(each.id) in gaps for each in results.all_results):
        return ExitStatus.INCONCLUSIVE
    if any(unchecked_prefixes(results, run) for run in results.runs):
        return ExitStatus.INCONCLUSIVE
    is_whole = results.complete and (results.shard or State.INCOMPLETE not in states)
    return ExitStatus.OK if is_decided and is_whole else ExitStatus.INCONCLUSIVE
