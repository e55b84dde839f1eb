"""Judging the tensors that a vendor's own debugger has dumped, for which nothing is compiled.

A file is `.npy`, `.npz`, `.pb`, or `.raw` or `.bin` with the bare elements. It goes by the name that it holds, or else
by its path in the folder, in which any run of punctuation may stand for any other. A tensor must have the model's own
layout and type, or a type that holds its values exactly.

A node whose operands were all dumped is held to its bounds, in `check.dumped`. Any other tensor is held to an estimate,
from the last dumped ones before it. A failure names the first wrong one, and has no finding.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphcert.estimates.ensemble import percent
from graphcert.estimates.perturbation import Perturber, require_room_to_perturb
from graphcert.interface.arrays import Array, Arrays, overlaid
from graphcert.interface.errors import CannotJudge, SetupError
from graphcert.interface.failure import Failure
from graphcert.modelcheck import blame
from graphcert.modelcheck.node_reports import passed, with_layers
from graphcert.modelcheck.trial import Trial, judged, verdict
from graphcert.models.cutting import folded, label
from graphcert.models.input_files import read_arrays
from graphcert.models.store import TensorStore
from graphcert.models.testdata import read_bytes
from graphcert.ops.graph import needed_for
from graphcert.oracle.evidence import Evidence
from graphcert.results.records import OUTPUTS, Outcome, Verdict
from graphcert.results.text import listed

DUMPED = "check.dumped"
_RAW, _DESCRIBED = (".raw", ".bin"), (".npy", ".npz", ".pb")


def _plain(name: str) -> str:
    """Reduce a name to what is left of it in a file's name."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


def read_dumps(folder: Path, values: Arrays, names: list[str]) -> tuple[Arrays, list[str]]:
    """Read the tensors of these names from a folder, and list the files that are none of them.

    `values` has the shapes and types, which a raw file lacks.
    """
    if not folder.is_dir():
        raise SetupError(f"{folder} is not a folder")
    by_plain, store, others = dict[str, list[str]](), TensorStore(), list[str]()
    for name in names:
        by_plain.setdefault(_plain(name), []).append(name)
    for path in sorted(each for each in folder.rglob("*") if each.suffix.lower() in (*_RAW, *_DESCRIBED)):
        place, is_raw = path.relative_to(folder).with_suffix("").as_posix(), path.suffix.lower() in _RAW
        if path.name.startswith("._") or not path.is_file():
            continue
        for own, array in ({"": None} if is_raw else read_arrays(path)).items():
            tried = ([key] if key in names else by_plain.get(_plain(key), []) for key in (own, place, path.stem) if key)
            if not (found := next(filter(None, tried), [])):
                others.append(own or path.name)
            elif len(found) > 1:
                raise SetupError(f"{path} may hold {found[0]} or {found[1]}; put them into an .npz by their names")
            elif found[0] in store:
                raise SetupError(f"{path} holds {found[0]}, and so does another file; give the folder of one run")
            else:
                store.add([(found[0], _fitted(path, found[0], array, values))])
    if not store:
        example = f", as {_plain(names[0])}.npy would be" if names else ""
        raise SetupError(f"no file in {folder} is named after a tensor of the model{example}")
    return store, others


def _fitted(path: Path, name: str, array: Array | None, values: Arrays) -> Array:
    """Give a dumped tensor the model's type and shape, where that changes no value and no order."""
    if name not in values:
        if array is None:
            raise SetupError(f"{path} has no shape, and that of {name} is not known; dump it as .npy")
        return array
    like = values[name]
    wanted = f"{name} is {like.dtype}{list(like.shape)}"
    if array is None:
        if len(content := read_bytes(path) if like.size else b"") != like.nbytes:
            raise SetupError(f"{path} has {len(content):,} bytes, but {wanted}, which takes {like.nbytes:,}")
        return np.frombuffer(content, like.dtype).reshape(like.shape)
    is_flat = array.ndim == 1 and array.size == like.size
    are_numbers = all(np.can_cast(each.dtype, np.float64, "same_kind") for each in (array, like))
    if are_numbers and (is_flat or array.squeeze().shape == like.squeeze().shape):
        with np.errstate(all="ignore"):
            converted = array.astype(like.dtype, copy=False)
        if converted is array or np.array_equal(converted, array, equal_nan=True):
            return converted.reshape(like.shape)
    raise SetupError(f"{path} holds {array.dtype}{list(array.shape)}, but {wanted}; dump it in the model's form")


def dumped_outcomes(trial: Trial, folder: Path) -> Iterator[Outcome]:
    """Judge each dumped tensor from those before it: by its node's bounds, or across other nodes by an estimate."""
    try:
        graph = trial.graph
    except CannotJudge as gap:
        raise SetupError(f"the dumps of this model cannot be judged: {gap}") from gap
    dumped, others = read_dumps(folder, trial.values, [*trial.tensors, *graph.inputs])
    for name in (name for name in graph.inputs if name in dumped):
        if not np.array_equal(dumped[name], trial.case.inputs[name], equal_nan=True):
            raise SetupError(f"the dumped {name} is not the one that was given with --inputs")
    given = {"", *graph.constants, *graph.inputs}
    direct = [
        node
        for node in graph.nodes
        if all(x in dumped or x in given for x in node.inputs) and all(x in dumped for x in node.outputs if x)
    ]
    part = replace(graph, nodes=tuple(direct), outputs={})
    coverage = blame.judge_nodes(trial, part, dumped, may_run=False)
    wrong = {direct[at].outputs: failure for at, failure in (coverage.poor | coverage.wrong).items()}
    bounded = {name for node in direct for name in node.outputs}
    far = [name for name in trial.tensors if name in dumped and name not in bounded]
    makers = {name: node for node in graph.nodes for name in node.outputs}
    evidence, tolerances = Evidence(), dict[str, float]()
    if far:
        require_room_to_perturb(graph, overlaid(dumped, trial.values))
    for name, ensemble in Perturber(graph, trial.case.inputs, trial.numerics, {}).ensembles(far, restarts=dumped):
        try:
            evidence += ensemble.judge(name, dumped[name])
            tolerances |= {name: ensemble.tolerance} if ensemble.is_decisive else {}
        except Failure as failure:
            summary = f"{failure.summary}, by an estimate. The fault may be in any node since the last dumped tensors"
            wrong[makers[name].outputs] = failure.amended(summary=summary)
    if wrong:
        nodes = [node for node in graph.nodes if node.outputs in wrong]
        lines = [blame.accusation(label(x), wrong[x.outputs], x is nodes[0]) for x in nodes[: blame.LISTED_NODES]]
        failed = verdict(DUMPED, Verdict.FAIL, "\n".join(lines)).result
        yield with_layers(Outcome(replace(failed, cause=wrong[nodes[0].outputs].cause)), part, coverage)
        return
    yield from passed(DUMPED, trial, part, coverage, dumped) if direct else ()
    if far:
        note = f"{len(tolerances)} of {len(far)} further tensors were decided across nodes whose results were not"
        note += f" dumped, by estimates of up to {percent(max(tolerances.values(), default=0))}"
        yield judged("check.segments", evidence, note)
    if others:
        yield verdict("check.unknown-files", Verdict.UNDECIDED, f"the model has no tensor for {listed(others)}")
    unsure = {name for at in (*coverage.loose, *coverage.unjudged) for name in direct[at].outputs}
    unsure |= set(far) - tolerances.keys() - folded(graph).keys()
    left = [
        name for name in graph.outputs if name not in {*dumped, *given} or unsure & needed_for(graph.nodes, [name])[1]
    ]
    if left:
        why = "it was not dumped, or a tensor on the way to it was not decided"
        yield verdict(OUTPUTS, Verdict.UNDECIDED, f"a gross error in {listed(left)} would not have shown: {why}")
