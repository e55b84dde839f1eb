"""Inputs for a user's model: read from the files that they name, and generated for the rest.

The data sets beside a model are used unless `--inputs` or `--dim` is given. Their tensors go by the names that they
hold, if those are exactly the model's, and otherwise by the files' numbers. Other inputs are generated:

- Floats: Standard normal. If that makes an output NaN or infinite, three positive ranges are tried.
- An integer with `position` or `pos` in its name: Counts along its last axis, from the length of the `past` dimension
  or from 0.
- One with `mask` in its name: Ones, with zeros at the end of the last row.
- Indices into a table, also by way of arithmetic or slices: Cover the table.
- Bytes, and other booleans: Random.
- Other integers: From -9 to 9, or a narrower range that the model takes; from 2 to 5 if there are at most four. Failing
  that, all 1 or all 0, with a note.

If generated values contradict a shape that the model declares, the status is 2. Give those inputs yourself.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from onnx import ModelProto

from graphcert.interface.arrays import Array, Arrays, fed_inputs
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import SEQUENCE, tensors_in
from graphcert.interface.errors import CannotJudge, SetupError
from graphcert.interface.room import require_room
from graphcert.models.cutting import with_late_weights
from graphcert.models.decoders import Decoder, agreeing_lengths, is_mask, length_inputs, reads_lengths, unreached
from graphcert.models.input_files import read_input_files
from graphcert.models.integers import filled, is_constant, with_varied_integers
from graphcert.models.lengths import suitable_lengths, with_named_lengths
from graphcert.models.limits import MOST_AT_ONCE
from graphcert.models.rehearsal import Rehearsal, is_whole
from graphcert.models.repairs import declare_inputs, declare_outputs, lacks_shape
from graphcert.models.testdata import DataSet, objections_to, read_repaired_model, require_fitting_inputs
from graphcert.models.values import Unsuitable
from graphcert.ops.functions import inlined
from graphcert.ops.graph import Graph, TensorType, needed_for
from graphcert.tensors.rounding import store
from graphcert.tensors.types import type_nested

_NORMAL = "standard normal"
_Floats = Callable[[Generator, tuple[int, ...]], Array]
# Tried in turn, until the outputs are finite.
_FLOATS: dict[str, _Floats] = {
    _NORMAL: lambda rng, shape: rng.standard_normal(shape),
    "between 0.1 and 0.9": lambda rng, shape: rng.uniform(0.1, 0.9, shape),
    "between 1.1 and 2": lambda rng, shape: rng.uniform(1.1, 2, shape),
    "between 0.001 and 0.01": lambda rng, shape: rng.uniform(0.001, 0.01, shape),
}


def data_set(path: Path, files: Sequence[str], dims: Sequence[str], seed: int, for_check: bool = False) -> DataSet:
    """Read a model, and give it inputs from `files` (FILE or NAME=FILE) or generated ones.

    `dims` are NAME=N. Raises `SetupError` for whatever does not fit.
    """
    model, notes, weights = read_repaired_model(path, for_check)
    names = fed_inputs(model)
    given = read_input_files(files, names, [value.name for value in model.graph.input if value.name not in names])
    if given:
        notes += declare_inputs(model, given)
    notes += _guess_shapes(model, path)
    objections = objections_to(model, path, for_check)
    try:
        graph = with_named_lengths(with_late_weights(Graph.from_model(inlined(model))))
    except CannotJudge as gap:
        raise SetupError(f"{path} cannot be checked: {gap}") from gap
    if decoder := Decoder.of(graph):
        graph, dims = decoder.with_total_length(dims)
    # These follow from the lengths, and no other values would agree with those.
    settled = length_inputs(graph)
    if decoder and reads_lengths(graph):
        settled.update(filter(is_mask, graph.inputs))
    switches = {name for name in graph.inputs if decoder and "use_cache" in name} - given.keys()

    def rehearse(lengths: Mapping[str, int], kind: str = _NORMAL) -> Rehearsal:
        floats = partial(_FLOATS[kind], np.random.default_rng(seed))
        inputs = {
            name: given[name] if name in given else _generated(name, declared, lengths, floats)
            for name, declared in graph.inputs.items()
        }
        inputs |= {name: filled(inputs[name], bool(decoder and lengths[decoder.past])) for name in switches}
        require_fitting_inputs(GraphCase(model, inputs), path)
        integers = [name for name, x in inputs.items() if name not in {*given, *settled, *switches} and is_whole(x)]
        try:
            return _with_ones_or_zeros(graph, inputs, integers)
        except Unsuitable as refusal:
            agreeing = agreeing_lengths(
                refusal.node, refusal.shapes, graph, {x: inputs[x] for x in settled - given.keys()}
            )
            if not agreeing:
                raise
        return _with_ones_or_zeros(graph, inputs | agreeing, integers)

    lengths, run, changes = suitable_lengths(graph, given, dims, decoder.usual_lengths if decoder else {}, rehearse)
    best, made_up = _NORMAL, graph.inputs.keys() - given.keys()
    for kind in list(_FLOATS)[1:] if made_up - set(run.integers) else ():
        if run.finite_share < 1 and (other := rehearse(lengths, kind)).finite_share > run.finite_share:
            best, run = kind, other
    if best != _NORMAL:
        changes.append(f"the generated floats are {best}, since normal ones make the outputs NaN or infinite")
    past = min((n for name, n in lengths.items() if "past" in name.lower()), default=0)
    run = with_varied_integers(run, past, np.random.default_rng([seed, 1]))
    if run.objection and any(node is run.objection.node for node in run.readers):
        raise SetupError(f"{run.objection}; give real values with --inputs, since those are generated")
    constant = [name for name in run.integers if is_constant(run.inputs[name])]
    changes += [f"the generated {name} is constant, which can hide errors; give it with --inputs" for name in constant]
    changes += unreached(graph, decoder, lengths) if made_up else []
    case, values = GraphCase(model, run.inputs), run.values if run.is_current else None
    return DataSet("", case, {}, notes + changes, constant, bool(made_up), objections, weights, values, decoder)


def _with_ones_or_zeros(graph: Graph, inputs: Arrays, integers: list[str]) -> Rehearsal:
    """Rehearse on ones, which are valid as counts and divisors. A table of one row needs zeros in their place."""
    try:
        return Rehearsal(graph, inputs, integers)
    except Unsuitable as refusal:
        _, used = needed_for(graph.nodes, refusal.node.inputs[1:])
        if ones := [name for name in integers if name in used and tensors_in(inputs[name])[0].any()]:
            with contextlib.suppress(SetupError):
                zeros = {name: filled(inputs[name], 0) for name in ones}
                return _with_ones_or_zeros(graph, {**inputs, **zeros}, integers)
        raise


def _guess_shapes(model: ModelProto, path: Path) -> list[str]:
    """Take an input without a shape for rows that fit the matrix it is multiplied by. Return a note on each guess."""
    matrices = {tensor.name: tensor.dims for tensor in model.graph.initializer if len(tensor.dims) == 2}
    matmuls = [node for node in model.graph.node if node.op_type == "MatMul"]
    notes, fed = [], fed_inputs(model)
    for value in model.graph.input:
        if value.name in fed and lacks_shape(value):
            products = (node for node in matmuls if node.input[:1] == [value.name])
            length = next((matrices[name][0] for node in products for name in node.input[1:] if name in matrices), None)
            if length is None:
                raise SetupError(f"{path}: input {value.name} has no shape; give it as --inputs {value.name}=FILE")
            value.type.tensor_type.shape.dim.add()
            value.type.tensor_type.shape.dim.add(dim_value=length)
            notes.append(f"{value.name} had no shape, and was taken for rows of {length}")
    return [*notes, *declare_outputs(model)] if notes else []


def _generated(
    name: str, declared: TensorType, lengths: Mapping[str, int], floats: Callable[[tuple[int, ...]], Array]
) -> Array:
    """Make floats, or ones for other types. A sequence gets two tensors, and an optional is filled."""
    type_, sizes = declared
    if nesting := type_.nesting:
        inner = TensorType(type_nested(nesting.inner), (4,) if sizes is None else sizes)
        return nesting.holding(
            _generated(name, inner, lengths, floats) for _ in range(1 + (nesting.kinds[0] == SEQUENCE))
        )
    shape = tuple(lengths[size] if isinstance(size, str) else size or 0 for size in sizes or ())
    if np.prod(shape, dtype=float) > MOST_AT_ONCE:
        raise SetupError(f"input {name} would have shape {list(shape)}, which is too large to generate")
    require_room(24 * np.prod(shape, dtype=float), f"input {name} of shape {list(shape)}")
    return store(np.asarray(floats(shape)), type_) if type_.is_float else np.ones(shape, type_.dtype)
