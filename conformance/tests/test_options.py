"""`ci` tries every attribute, each of its values and every optional input, whatever the seed."""

import contextlib
from functools import cache

import onnx
import pytest

from graphcert import Unsupported
from graphcert.interface.program import _RANDOM_OPERATORS
from graphcert.ops import schema
from graphcert.ops.mutations import MisreadValue, choices, mutations
from graphcert.ops.registry import OPERATORS
from graphcert.tensors.draw import Scope
from graphcert_backends.simulator.faults import FAULTS
from graphcert_conformance.cases.op_options import how_shown
from harnessing import catalog, examination, examine, in_process, local, shows_each_option, started

WITH_OPTIONS = [name for name, operator in OPERATORS.items() if mutations(name) and not operator.random]
# Whole numbers that are sizes, axes or types, and so have no list of values.
NUMBERS = {
    *("axis", "batch_axis", "time_axis", "batch_dims", "start", "end", "k", "p", "seed", "ignore_index", "size"),
    *("group", "num_groups", "blocksize", "block_size", "num_outputs", "rotary_embedding_dim", "num_heads"),
    *("q_num_heads", "kv_num_heads", "left_window_size", "right_window_size"),
    *("to", "dtype", "output_dtype", "stash_type", "precision", "softmax_precision"),
    *("output_datatype", "output_type", "dilation", "offset_group", "hidden_size", "chunk_size", "v_num_heads"),
    *("sample_size", "bits", "group_size", "radix", "output_height", "output_width", "sampling_ratio"),
    *("num_scan_inputs", "min_gram_length", "max_gram_length", "max_skip_count"),
}
FREE_TEXT = {"equation", "value_string"}


@cache
def option_cases(op, opset):
    found = []
    for name, requirement in catalog().items():
        if name.startswith(f"cast.power-of-two[{op}-") and opset >= requirement.newest_opset:
            found.append(next(requirement.generated(0, Scope(requirement.newest_opset))))
        if name.startswith(f"op.{op}[") and shows_each_option(requirement):
            with contextlib.suppress(Unsupported):
                found += requirement.option_cases(min(opset, requirement.newest_opset))
    return found


def is_in(mutation, opset):
    """By ONNX's own text, which names each value of an attribute."""
    if not mutation.exists_in(opset):
        return False
    if not (isinstance(mutation, MisreadValue) and isinstance(mutation.value, str)):
        return True
    definition = onnx.defs.get_schema(mutation.op, opset)
    return mutation.value in definition.attributes[mutation.name].description + definition.doc


@pytest.mark.thorough
@pytest.mark.parametrize("newest", [21, 99])
def test_pinned_cases_show_every_mistake_about_an_option(newest):
    missed = []
    for op in WITH_OPTIONS:
        opsets = [opset for opset in schema.versions(op) if opset <= newest]
        for mutation in mutations(op):
            if any(is_in(mutation, opset) for opset in opsets) and not FAULTS[str(mutation)].survives_because:
                missed += [] if any(how_shown(mutation, case) for case in option_cases(op, newest)) else [str(mutation)]
    assert missed == []


@pytest.mark.parametrize("name", ["op.MaxPool[int8]", "op.Conv[float16]", "op.Gemm[bfloat16]"])
def test_the_other_types_get_such_cases_too(name):
    cases, op = catalog()[name].option_cases(21), name[3:].partition("[")[0]
    shown = {each for case in cases for each in mutations(op) if how_shown(each, case)}
    assert {str(each) for each in mutations(op) if not FAULTS[str(each)].survives_because} == set(map(str, shown))


@pytest.mark.thorough
def test_pinned_cases_are_valid():
    for op in WITH_OPTIONS:
        for case in option_cases(op, 99):
            onnx.checker.check_model(case.model, full_check=True)


def test_every_attribute_that_is_a_word_or_a_switch_lists_its_values():
    kinds = onnx.defs.OpSchema.AttrType
    unlisted = {
        f"{op}.{name}"
        for op in OPERATORS
        for opset in schema.versions(op)
        for name, attribute in onnx.defs.get_schema(op, opset).attributes.items()
        if attribute.type in (kinds.STRING, kinds.INT)
        and not choices(op, name)
        and name not in {*NUMBERS, *FREE_TEXT, "value_int"}
    }
    assert unlisted == set()


def test_programs_know_the_same_random_operators_as_the_records():
    assert {name for name, operator in OPERATORS.items() if operator.random} == _RANDOM_OPERATORS


def test_a_refused_option_is_counted_and_leaves_the_operator_supported():
    (result,) = examine(local("NoDilations", isolate="false"), "op.Conv[float32]", effort="ci").values()
    assert (result.verdict, result.unsupported_cases > 0) == ("pass", True)


def test_smoke_leaves_the_options_out_and_ci_catches_them_under_any_seed():
    requirement = catalog()["op.Resize[float32]"]
    with started(
        "simulator:fault=Resize-reads-keep_aspect_ratio_policy-not_larger-as-stretch,isolate=false"
    ) as backend:
        runs = [("smoke", 0), ("ci", 0), ("ci", 1)]
        verdicts = [examination(requirement, backend, *run, reduce=False).run().result.verdict for run in runs]
    assert verdicts == ["pass", "fail", "fail"]


def test_mechanical_faults_are_caught_and_equivalent_ones_are_not():
    names = [
        "QLinearConv-ignores-strides",
        "QLinearConv-ignores-kernel_shape",
        "Pad-drops-axes",
        "Bernoulli-ignores-seed",
    ]
    done = in_process("faults", *names)
    assert (done.status, "3 of 3 faults were caught" in done.out, "equivalent: " in done.out) == (0, True, True)
