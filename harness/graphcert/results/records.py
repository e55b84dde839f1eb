"""The contents of `results.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

FORMAT = 1


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    UNDECIDED = "undecided"
    WAIVED = "waived"
    ERROR = "error"  # a fault of ours


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3


@dataclass(frozen=True, kw_only=True)
class Result:
    id: str
    verdict: str
    cause: str | None = None
    route: str
    cases: int = 0
    exact_cases: int = 0
    unsupported_cases: int = 0
    decided: float = 0.0
    bound_used: float | None = None  # the farthest that an element came from the middle of its bound, as a share
    ulp: int | None = None  # the greatest distance from the backend that was compared with
    digest: str = ""  # of the cases that were tried
    findings: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    waivers: list[dict[str, Any]] = field(default_factory=list)
    message: str = ""
    traceback: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Outcome:
    """A result with the files of its findings, by their paths in the result folder."""

    result: Result
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class BackendRecord:
    backend: str
    spec: str
    kind: str
    version: str
    device: str
    opset: int
    isolated: bool
    features: list[str]
    numerics: dict[str, Any]
    against: dict[str, Any] | None = None
    lapsed_waivers: list[dict[str, str]] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    def heading(self) -> dict[str, Any]:
        """What was tested, and what it declared."""
        return {key: value for key, value in vars(self).items() if key not in ("lapsed_waivers", "results")}


@dataclass(kw_only=True)
class Results:
    format: int = FORMAT
    seed: int
    effort: str
    only: list[str] = field(default_factory=list)
    complete: bool = False
    started: str
    versions: dict[str, str]
    runs: list[BackendRecord] = field(default_factory=list)

    def exit_status(self) -> ExitStatus:
        verdicts = [{result.verdict for result in run.results} for run in self.runs]
        if any(Verdict.FAIL in each for each in verdicts):
            return ExitStatus.FAILED
        # One backend's passes say nothing about another.
        decided = all(each & {Verdict.PASS, Verdict.WAIVED} and Verdict.ERROR not in each for each in verdicts)
        return ExitStatus.OK if self.complete and verdicts and decided else ExitStatus.INCONCLUSIVE
