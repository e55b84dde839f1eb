"""The contents of `results.json`."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

FORMAT = 3


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    UNDECIDED = "undecided"
    WAIVED = "waived"
    ERROR = "error"  # a fault of ours


MET = (Verdict.PASS, Verdict.WAIVED)
FAILED = (Verdict.FAIL, Verdict.WAIVED)  # whether or not the failure is known
UNTESTED = (Verdict.UNSUPPORTED, Verdict.UNDECIDED)
OTHER_REASONS = "other reasons"  # for refusals
OUTPUTS = "check.outputs"  # the result that says that a model's outputs were not decided
SKIPPED = "check.skipped"  # the result that says that a model, or a check that was asked for, did not run
SKIPPED_RULES = (SKIPPED, "hunt.skipped")
PLACEHOLDER = "Not yet explained"  # with which a drafted waiver's reason starts
USERS_MODEL = "This holds pieces of a user's model: its names, weights and inputs."
CUSTOM = "custom:"  # with which the name of every claim from a user's file starts
LEAST_DECIDED = 0.5  # the share of tight bounds that a pass needs


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3


@dataclass(frozen=True, kw_only=True)
class Occurrence:
    """One signature of a failure, with all that a waiver can set a limit on.

    Only a wrong or unstable value, or a wrong shape, has an `error`. One that `varies` differs between runs.

    A signature has these parts:

    - The cause, such as `wrong-value`.
    - For a wrong value, its severity: `slight` (within 1/64, or an integer off by one), `gross` or `not finite`.
    - For a graph, the operators that the reduced case needs. Then, in brackets, their kinds of element, their switches
      and whether a tensor is empty or not finite, as in `[float, keepdims=0]`.
    - Also in brackets, what else it needs: operators in subgraphs (`with Add`), an opset before 11 (`old opset`), an
      earlier run (`later run`), or large tensors or many runs (`large`).
    - For a program, the rule that was broken, as in `session: the optimizer's update`.
    - For a refusal or a crash, the end of the message, without names and numbers.

    The `error` is that of the worst element, in the case as it was found. An element's error is:

    - Booleans, and integers of up to 8 bits: Its distance from the nearest right value, in steps.
    - Other numbers: That distance over the right value, or over 1 if the value is smaller.
    - An infinity in place of a number of the same sign, or the reverse: 1 over that number, so that an early overflow
      is a small error.
    - Any other wrong infinity or NaN: 1.
    - Random draws: How far their rate, distribution or correlation is off.
    - A wrong shape: 1 if elements are missing or extra, and 0 if only the axes differ.
    """

    signature: str
    severity: str = ""
    error: float | None = None
    varies: bool = False
    types: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)  # that the signature does not name
    passes: list[str] | None = None
    group: str = ""
    is_waived: bool = False


@dataclass(frozen=True, kw_only=True)
class UsedWaiver:
    """A waiver, with the signatures that it covered in one result."""

    source: str
    reason: str
    signatures: list[str]
    link: str | None = None
    expires: str | None = None
    is_blanket: bool = False  # it would have covered a failure of any operator
    limits: dict[str, Any] = field(default_factory=dict)  # those that it states

    @property
    def is_unlimited(self) -> bool:
        """Tell whether it would have excused the same failure in any type, or with an error of any size."""
        has_errors = any(each.startswith("wrong-value (") for each in self.signatures)
        return not self.limits or (has_errors and "max_error" not in self.limits)

    @property
    def is_unexplained(self) -> bool:
        return self.reason.lower().startswith(PLACEHOLDER.lower())


@dataclass(frozen=True, kw_only=True)
class LapsedWaiver:
    """A waiver that is stale or has expired.

    It is `stale` if it is for other versions, names no requirement, or all its requirements ran and never failed in
    that way. At `smoke`, the last may only mean too few cases.
    """

    state: str
    source: str
    requirement: str
    why: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on one requirement and one backend."""

    id: str
    verdict: Verdict
    cause: str | None = None  # of a failure, such as `wrong-value` or `crash`
    route: str  # `direct`, `lowered` or `native`
    cases: int = 0  # distinct pairs of a model or program and its inputs that were judged and counted
    exact_cases: int = 0  # those in which every element had one right value
    unsupported_cases: int = 0  # those that were refused
    declaration: str = ""  # with which the failure would pass, as arguments of `Numerics`
    is_undeclared: bool = False  # the backend refused nothing, but declares too little for a verdict
    refusals: dict[str, int] = field(default_factory=dict)  # the ten commonest reasons for refusals, with their counts
    refusal_signatures: list[str] = field(default_factory=list)  # of all refusals
    refusal_waivers: list[UsedWaiver] = field(default_factory=list)  # which matter only to strict claims
    largest: dict[str, int] = field(default_factory=dict)  # the greatest sizes among its large cases
    decided: float = 0.0  # the share of judged elements with tight bounds
    # the farthest that an element came from the middle of its bound, where 1 is the edge; null if no bound was wider
    # than a few ULP
    bound_used: float | None = None
    ulp: int | None = None  # the greatest distance from the backend that was compared with
    digest: str = ""  # of the cases that were tried
    findings: list[str] = field(default_factory=list)  # their folders
    signatures: list[str] = field(default_factory=list)  # of its failures
    occurrences: list[Occurrence] = field(default_factory=list)  # an `Occurrence` for each kind of failure
    # the fewest without which the first finding goes away; empty if it fails without all passes too; null if the
    # adapter has none, the case hangs, varies or is refused without them, the original case stays wrong, or the search
    # took over a minute
    passes: list[str] | None = None
    group: str = ""  # the same for failures that are taken to have one cause
    # 1 for a silent wrong result in common types and values; 2 for one in a rare type, on an empty or non-finite
    # tensor, or with a general cause that no declaration covers; 3 for a crash or a hang; 4 for a refusal; 5 for what
    # is legal under a looser reading of ONNX or another declaration
    priority: int | None = None
    fired: dict[str, int] = field(default_factory=dict)  # in a hunt: how many graphs each pass has changed
    waivers: list[UsedWaiver] = field(default_factory=list)  # a `UsedWaiver` for each that covered a failure
    # in `check`: each node's name, its error and what is allowed, as shares of its root mean square
    layers: list[tuple[str, float, float]] = field(default_factory=list)
    is_provisional: bool = False  # a failure as it was found, whose reduction has not ended
    holds_users_model: bool = False  # whether its message or findings have pieces of a model that the user gave
    message: str = ""  # the reason for any verdict but `pass`
    traceback: str = ""  # of an `error`
    seconds: float = 0.0

    @property
    def family(self) -> str:
        return family_of(self.id)

    @property
    def waived_signatures(self) -> set[str]:
        return {signature for waiver in self.waivers for signature in waiver.signatures}

    @property
    def all_waivers(self) -> list[UsedWaiver]:
        return [*self.waivers, *self.refusal_waivers]

    @property
    def unwaived_refusals(self) -> list[str]:
        covered = {signature for waiver in self.refusal_waivers for signature in waiver.signatures}
        return [signature for signature in self.refusal_signatures if signature not in covered]


@dataclass(frozen=True)
class Outcome:
    """A result with the files of its findings, by their paths in the result folder."""

    result: Result
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Claimed:
    """A claim as it stood when the run was made. Under the `rules` of format 1, any waivers would do.

    One that `follows_declaration` is only about those of its requirements that the backend's declaration covers.
    Only a custom one has an `author` and a `summary`.
    """

    name: str
    version: int
    native: bool
    requirements: list[str]
    rules: int = 1
    is_strict: bool = False
    follows_declaration: bool = False
    author: str = ""
    summary: str = ""
    conditional: list[str] = field(default_factory=list)  # requirements that count only where they are decided

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def is_custom(self) -> bool:
        return self.name.startswith(CUSTOM)


@dataclass(frozen=True, kw_only=True)
class BackendRecord:
    """One backend's part of a run.

    `planned` has the ids that were asked for, in all shards together, and `skipped` those that the user took out.

    The fields from `kind` to `reuses_results` say what was tested, and what it declared.
    """

    backend: str  # the label
    spec: str = ""  # without the values of private options
    configuration: str = ""  # a digest of the private options, and of any adapter file that the SPEC names
    kind: str
    version: str
    device: str = "unknown"
    devices: list[str] = field(default_factory=list)
    opset: int = 0
    pack: int = 1
    reuse: int = 1
    isolated: bool = True  # whether it ran in a worker
    features: list[str] = field(default_factory=list)  # before format 3, those of the lowered route too
    lowered_features: list[str] = field(default_factory=list)  # which the harness supplies, through plain graphs
    numerics: dict[str, Any] = field(default_factory=dict)
    element_types: list[str] | None = None
    op_types: list[str] | None = None
    size_limits: dict[str, int] = field(default_factory=dict)
    containers: list[str] = field(default_factory=list)
    domains: list[str] = field(default_factory=list)
    static_shapes: bool = False
    constant_operands: list[str] = field(default_factory=list)
    reuses_results: bool = False
    against: dict[str, Any] | None = None  # the backend that it was compared with
    results: list[Result] = field(default_factory=list)  # each a `Result`
    lapsed_waivers: list[LapsedWaiver] = field(default_factory=list)  # each a `LapsedWaiver`
    claims: list[Claimed] = field(default_factory=list)  # each a `Claimed`
    planned: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def heading(self) -> dict[str, Any]:
        """Return the fields that say what was tested, and what it declared."""
        later = ("results", "lapsed_waivers", "claims", "planned", "skipped")
        return {key: value for key, value in vars(self).items() if key not in later}

    def refusals(self) -> list[tuple[str, int]]:
        """List the reasons for which cases were refused, commonest first."""
        totals = sum((Counter(result.refusals) for result in self.results), Counter[str]())
        return sorted(totals.most_common(), key=lambda each: each[0] == OTHER_REASONS)

    @property
    def refused_cases(self) -> int:
        return sum(result.unsupported_cases for result in self.results)

    @property
    def unlimited_waivers(self) -> list[str]:
        """The source of each waiver that has excused a failure, and would have excused a worse one."""
        used = (waiver for result in self.results for waiver in result.waivers)
        return list(dict.fromkeys(waiver.source for waiver in used if waiver.is_unlimited))

    def missing(self, shard: tuple[int, int] | None = None) -> list[str]:
        present = {result.id for result in self.results}
        return [name for name in in_shard(self.planned, shard) if name not in present]

    def skipped_families(self) -> str:
        """Name the families of the skipped requirements, each with its count."""
        return ", ".join(f"{name} ({count})" for name, count in Counter(map(family_of, self.skipped)).most_common())

    def digest(self) -> str:
        """Return a digest of all cases, whatever the order in which they ran."""
        return digest_of(sorted((result.id, result.digest) for result in self.results))


@dataclass(kw_only=True)
class Results:
    """A whole run.

    `suite`, `waivers` and `digest` are digests: of the installed requirements, the waivers, and the cases tried.
    """

    format: int = FORMAT
    seed: int
    effort: str  # `smoke`, `ci`, `certify` or `hunt`
    only: list[str] = field(default_factory=list)  # the selection, as are the next three
    skip: list[str] = field(default_factory=list)
    inference_only: bool = False
    shard: tuple[int, int] | None = None
    complete: bool = False  # whether each requirement that was asked for has a result
    started: str = ""  # the time
    versions: dict[str, str] = field(default_factory=dict)  # of graphcert, Python and the libraries
    suite: str = ""
    waivers: str = ""
    digest: str = ""
    runs: list[BackendRecord] = field(default_factory=list)  # one `BackendRecord` for each backend

    def difference(self, other: "Results") -> str | None:
        """Say why the two runs did not draw their cases alike, or return None if they did."""
        ours, theirs = (
            {"format": each.format, "seed": each.seed, "effort": each.effort}
            | each.versions
            | {"suite": each.suite[:12], "python": ""}
            for each in (self, other)
        )
        key = next((key for key in ours | theirs if ours.get(key) != theirs.get(key)), None)
        return key and f"the {key} is {ours.get(key)} in one and {theirs.get(key)} in the other"

    @property
    def all_results(self) -> list[Result]:
        return [result for run in self.runs for result in run.results]

    @property
    def holds_users_model(self) -> bool:
        return any(result.holds_users_model for result in self.all_results)

    def case_digest(self) -> str:
        return digest_of(sorted(run.digest() for run in self.runs))


def family_of(requirement: str) -> str:
    return requirement.partition(".")[0]


def rule_id(requirement: str) -> str:
    """Return a requirement's id without its parameters."""
    return requirement.partition("[")[0]


def in_shard(planned: list[str], shard: tuple[int, int] | None) -> list[str]:
    """Return a shard's requirements. They are dealt out in turn, so that each gets its share of the slow families."""
    return planned[shard[0] - 1 :: shard[1]] if shard else planned


def digest_of(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
