"""The files of a finding.

- `README.txt`: The rule, what came back against its bounds, the graph as text, the backend's output.
- `report.md`, `reproduce.py`: A bug report, and its script.
- `model.onnx`, `test_data_set_0/`: ONNX's test-data layout, with a right answer. A failure that needs an earlier run
  has a data set for each.
- `finding.json`: The finding as data: `format` (1), `graphcert`, `requirement`, `rule`, `cause`, `summary`,
  `signatures`, `errors`, `types`, `attributes`, `passes`, `title`, `group`, `route`, `seed`, `backend`,
  `holds_users_model` and `details`; for training also `training`, with the program and its history.
- `original/`: The case before it was reduced, as a finding of its own, if it takes up to 16 MiB.
- `history/`: The tensors of that history.
- `step/`: On the lowered route, the failing step as a plain model in test-data layout.
- `dumps/`: Whatever the backend wrote into its dump folder.

graphcert never runs anything in a result folder or a finding as code.

A native training session has no script. An optimiser's script runs the result on ONNX's own evaluator, which has bugs
too. A script cannot judge a random result, or a value that a lowered step does not return, and says so. It reads each
private option from the environment, as `GRAPHCERT_RUN` for `run=`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto

import graphcert
from graphcert.findings.account import account, graph_text
from graphcert.findings.bug_report import bug_report
from graphcert.findings.script import script
from graphcert.interface.arrays import Arrays, to_tensor
from graphcert.interface.cases import Case, GraphCase, Run, TrainingCase, model_of
from graphcert.interface.codec import Blob, digest, encode
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.weights import is_heavy, mapped_bytes, with_weights
from graphcert.models.answers import case_files
from graphcert.models.testdata import MODEL_FILE, layout_files
from graphcert.ops.graph import Graph
from graphcert.oracle.answers import right_answer
from graphcert.oracle.case_bounds import bounds_of
from graphcert.results.files import (
    ACCOUNT_FILE,
    BUG_REPORT_FILE,
    FINDING_FILE,
    FINDINGS_FOLDER,
    ORIGINAL_FOLDER,
    SCRIPT_FILE,
    as_json,
    slug,
)
from graphcert.results.records import USERS_MODEL, Occurrence
from graphcert.results.text import printable

FORMAT = 1
_STORED_AS = {"trajectory": "course"}  # the key that this format has for it
_MOST_ORIGINAL_BYTES = 2**24


@dataclass(frozen=True)
class Finding:
    """A reduced failure, with all that goes into its files."""

    requirement: str
    rule: str
    route: str
    seed: int
    case: Case
    failure: Failure
    occurrences: Sequence[Occurrence]
    passes: Sequence[str] | None = None  # without which it goes away
    title: str = ""
    group: str = ""
    reproducer: str = ""  # the backend's part of a script for the `plain_case`
    original: "Finding | None" = None  # the failure as it was found, if it has been cut or reduced since
    holds_users_model: bool = False
    is_provisional: bool = False

    @property
    def signatures(self) -> list[str]:
        return [each.signature for each in self.occurrences]

    def headline(self) -> str:
        """Say what went wrong. For training, a first line says where and under which rule."""
        details, notes = dict(self.failure.details), self.failure.details.get("notes", ())
        place = [
            f"{key.replace('_', '-')} {details[key]}" for key in ("step", "micro_batch", "replica") if key in details
        ]
        context = ", ".join([*place, *([f"rule: {details['rule']}"] if "rule" in details else [])])
        return "\n".join(filter(None, [context, " ".join(self.failure.summary.split()), *notes]))


def plain_case(case: Case, failure: Failure) -> GraphCase | None:
    """Return the plain graph that went wrong, or None for a native session, which has none."""
    return case if isinstance(case, GraphCase) else failure.lowered_step


def finding_files(finding: Finding, backend: dict[str, Any], numerics: Numerics) -> tuple[str, dict[str, bytes]]:
    """Give the finding's path in a result folder, and its files. `backend` is the record of the one that failed."""
    is_as_found = finding.is_provisional or is_heavy(model_of(finding.case))
    files = _as_found(finding, backend) if is_as_found else _reduced(finding, backend, numerics)
    words = slug(f"{backend['backend'][:32]}-{finding.requirement}")
    identity = digest([backend["backend"], finding.requirement, finding.case, finding.signatures])
    return f"{FINDINGS_FOLDER}/{words[:100]}-{identity[:6]}{'-unreduced' * finding.is_provisional}", files


def _reduced(finding: Finding, backend: dict[str, Any], numerics: Numerics) -> dict[str, bytes]:
    case, failure, shown = finding.case, finding.failure, _shown(finding)
    files, right = _test_data(shown, numerics, failure.details.get("run", 0))
    if failure.lowered_step:
        step_files, right = _test_data(_marked(failure.lowered_step, finding), numerics)
        files |= {f"step/{name}": content for name, content in step_files.items()}
    if finding.original:
        files |= {f"{ORIGINAL_FOLDER}/{name}": data for name, data in _as_found(finding.original, backend).items()}
    source, record = None, _described(finding, backend, files)
    if finding.reproducer and (plain := plain_case(case, failure)):
        source = script(
            replace(plain, model=with_weights(plain.model)),
            right,
            failure,
            finding.reproducer,
            "" if plain is case else "step/",
            varies=any(each.varies for each in finding.occurrences),
        )
        source = f"# {USERS_MODEL}\n" * finding.holds_users_model + source
        files[SCRIPT_FILE] = source.encode(errors="backslashreplace")
    files[BUG_REPORT_FILE] = bug_report(record, finding.headline(), graph_text(shown.model), source).encode()
    return files | {f"dumps/{name}": content for name, content in failure.dumps.items()}


def _as_found(finding: Finding, backend: dict[str, Any]) -> dict[str, bytes]:
    """Write the case without a right answer, which takes time, and leave it out if it is beyond the size limit."""
    sizes = [mapped_bytes(model_of(finding.case))]
    encode(finding.case, lambda x: sizes.append(x.ByteSize() if isinstance(x, ModelProto) else np.asarray(x).nbytes))
    if sum(sizes) > _MOST_ORIGINAL_BYTES:
        record = _record(finding, backend)
        said = f"{finding.headline()}\nThe case is not kept, since it is over {_MOST_ORIGINAL_BYTES >> 20} MiB.\n"
        return {FINDING_FILE: as_json(record), ACCOUNT_FILE: printable(said).encode()}
    _described(finding, backend, files := case_files(_shown(finding)))
    return files


def _described(finding: Finding, backend: dict[str, Any], files: dict[str, bytes]) -> dict[str, Any]:
    """Add the record and the account to a finding's files, and return the record."""
    record = _record(finding, backend)
    if isinstance(finding.case, TrainingCase):
        record["training"] = _stored(finding.case, files)
    files[FINDING_FILE] = json.dumps(record, indent=1).encode() + b"\n"
    text = account(record, finding.headline(), finding.case, list(files))
    files[ACCOUNT_FILE] = printable(text.expandtabs()).encode()
    return record


def _record(finding: Finding, backend: dict[str, Any]) -> dict[str, Any]:
    failure, first = finding.failure, next(iter(finding.occurrences), Occurrence(signature=""))
    details = {_STORED_AS.get(key, key): value for key, value in failure.details.items()}
    severities = {"manners": list(failure.errors)} if any(failure.errors) else {}  # the format's word for them
    return {
        "format": FORMAT,
        "graphcert": graphcert.__version__,
        "holds_users_model": finding.holds_users_model,
        "requirement": finding.requirement,
        "rule": finding.rule,
        "cause": failure.cause,
        "summary": failure.summary,
        "signatures": finding.signatures,
        "errors": {each.severity: each.error for each in finding.occurrences if each.error is not None},
        "types": first.types,
        "attributes": first.attributes,
        "passes": finding.passes,
        "title": finding.title,
        "group": finding.group,
        "route": finding.route,
        "seed": finding.seed,
        "backend": backend,
        "details": encode(details | severities, str),
    }


def _shown(finding: Finding) -> GraphCase:
    return _marked(finding.case if isinstance(finding.case, GraphCase) else _first_micro_batch(finding.case), finding)


def _marked(case: GraphCase, finding: Finding) -> GraphCase:
    """Mark a user's model as theirs in its own `doc_string`, since a model is passed on without the files beside it."""
    if not finding.holds_users_model:
        return case
    model = ModelProto()
    model.CopyFrom(with_weights(case.model))
    model.doc_string = USERS_MODEL
    return GraphCase(model, case.inputs, case.later)


def _test_data(case: GraphCase, numerics: Numerics, run: int = 0) -> tuple[dict[str, bytes], Arrays]:
    """Return the files of a case in ONNX's test-data layout, and the right outputs of one run."""
    files, right, firsts = dict[str, bytes](), dict[int, Arrays](), bounds_of(case).first_runs
    for number, (first, inputs) in enumerate(zip(firsts, case.runs, strict=True)):
        if first not in right:
            try:
                right[first] = right_answer(case, first, numerics)
            except CannotJudge:
                right[first] = {}
        files |= layout_files(GraphCase(case.model, inputs), right[first], number)
    return files, right[firsts[run]] if run < len(firsts) else {}


def _first_micro_batch(case: TrainingCase) -> GraphCase:
    run = next((event for event in case.history if isinstance(event, Run)), None)
    inputs = Graph.from_model(case.program.model).inputs
    fed = {name: run.inputs[name][0, 0, 0, ...] if run else tensor_type.zeros() for name, tensor_type in inputs.items()}
    return GraphCase(case.program.model, fed)


def _stored(case: TrainingCase, files: dict[str, bytes]) -> Any:
    numbers = count()

    def put(blob: Blob) -> str:
        if isinstance(blob, ModelProto):
            return MODEL_FILE
        name = f"history/{next(numbers)}.pb"
        files[name] = to_tensor(np.asarray(blob)).SerializeToString()
        return name

    return encode(case, put)
