"""Which nodes of com.microsoft are valid, and results of which a schema leaves a part open."""

import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphcert.generate import structured
from graphcert.generate.validation import validated
from graphcert.interface.errors import InvalidGraph, Unsupported
from graphcert.ops import custom
from graphcert.ops.registry import FOREIGN
from graphcert.reduce.smaller_graphs import size_of, variants
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32
from graphcert.testing import Failure, GraphCase, check, judge
from graphcert_backends.microsoft import OPERATORS
from harnessing import catalog, examination, examine, model, started

custom.load_plugins()


@pytest.fixture(scope="module")
def onnxruntime():
    with started("onnxruntime") as backend:
        yield backend


QUICK = [(name, [1]) for name in ("GroupQueryAttention", "MatMulNBits", "FusedMatMul", "BiasGelu")]
THOROUGH = [
    pytest.param(name, range(1, 7), marks=pytest.mark.thorough)
    for name in ("MatMulNBits", *(x.name for x in OPERATORS))
]


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "seeds"), QUICK + THOROUGH)
def test_onnxruntime_takes_every_variant_on_the_way_to_the_smallest(onnxruntime, name, seeds):
    for seed in seeds:
        case = first = structured.foreign_node(Draw.seeded(seed, 21), FOREIGN[f"com.microsoft.{name}"], FLOAT32).case
        while True:
            built = [variant for build in variants(case) if (variant := build())]
            for variant in built:
                # Its QMoE has a waived bug where the shares are not normalised, so there it need only take the node.
                is_normalised = custom.read_model(variant.model).nodes[0].get("normalize_routing_weights")
                check(onnxruntime, variant) if name != "QMoE" or is_normalised else onnxruntime.answers(variant)
            # The last measure is that of the values, which would take many more steps.
            if not (smaller := [each for each in built if size_of(each)[:-1] < size_of(case)[:-1]]):
                break
            case = min(smaller, key=lambda each: size_of(each)[-3:]) if seed % 2 else smaller[0]
        assert size_of(case) < size_of(first)


def ones(*shape):
    return np.ones(shape, np.float32)


def node(op, *arrays, outputs="y", **attributes):
    """A case of one node. Whole numbers that are not yet arrays become int32."""
    given = {
        f"x{at}": x if isinstance(x, np.ndarray) else np.array(x, np.int32)
        for at, x in enumerate(arrays)
        if x is not None
    }
    declared = ", ".join(
        f"{x.dtype.name.replace('float32', 'float')}{list(x.shape) or ''} {name}" for name, x in given.items()
    )
    inputs = ", ".join(name if name in given else '""' for name in (f"x{at}" for at in range(len(arrays))))
    written = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    text = f"({declared}) => (float[?] y) {{ {outputs} = com.microsoft.{op} {written and f'<{written}>'} ({inputs}) }}"
    return custom.read_model(model(text, domain="com.microsoft")), given


def group_query(size=16, batch=1, new=1, last=3, total=4, table=(8, 8), heads=2, shared=1, outputs="y, k, v"):
    cache, angles = ones(batch, shared, 3, size), ones(*table) if table else None
    operands = [ones(batch, new, size * (heads + 2 * shared)), None, None, cache, cache, [last] * batch, total]
    rotary = {"do_rotary": int(bool(table)), "num_heads": heads, "kv_num_heads": shared}
    return node("GroupQueryAttention", *operands, angles, angles, outputs=outputs, **rotary)


def attention(mask=(2,), added=(1, 1, 2, 2), heads=2, outputs="y"):
    return node(
        "Attention", ones(1, 2, 3), ones(3, 12), ones(12), mask, None, ones(*added), outputs=outputs, num_heads=heads
    )


def multi_head(past_value=(1, 2, 1, 2), outputs="y, k, v"):
    past = ones(1, 2, 1, 2), past_value and ones(*past_value)
    return node("MultiHeadAttention", *[ones(1, 2, 4)] * 3, None, None, None, *past, outputs=outputs, num_heads=2)


def embedding(ids=((0, 1),), segment_ids=None, beta=(2,), mask=((1, 0),)):
    tables = ones(2, 2), ones(2, 2), None
    return node(
        "EmbedLayerNormalization", ids, segment_ids, *tables, ones(2), beta and ones(*beta), mask, outputs="y, n"
    )


def n_bits(size=16, scales=(2, 1), bits=4):
    packed = np.zeros((2, 1, size * bits // 8), np.uint8)
    return node("MatMulNBits", ones(1, 8), packed, ones(*scales), K=8, N=2, bits=bits, block_size=size)


def fused(batch=(2,)):
    return node("FusedMatMul", ones(2, 2, 2), ones(*batch, 2, 2), transBatchA=1)


def skip_norm(skip=(2, 2)):
    return node("SkipLayerNormalization", ones(2, 2), ones(*skip), ones(2))


# Each changes a node that is valid by default.
FORBIDDEN = [
    (group_query, {"total": 1}, "seqlens_k must be below total_sequence_length"),
    (group_query, {"last": -1}, "seqlens_k must be"),
    (group_query, {"new": 2, "last": 0, "total": 5}, "seqlens_k must be"),
    (group_query, {"total": 5}, "total_sequence_length must be from 1 to 4"),
    (group_query, {"new": 3}, "fit in the past"),
    (group_query, {"new": 2, "batch": 2, "last": 4, "total": 5}, "at most 2, since only a single sequence"),
    (group_query, {"table": (3, 8)}, "at most 3, since cosines has no more rows"),
    (group_query, {"size": 1, "table": None}, "multiple of 8"),
    (group_query, {"size": 8, "table": (8, 4)}, "multiple of 16"),
    (group_query, {"table": (8, 4)}, "cosines must cover"),
    (group_query, {"heads": 3, "shared": 2}, "multiple of kv_num_heads"),
    (group_query, {"outputs": "y, k"}, "must come together"),
    (attention, {"mask": [3]}, "mask must be from 0 to 2"),
    (attention, {"mask": [[1, 2]]}, "mask must be from 0 to 1"),
    (attention, {"mask": np.array([2], np.int64)}, "mask must be int32"),
    (attention, {"added": (1, 1, 1, 2)}, "added has shape"),
    (attention, {"heads": 0}, "does not split"),
    (attention, {"outputs": "y, present"}, "must come together"),
    (multi_head, {"past_value": None}, "must come together"),
    (multi_head, {"outputs": "y, k"}, "must come together"),
    (embedding, {"ids": [[0, -1]]}, "ids must be from 0 to 1"),
    (embedding, {"mask": [[1, 2]]}, "mask must be from 0 to 1"),
    (embedding, {"segment_ids": [[0, 0]]}, "must come together"),
    (embedding, {"beta": None}, "lacks beta"),
    (n_bits, {"size": 8}, "at least 16"),
    (n_bits, {"bits": 1}, "bits must be"),
    (n_bits, {"scales": (1, 2)}, "scales has shape"),
    (fused, {"batch": ()}, "transBatch needs"),
    (skip_norm, {"skip": (1, 2, 2)}, "skip has shape"),
]


@pytest.mark.parametrize(("make", "change", "reason"), FORBIDDEN)
def test_a_node_that_onnxruntime_forbids_is_invalid(make, change, reason):
    assert validated(*make()).is_defined
    with pytest.raises(InvalidGraph, match=reason):
        validated(*make(**change))


def test_only_the_spare_room_of_a_cache_is_left_open():
    case = validated(*group_query(last=1, total=2, table=(2, 8), outputs="o, k, y")).case
    cache = ones(1, 1, 3, 16)
    cache[:, :, 2] = np.nan
    assert judge(case.model, case.inputs, {"y": cache}).decided == 32
    with pytest.raises(Failure):
        judge(case.model, case.inputs, {"y": cache[:, :, ::-1]})


@pytest.mark.parametrize("shape", [(0, 0, 0), (2, 0, 8), (0, 1, 8)])
def test_an_omitted_projection_gives_its_bias(onnxruntime, shape):
    operands = np.full((3, 16), np.nan, np.float32), np.zeros(shape, np.uint8), ones(0), None, None, np.float32([2, 3])
    case = validated(*node("MatMulNBits", *operands, K=16, N=2, bits=4, block_size=16)).case
    assert check(onnxruntime, case).decided == 6
    with pytest.raises(Failure):
        judge(case.model, case.inputs, {"y": np.zeros((3, 2), np.float32)})


@pytest.mark.parametrize(
    ("mask", "right", "wrong"), [([[1, 1, 0, 0]], [2], [1, 3]), ([[1, 0, 1, 1]], [1, 3], [0, 4]), (None, [0, 4], [5])]
)
def test_the_mask_index_is_the_position_of_the_first_zero_or_the_number_of_words(mask, right, wrong):
    inputs = {"ids": np.zeros((1, 4), np.int32), "t": ones(4, 2), "g": ones(2)} | (
        {"m": np.int32(mask)} if mask else {}
    )
    case = model(
        f"""(int32[1,4] ids, float[4,2] t, float[2] g {", int32[1,4] m" if mask else ""}) => (int32[1] n) {{
            y, n = com.microsoft.EmbedLayerNormalization(ids, "", t, t, "", g, g {", m" if mask else ""}) }}""",
        domain="com.microsoft",
    )
    for index in right:
        judge(case, inputs, {"n": np.int32([index])})
    for index in wrong:
        with pytest.raises(Failure):
            judge(case, inputs, {"n": np.int32([index])})


def test_dropouts_mask_is_free_until_opset_12(onnxruntime):
    text, inputs = "(float[2] x) => (float[2] y, bool[2] m) { y, m = Dropout(x) }", {"x": np.float32([1, 2])}
    answer = {"y": inputs["x"], "m": np.array([False, True])}
    for opset in (10, 11):
        assert check(onnxruntime, GraphCase(model(text, opset), inputs)).decided
        assert judge(model(text, opset), inputs, answer).decided
    for opset, wrong in ((12, answer), (10, answer | {"y": np.float32([0, 4])})):
        with pytest.raises(Failure):
            judge(model(text, opset), inputs, wrong)


WRONG_SUM = """
from graphcert_backends.onnxruntime import OnnxRuntime

class WrongSum(OnnxRuntime):
    def compile(self, model):
        run, sums = super().compile(model), {name for node in model.graph.node for name in node.output[3:]}
        return lambda inputs: {name: 2 * y if name in sums else y for name, y in run(inputs).items()}
"""


def test_a_wrong_sum_of_a_skip_normalization_fails():
    Path("adapter.py").write_text(WRONG_SUM)
    results = examine(
        "local:factory=adapter.py:WrongSum,isolate=false", "domain.operator[com.microsoft.Skip", effort="ci"
    )
    assert [each.verdict for each in results.values()] == ["fail"] * 4


@pytest.mark.parametrize("flaw", ["invalid", "without a rule"])
def test_an_operator_that_does_not_take_some_of_its_own_examples_is_an_error(onnxruntime, monkeypatch, flaw):
    name, original = "com.microsoft.BiasGelu", next(each for each in OPERATORS if each.name == "BiasGelu")

    def examples(rng, dtype):
        proto, arrays = original.examples(rng, dtype)
        flawed = [arrays[0], ones(2, 2)] if flaw == "invalid" else [*arrays, ones(1)]
        return proto, flawed if rng.random() < 0.5 else arrays

    record = custom._record(name, replace(original, examples=examples))
    monkeypatch.setitem(FOREIGN, name, record)
    result = examination(catalog()[f"domain.operator[{name}-float32]"], onnxruntime, "ci", seed=0).run().result
    assert (result.verdict, "does not take its own example" in result.message) == ("error", True)


def test_onnxruntime_agrees_with_the_rule_for_qmoe_where_the_shares_are_normalised(onnxruntime):
    decided = 0
    for seed in range(24):
        drawn = structured.foreign_node(Draw.seeded(seed, 21), FOREIGN["com.microsoft.QMoE"], FLOAT32)
        with contextlib.suppress(Unsupported):
            if drawn.graph.nodes[0].get("normalize_routing_weights"):
                decided += bool(check(onnxruntime, drawn.case).decided)
    assert decided >= 5


@pytest.mark.parametrize("seed", range(12))
def test_a_product_of_packed_weights_is_that_of_the_weights_unpacked_whole(seed):
    drawn = structured.foreign_node(Draw.seeded(seed, 21), FOREIGN["com.microsoft.MatMulNBits"], FLOAT32)
    (product,) = drawn.graph.nodes
    a, packed, scales, zeros, _, bias = (drawn.values.get(name) for name in (*product.inputs, "", "", "")[:6])
    bits, size = product.get("bits"), product.get("block_size")

    def codes(x):
        return np.unpackbits(x, -1, bitorder="little").reshape(len(x), -1, bits) @ 2 ** np.arange(bits)

    zeros = (
        2 ** (bits - 1) if zeros is None else codes(zeros)[:, : scales.shape[1]] if zeros.dtype == np.uint8 else zeros
    )
    weights = (codes(packed) - np.broadcast_to(zeros, scales.shape).repeat(size, 1)) * scales.repeat(size, 1)
    y = np.float32(a @ weights[:, : a.shape[-1]].T + (0 if bias is None else bias))
    judge(drawn.case.model, drawn.case.inputs, {product.outputs[0]: y})
    with pytest.raises(Failure):
        judge(drawn.case.model, drawn.case.inputs, {product.outputs[0]: -y})
