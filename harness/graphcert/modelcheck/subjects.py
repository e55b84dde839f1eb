"""What a path that is given to `graphcert check` stands for."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from graphcert.findings.reading import read_finding
from graphcert.findings.rules import LARGE_FINDING, is_built_in
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import CannotJudge, SetupError
from graphcert.modelcheck.references import AGAINST, STORED, Tolerance
from graphcert.modelcheck.training import TRAINING
from graphcert.models.cutting import with_late_weights
from graphcert.models.inputs import data_set
from graphcert.models.ranges import in_range
from graphcert.models.testdata import MODEL_FILE, DataSet, data_set_folders, is_model_file, read_data_sets
from graphcert.models.values import plain_values
from graphcert.ops.functions import inlined
from graphcert.ops.graph import Graph
from graphcert.results.files import FINDING_FILE, FINDINGS_FOLDER, RESULTS_FILE
from graphcert.results.folder import is_ours
from graphcert.results.records import rule_id
from graphcert.suite.requirement import Requirement

Catalog: TypeAlias = Callable[[], Mapping[str, Requirement]]  # only a finding needs it, and it is slow to load
_LITTER = ("._", "__MACOSX", ".#")  # the twin of each file in an archive from a Mac, and an editor's locks


@dataclass(frozen=True)
class CheckInput:
    """A model with its data sets, or a finding with its case and, if it is from the suite, its requirement."""

    cases: Sequence[Case]
    sets: Sequence[DataSet]
    is_finding: bool = False
    requirement: Requirement | None = None
    is_large: bool = False
    is_users_model: bool = True
    tolerance: Tolerance | None = None  # under which a finding's stored outputs did not match
    needs_other: bool = False  # as a finding of a distance from another backend does
    needs_limit: bool = False  # on that distance


@dataclass(frozen=True)
class ModelOptions:
    """What the user has said of a model: its inputs and lengths, a range of its nodes, and whether it is trained."""

    inputs: Sequence[str] = ()
    dims: Sequence[str] = ()
    nodes: str | None = None
    is_trained: bool = False


def subjects(path: Path, catalog: Catalog, options: ModelOptions, seed: int) -> dict[str, Callable[[], CheckInput]]:
    """Find all that lies under a path, by its place there. A path that is one subject gives one without a name.

    That one is read at once, so that a bad one is reported early.
    """
    if not path.exists():
        raise SetupError(f"there is no {path}")
    read = partial(_subject, catalog=catalog, options=options, seed=seed)
    found = _in_folder(path) if path.is_dir() else [path.with_name(MODEL_FILE) if path.name == FINDING_FILE else path]
    if len(found) == 1 and path in (found[0], found[0].parent, found[0].with_name(FINDING_FILE)):
        subject = read(found[0])
        return {"": lambda: subject}
    siblings = Counter(each.parent for each in found)
    places = [
        each.parent if siblings[each.parent] == 1 and each.is_file() and each.parent != path else each for each in found
    ]
    return {place.relative_to(path).as_posix(): partial(read, each) for place, each in zip(places, found, strict=True)}


def _in_folder(folder: Path) -> list[Path]:
    """List the models under a folder. Raises `SetupError` if it has none, or if it is not clear which one is meant."""
    models, lack = _models_in(folder), f"{folder} is not a finding or a test-data folder: it has no {MODEL_FILE}"
    if not models and (inside := sorted(folder.glob(f"{FINDINGS_FOLDER}/*/{FINDING_FILE}"))):
        raise SetupError(f"{lack}; did you mean {inside[0].parent}?")
    if len(models) > 1 and data_set_folders(folder) and MODEL_FILE not in (each.name for each in models):
        raise SetupError(f"{folder} has several models, such as {models[0].name} and {models[1].name}; name one")
    if not (found := list(_under(folder, set()))):
        raise SetupError(f"{lack}, nor has a folder in it")
    return found


def _under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Find each model at any depth, and whatever may have been meant as one, for its reading to say what is wrong."""
    if folder.resolve() in visited or (is_ours(folder / RESULTS_FILE) and not _models_in(folder)):
        return
    visited.add(folder.resolve())
    models, stored = _models_in(folder), data_set_folders(folder)
    if (folder / FINDING_FILE).exists() or (stored and not models):
        yield folder / MODEL_FILE
        return
    yield from models
    for each in sorted(each for each in folder.iterdir() if not each.name.startswith(_LITTER)):
        if not each.exists():
            yield each  # a link that leads nowhere
        elif each.is_dir() and each not in stored:
            yield from _under(each, visited)


def _models_in(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if _is_model(each) and not each.name.startswith(_LITTER))


def _is_model(path: Path) -> bool:
    """Tell whether a file is a model. A JSON file may hold settings, so its name or its first key must say so."""
    if path.suffix.lower() == ".json" and path.is_file():
        with path.open("rb") as file:
            return path.stem == "model" or bool(re.match(rb'\W*"(ir_version|irVersion|graph)"', file.read(100)))
    return is_model_file(path)


def _subject(model: Path, catalog: Catalog, options: ModelOptions, seed: int) -> CheckInput:
    """Read a model with its data sets, or a finding. With `inputs` or `dims`, only the model is read."""
    folder, is_bare = model.parent, bool(options.inputs or options.dims)
    if model.name == MODEL_FILE and (folder / FINDING_FILE).exists() and not is_bare and options.nodes is None:
        record, case = read_finding(folder)
        if (name := record["requirement"]) not in catalog() and not is_built_in(name):
            raise SetupError(f"{folder} is a finding of {name}, which no installed plugin defines")
        sets = []
        if isinstance(case, GraphCase):
            # Other findings hold the oracle's own answer, which would add nothing.
            sets = [each if name == STORED else replace(each, outputs={}) for each in read_data_sets(model)]
        requirement = TRAINING if name.startswith(TRAINING.id) and not sets else catalog().get(name)
        is_users_model = bool(record.get("holds_users_model", name.startswith("check.")))
        needs_limit = isinstance(details := record.get("details"), dict) and "ulp" in details
        return CheckInput(
            [case],
            _evaluated(sets),
            is_finding=True,
            requirement=requirement,
            is_large=rule_id(name) == LARGE_FINDING,
            is_users_model=is_users_model,
            tolerance=_tolerance(record),
            needs_other=needs_limit or name == AGAINST,
            needs_limit=needs_limit,
        )
    stored = data_set_folders(folder)
    if not stored or is_bare:
        sets = [data_set(model, options.inputs, options.dims, seed, not options.is_trained)]
    elif model.name != MODEL_FILE and len(_models_in(folder)) > 1:
        raise SetupError(f"{folder} has several models; to use its data for this one, add --inputs {stored[0]}")
    else:
        sets = _evaluated(read_data_sets(model, not options.is_trained))
    if options.nodes is not None:
        sets = [in_range(sets[0], options.nodes)]
    return CheckInput([each.case for each in sets], sets)


def _tolerance(record: Mapping[str, Any]) -> Tolerance | None:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return Tolerance(*map(float, record["details"]["tolerance"]))
    return None


def _evaluated(sets: Sequence[DataSet]) -> list[DataSet]:
    """Evaluate the model, so that a backend is not blamed for inputs that it cannot take. The first values are kept."""
    done = list(sets)
    for at, each in enumerate(sets):
        with contextlib.suppress(CannotJudge):
            values = plain_values(with_late_weights(Graph.from_model(inlined(each.case.model))), each.case.inputs)
            done[at] = each if at else replace(each, values=values)
    return done
