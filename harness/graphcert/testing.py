"""For vendors' own tests and requirements: the judge, and the cases that it takes."""

import hypothesis
import numpy as np
from onnx import ModelProto

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Case, Checkpoint, GraphCase, Reload, Reseed, Run, TrainingCase, Update
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge, Failure, Unsupported
from graphcert.ops.graph import Graph
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_graph, lenient
from graphcert.running.checks import check_case
from graphcert.running.requirement import requirement
from graphcert.running.target import Target as Backend

__all__ = [
    "Backend",
    "CannotJudge",
    "Checkpoint",
    "Evidence",
    "Failure",
    "GraphCase",
    "Reload",
    "Reseed",
    "Run",
    "TrainingCase",
    "Update",
    "check",
    "judge",
    "requirement",
]


def check(backend: Backend, case: Case) -> Evidence:
    """Run a case on the backend, and raise `Failure` unless all that comes back is acceptable.

    A test whose cases are mostly unsupported or undecided is skipped. Under `@given`, an unsupported example is
    rejected, since a skip there would hide the failures of other examples.
    """
    __tracebackhide__ = True
    if backend.is_in_case:  # a requirement's examination does the counting
        return check_case(backend, case)
    try:
        evidence = backend.attempt(lambda: check_case(backend, case))
    except Unsupported as refusal:
        backend.tally.refusals.append(str(refusal))
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise
    except Failure as failure:
        raise failure.with_traceback(None) from None
    backend.tally.add(evidence)
    return evidence


def judge(model: ModelProto, inputs: Arrays, outputs: Arrays, numerics: Numerics | None = None) -> Evidence:
    """Raise `Failure` unless `outputs`, however they were computed, are acceptable for the model and inputs."""
    __tracebackhide__ = True
    arrays = {name: np.asarray(values) for name, values in outputs.items()}
    return judge_graph(Graph.from_model(model), inputs, arrays, lenient(numerics or Numerics()))
