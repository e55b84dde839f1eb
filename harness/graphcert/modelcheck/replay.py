"""What `graphcert check` does with a model, a test-data folder or a finding."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from graphcert.driver.checks import check_case
from graphcert.driver.comparison import Comparison
from graphcert.driver.target import Target
from graphcert.findings.reading import read_finding
from graphcert.findings.rules import ALLOWED, NARROWING, NARROWING_RULE, check_narrowing, has_casts, is_built_in
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import CannotJudge, SetupError
from graphcert.interface.failure import Failure
from graphcert.modelcheck.deep_check import DeepCheck, plain_values
from graphcert.models.cutting import label
from graphcert.models.inputs import model_case
from graphcert.models.testdata import MODEL_FILE, DataSet, read_data_sets, read_model
from graphcert.ops.graph import Graph
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import require_identical
from graphcert.results.files import FINDING_FILE
from graphcert.results.records import Outcome, Verdict
from graphcert.suite.examination import Examination
from graphcert.suite.requirement import Requirement, for_given_cases
from graphcert.tensors.form import require_names

# Beyond these, bounds carried through the whole graph cost much and say nothing.
_MOST_NODES, _MOST_WEIGHTS = 100, 4_000_000
_SHARP_ENOUGH = 0.9


class Replay:
    """The cases behind a path. They are read at once, so that a bad one is reported before any backend starts."""

    def __init__(
        self,
        path: Path,
        catalog: Mapping[str, Requirement],
        inputs: Sequence[str] = (),
        dims: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        """With `inputs` or `dims`, only the model is read from the path."""
        if not path.exists():
            raise SetupError(f"there is no {path}")
        folder = path.parent if path.name in (FINDING_FILE, MODEL_FILE) and path.is_file() else path
        model = folder / MODEL_FILE if folder.is_dir() else path
        if not model.exists():
            inside = sorted(folder.glob(f"findings/*/{FINDING_FILE}"))
            hint = f"; did you mean {inside[0].parent}?" if inside else ""
            raise SetupError(f"{path} is not a finding or a test-data folder: it has no {MODEL_FILE}{hint}")
        self._sets: Sequence[DataSet] = ()
        self._requirement: Requirement | None = None
        self._is_finding = (folder / FINDING_FILE).exists() and not (inputs or dims)
        if self._is_finding:
            name, case = read_finding(folder)
            self._cases: list[Case] = [case]
            self._requirement = catalog.get(name)
            if self._requirement is None and not is_built_in(name):
                raise SetupError(f"{folder} is a finding of {name}, which no installed plugin defines")
        else:
            if any(folder.glob("test_data_set_*")) and not (inputs or dims):
                self._sets = read_data_sets(folder)
            else:
                self._sets = [DataSet("", model_case(model, read_model(model), inputs, dims, seed), {})]
            self._cases = [each.case for each in self._sets]
        for graph in (each for each in self._cases if isinstance(each, GraphCase)):
            with contextlib.suppress(CannotJudge):
                plain_values(Graph.from_model(graph.model), graph.inputs)

    def outcomes(self, backend: Target, seed: int, comparison: Comparison | None) -> Iterator[Outcome]:
        def examined(requirement: Requirement) -> Outcome:
            outcome = Examination(requirement, backend, "ci", seed, not self._is_finding, comparison=comparison).run(
                self._cases
            )
            return outcome if self._is_finding else _with_culprits(outcome)

        graphs = [case for case in self._cases if isinstance(case, GraphCase)]
        if self._requirement or not graphs:
            yield examined(self._requirement or for_given_cases("check.given", ALLOWED, self._check))
            return
        whole = None
        if _is_small(graphs[0].model):
            whole = examined(for_given_cases("check.given", ALLOWED, self._check))
            if whole.result.verdict != Verdict.UNDECIDED:
                yield whole
            if whole.result.verdict not in (Verdict.PASS, Verdict.UNDECIDED):
                return
            if has_casts(graphs[0]):
                strict = examined(for_given_cases(NARROWING, NARROWING_RULE, check_narrowing))
                if strict.result.verdict == Verdict.FAIL:
                    yield strict
            if whole.result.verdict == Verdict.PASS and whole.result.decided >= _SHARP_ENOUGH:
                return
        for number, case in enumerate(graphs):
            suffix = f"[{self._sets[number].name}]" if len(graphs) > 1 else ""
            try:
                for outcome in DeepCheck(backend, case, seed, not self._is_finding, comparison).outcomes():
                    yield replace(outcome, result=replace(outcome.result, id=outcome.result.id + suffix))
            except CannotJudge:  # the model has values that are not tensors of numbers
                if whole is None or whole.result.verdict == Verdict.UNDECIDED:  # any other is out already
                    yield whole or examined(for_given_cases("check.given", ALLOWED, self._check))
                return

    def _check(self, backend: Target, case: Case) -> Evidence:
        try:
            return check_case(backend, case)
        except CannotJudge as gap:
            given = next((each for each in self._sets if each.outputs and _is_same(each.case, case)), None)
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


def _is_same(stored: GraphCase, case: Case) -> bool:
    """Stored outputs say nothing about a reduced case."""
    return isinstance(case, GraphCase) and case.model is stored.model and case.inputs is stored.inputs


def _is_small(model: ModelProto) -> bool:
    weights = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    return len(model.graph.node) <= _MOST_NODES and weights <= _MOST_WEIGHTS


def _with_culprits(outcome: Outcome) -> Outcome:
    """A failure, with the nodes that are left of the user's model once it is reduced."""
    result = outcome.result
    with contextlib.suppress(CannotJudge):
        for folder in result.findings:
            nodes = Graph.from_model(ModelProto.FromString(outcome.files[f"{folder}/{MODEL_FILE}"])).nodes
            note = f"The reproducer is reduced to {', '.join(map(label, nodes[:12]))}{', ...' * (len(nodes) > 12)}"
            result = replace(result, message=f"{result.message}\n{note}")
    return replace(outcome, result=result)
