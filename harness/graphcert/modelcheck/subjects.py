"""What a path that is given to `graphcert check` stands for."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from graphcert.findings.reading import read_finding
from graphcert.findings.rules import LARGE_FINDING, is_built_in
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import CannotJudge, SetupError
from graphcert.modelcheck.training import TRAINING
from graphcert.models.cutting import with_late_weights
from graphcert.models.inputs import data_set
from graphcert.models.testdata import MODEL_FILE, DataSet, data_set_folders, is_model_file, read_data_sets
from graphcert.models.values import plain_outlines
from graphcert.ops.functions import inlined
from graphcert.ops.graph import Graph
from graphcert.results.files import FINDING_FILE, RESULTS_FILE
from graphcert.results.records import rule_id
from graphcert.suite.requirement import Requirement

Catalog: TypeAlias = Callable[[], Mapping[str, Requirement]]  # only a finding needs it, and it is slow to load


@dataclass(frozen=True)
class CheckInput:
    """A model with its data sets, or a finding with its case and, if it is from the suite, its requirement."""

    cases: Sequence[Case]
    sets: Sequence[DataSet]
    is_finding: bool = False
    requirement: Requirement | None = None
    is_large: bool = False


def subjects(
    path: Path, catalog: Catalog, inputs: Sequence[str], dims: Sequence[str], seed: int
) -> dict[str, Callable[[], CheckInput]]:
    """By their folders, or one without a name. That one is read at once, so that a bad one is reported early."""
    if not path.exists():
        raise SetupError(f"there is no {path}")
    read = partial(_subject, catalog=catalog, inputs=inputs, dims=dims, seed=seed)
    if _model_of(path):
        subject = read(path)
        return {"": lambda: subject}
    if inside := sorted(path.glob(f"findings/*/{FINDING_FILE}")):
        raise SetupError(
            f"{path} is not a finding or a test-data folder: it has no {MODEL_FILE}; did you mean {inside[0].parent}?"
        )
    folders = [] if (path / RESULTS_FILE).exists() else sorted(each for each in path.iterdir() if each.is_dir())
    models: dict[str, Callable[[], CheckInput]] = {
        each.name: partial(read, each) for each in folders if any(map(is_model_file, each.iterdir()))
    }
    if not models:
        raise SetupError(
            f"{path} is not a finding or a test-data folder: it has no {MODEL_FILE}, nor has a folder in it"
        )
    return models


def _model_of(path: Path) -> Path | None:
    if not path.is_dir():
        return path.with_name(MODEL_FILE) if path.name == FINDING_FILE else path
    if (path / MODEL_FILE).exists():
        return path / MODEL_FILE
    models = _models_in(path)
    if len(models) > 1:
        raise SetupError(f"{path} has several models, such as {models[0].name} and {models[1].name}; name one")
    return models[0] if models else None


def _models_in(folder: Path) -> list[Path]:
    # Archives made on a Mac hold a hidden twin of each file.
    return sorted(each for each in folder.iterdir() if is_model_file(each) and not each.name.startswith("."))


def _subject(path: Path, catalog: Catalog, inputs: Sequence[str], dims: Sequence[str], seed: int) -> CheckInput:
    """With `inputs` or `dims`, only the model is read."""
    model = _model_of(path) or path / MODEL_FILE
    folder, is_bare = model.parent, bool(inputs or dims)
    if model.name == MODEL_FILE and (folder / FINDING_FILE).exists() and not is_bare:
        name, case = read_finding(folder)
        if name not in catalog() and not is_built_in(name):
            raise SetupError(f"{folder} is a finding of {name}, which no installed plugin defines")
        # Other findings hold the oracle's own answer, which would add nothing.
        if name == "check.stored":
            sets = read_data_sets(model)
        else:
            sets = [DataSet("", case, {})] if isinstance(case, GraphCase) else []
        requirement = TRAINING if name.startswith(TRAINING.id) and not sets else catalog().get(name)
        return _evaluated(CheckInput([case], sets, True, requirement, rule_id(name) == LARGE_FINDING))
    stored = data_set_folders(folder)
    if not stored or is_bare:
        generated = data_set(model, inputs, dims, seed)
        return CheckInput([generated.case], [generated])
    if model.name != MODEL_FILE and len(_models_in(folder)) > 1:
        raise SetupError(f"{folder} has several models; to use its data for this one, add --inputs {stored[0]}")
    sets = read_data_sets(model)
    return _evaluated(CheckInput([each.case for each in sets], sets))


def _evaluated(subject: CheckInput) -> CheckInput:
    """A backend must not be blamed for inputs that the model cannot take."""
    for each in subject.sets:
        with contextlib.suppress(CannotJudge):
            plain_outlines(with_late_weights(Graph.from_model(inlined(each.case.model))), each.case.inputs)
    return subject
