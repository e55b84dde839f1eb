"""What `graphcert check` does with a finding or a test-data folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from graphcert.findings.reading import read_finding
from graphcert.findings.testdata import MODEL_FILE, DataSet, read_data_sets
from graphcert.findings.writing import FINDING_FILE
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import CannotJudge, Failure, SetupError
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import require_identical, require_names
from graphcert.results.records import Outcome, Verdict
from graphcert.running.checks import check_case, check_graph
from graphcert.running.examination import Examination
from graphcert.running.requirement import Requirement, for_given_cases
from graphcert.running.target import Target

_GIVEN = "check.given"
_NARROWING = "cast.narrowing"


class Replay:
    """Reads its input at once, so that a bad one is reported before any backend starts."""

    def __init__(self, path: Path, catalog: Mapping[str, Requirement]) -> None:
        folder = path.parent if path.name in (FINDING_FILE, MODEL_FILE) and path.is_file() else path
        if not folder.exists():
            raise SetupError(f"there is no {path}")
        if not (folder / MODEL_FILE).exists():
            inside = sorted(folder.glob(f"findings/*/{FINDING_FILE}")) if folder.is_dir() else []
            hint = f"; did you mean {inside[0].parent}?" if inside else ""
            raise SetupError(f"{path} is not a finding or a test-data folder: it has no {MODEL_FILE}{hint}")
        self._sets: Sequence[DataSet] = ()
        self._requirement: Requirement | None = None
        if (folder / FINDING_FILE).exists():
            name, case = read_finding(folder)
            self._cases: list[Case] = [case]
            self._requirement = catalog.get(name)
            if self._requirement is None and name not in (_GIVEN, _NARROWING):
                raise SetupError(f"{folder} is a finding of {name}, which no installed plugin defines")
        else:
            self._sets = read_data_sets(folder)
            self._cases = [each.case for each in self._sets]

    def outcomes(self, backend: Target, seed: int) -> list[Outcome]:
        def examined(requirement: Requirement) -> Outcome:
            return Examination(requirement, backend, "smoke", seed, reduce=False).run(self._cases)

        if self._requirement:
            return [examined(self._requirement)]
        outcome = examined(for_given_cases(_GIVEN, "Every output is one that ONNX allows.", self._check))
        if outcome.result.verdict == Verdict.PASS and isinstance(self._cases[0], GraphCase):
            rule = "An explicit narrowing Cast really rounds."
            strict = examined(for_given_cases(_NARROWING, rule, lambda target, case: check_graph(target, case, True)))
            return [outcome, strict] if strict.result.verdict == Verdict.FAIL else [outcome]
        return [outcome]

    def _check(self, backend: Target, case: Case) -> Evidence:
        try:
            return check_case(backend, case)
        except CannotJudge as gap:
            given = next((each for each in self._sets if each.case is case and each.outputs), None)
            if given is None:
                raise
            return _compare_with_given(backend, given, gap)


def _compare_with_given(backend: Target, given: DataSet, gap: CannotJudge) -> Evidence:
    """Without bounds, equal outputs pass. Unequal floats may still be right, so they decide nothing."""
    outputs, evidence = backend.run(given.case.model, given.case.inputs), Evidence()
    require_names(outputs, given.outputs)
    for name, expected in given.outputs.items():
        try:
            evidence += require_identical(name, outputs[name], expected)
        except Failure as failure:
            if "elements" not in failure.details:
                raise
            raise CannotJudge(f"{gap}, and the given outputs are not matched exactly: {failure.summary}") from None
    return evidence
