"""The files of a finding."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto

import graphcert
from graphcert.findings.account import account, graph_text
from graphcert.findings.bug_report import bug_report
from graphcert.findings.script import script
from graphcert.interface.arrays import Arrays, to_tensor
from graphcert.interface.cases import Case, GraphCase, Run, TrainingCase
from graphcert.interface.codec import Blob, digest, encode
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.models.testdata import MODEL_FILE, layout_files
from graphcert.ops.graph import Graph
from graphcert.oracle.answers import right_answer
from graphcert.oracle.bounded_case import BoundedCase
from graphcert.results.files import ACCOUNT_FILE, BUG_REPORT_FILE, FINDING_FILE, SCRIPT_FILE, slug
from graphcert.results.text import printable

FORMAT = 1
_STORED_AS = {"severities": "manners", "trajectory": "course"}  # the keys that this format has for them


@dataclass(frozen=True)
class Finding:
    """A reduced failure, with all that goes into its files."""

    requirement: str
    rule: str
    route: str
    seed: int
    case: Case
    failure: Failure
    signatures: Sequence[str]
    passes: Sequence[str] | None = None  # without which it goes away
    title: str = ""
    group: str = ""
    reproducer: str = ""  # the backend's part of a script for the `plain_case`

    def headline(self) -> str:
        """What went wrong; for training, after a line that says where and under which rule."""
        details, notes = dict(self.failure.details), self.failure.details.get("notes", ())
        place = [
            f"{key.replace('_', '-')} {details[key]}" for key in ("step", "micro_batch", "replica") if key in details
        ]
        context = ", ".join([*place, *([f"rule: {details['rule']}"] if "rule" in details else [])])
        return "\n".join(filter(None, [context, " ".join(self.failure.summary.split()), *notes]))


def plain_case(case: Case, failure: Failure) -> GraphCase | None:
    """The plain graph that went wrong. A native session has none."""
    return case if isinstance(case, GraphCase) else failure.lowered_step


def finding_files(finding: Finding, backend: dict[str, Any], numerics: Numerics) -> tuple[str, dict[str, bytes]]:
    """The finding's path in a result folder, and its files. `backend` is the record of the one that failed."""
    case, failure = finding.case, finding.failure
    shown = case if isinstance(case, GraphCase) else _first_micro_batch(case)
    files, right = _test_data(shown, numerics, failure.details.get("run", 0))
    record = {
        "format": FORMAT,
        "graphcert": graphcert.__version__,
        "requirement": finding.requirement,
        "rule": finding.rule,
        "cause": failure.cause,
        "summary": failure.summary,
        "signatures": list(finding.signatures),
        "passes": finding.passes,
        "title": finding.title,
        "group": finding.group,
        "route": finding.route,
        "seed": finding.seed,
        "backend": backend,
        "details": encode({_STORED_AS.get(key, key): value for key, value in failure.details.items()}, str),
    }
    if isinstance(case, TrainingCase):
        record["training"] = _stored(case, files)
    if failure.lowered_step:
        step_files, right = _test_data(failure.lowered_step, numerics)
        files |= {f"step/{name}": content for name, content in step_files.items()}
    source = None
    if finding.reproducer and (plain := plain_case(case, failure)):
        source = script(plain, right, failure, finding.reproducer, "" if plain is case else "step/")
        files[SCRIPT_FILE] = source.encode(errors="backslashreplace")
    files[BUG_REPORT_FILE] = bug_report(record, finding.headline(), graph_text(shown.model), source).encode()
    files |= {f"dumps/{name}": content for name, content in failure.dumps.items()}
    files[FINDING_FILE] = json.dumps(record, indent=1).encode() + b"\n"
    files[ACCOUNT_FILE] = printable(account(record, finding.headline(), case, list(files)).expandtabs()).encode()
    words = slug(f"{backend['backend'][:32]}-{finding.requirement}")
    return f"findings/{words[:100]}-{digest([backend['backend'], finding.requirement, case])[:6]}", files


def _test_data(case: GraphCase, numerics: Numerics, run: int = 0) -> tuple[dict[str, bytes], Arrays]:
    """Also the right outputs of one run."""
    files, bounded = dict[str, bytes](), BoundedCase.of(case)
    right: dict[int, Arrays] = {}  # by the identity of the inputs, which a large case repeats many times
    for number, inputs in enumerate(case.runs):
        if id(inputs) not in right:
            try:
                right[id(inputs)] = right_answer(bounded, number, numerics)
            except CannotJudge:
                right[id(inputs)] = {}
        files |= layout_files(GraphCase(case.model, inputs), right[id(inputs)], number)
    return files, right[id(case.runs[run])] if run < len(case.runs) else {}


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
