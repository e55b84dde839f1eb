"""Our gradients against those of torch's own functions, which share no formula with ONNX's function bodies."""

import numpy as np
import pytest

from graphcert import Observe, Optimizer, Program
from graphcert.interface import names
from graphcert.ops.builder import Builder, int64s
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.microbatch import micro_batch
from graphcert_conformance.cases.gradient import DIFFERENTIATED

torch = pytest.importorskip("torch")
F, held = torch.nn.functional, torch.from_numpy

LABELS, CLASS_WEIGHTS = np.array([[0, 2], [1, 1], [2, -5]]), np.float32([0.5, 1, 2])
INDICES, MASK = np.array([[0, 2, 2], [1, 1, 0]]), np.tril(np.ones((3, 5), bool), 1)
COS, SIN = (f(np.arange(6, dtype=np.float32).reshape(1, 3, 2)) for f in (np.cos, np.sin))
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 0]}
HEADS = [(2, 4, 3, 2), (2, 2, 5, 2), (2, 2, 5, 3)]


def case(op, shapes, theirs, *constants, outputs=1, **attributes):
    return pytest.param(op, shapes, theirs, constants, outputs, attributes, id=op)


def rotated(x, is_interleaved):
    """As a product of complex numbers."""
    parts = (x[..., ::2], x[..., 1::2]) if is_interleaved else x.chunk(2, -1)
    turned = torch.complex(*parts) * torch.complex(held(COS), held(SIN))
    return torch.view_as_real(turned).flatten(-2) if is_interleaved else torch.cat([turned.real, turned.imag], -1)


def attention(**options):
    return lambda *operands: F.scaled_dot_product_attention(*operands, enable_gqa=True, **options)


def losses(op, function):
    for how in ("mean", "sum", "none"):

        def loss(x, reduction=how):
            return function(x, held(LABELS), held(CLASS_WEIGHTS), ignore_index=-5, reduction=reduction)

        yield case(op, [(3, 3, 2)], loss, LABELS, CLASS_WEIGHTS, reduction=how, ignore_index=-5)


CASES = [
    case("LayerNormalization", [(2, 3, 4), (3, 4), (3, 4)], lambda x, *w: F.layer_norm(x, (3, 4), *w), axis=1),
    case("RMSNormalization", [(2, 3, 4), (4,)], lambda x, w: F.rms_norm(x, (4,), w, 1e-5)),
    case("GroupNormalization", [(2, 4, 3), (4,), (4,)], lambda x, *w: F.group_norm(x, 2, *w), num_groups=2),
    case("InstanceNormalization", [(2, 3, 4), (3,), (3,)], lambda x, *w: F.instance_norm(x, None, None, *w)),
    case(
        "BatchNormalization",
        [(4, 3, 2), (3,), (3,)],
        lambda x, *w: F.batch_norm(x, None, None, *w, training=True),
        *(CLASS_WEIGHTS, CLASS_WEIGHTS),
        outputs=3,
        training_mode=1,
    ),
    *(case("LpNormalization", [(3, 4)], lambda x, p=p: F.normalize(x, p, 0), axis=0, p=p) for p in (1, 2)),
    case("Gelu", [(9,)], F.gelu),
    case("Gelu", [(9,)], lambda x: F.gelu(x, approximate="tanh"), approximate="tanh"),
    *(case(op, [(9,)], getattr(torch, op.lower())) for op in ("Erf", "Sin", "Cos", "Reciprocal")),
    *(case(op, [(19,)], getattr(F, op.lower())) for op in ("Softplus", "HardSwish")),
    case("LeakyRelu", [(9,)], lambda x: F.leaky_relu(x, 0.25), alpha=0.25),
    case("Clip", [(19,)], lambda x: x.clamp(-1, 2), np.float32(-1), np.float32(2)),
    case("Split", [(2, 5)], lambda x: x.split([1, 2, 2], 1), int64s([1, 2, 2]), outputs=3, axis=1),
    case("Concat", [(2, 1), (2, 3)], lambda *parts: torch.cat(parts, 1), axis=1),
    case("Slice", [(7, 2)], lambda x: x[1:6:2], *map(int64s, ([1], [6], [0], [2]))),
    case("Tile", [(2, 3)], lambda x: x.repeat(2, 3), int64s([2, 3])),
    case("Trilu", [(3, 4)], lambda x: x.tril(1), np.array(1), upper=0),
    case("Gather", [(4, 2)], lambda x: F.embedding(held(INDICES), x), INDICES),
    case("GatherElements", [(2, 4)], lambda x: x.gather(1, held(INDICES)), INDICES, axis=1),
    case("GatherND", [(2, 3, 3, 2)], lambda x: x[tuple(held(INDICES).T)], INDICES),
    case("MatMul", [(2, 1, 2, 3), (3, 3, 2)], torch.matmul),
    case("Gemm", [(2, 3), (4, 3), (4,)], F.linear, transB=1),
    case("Conv", [(1, 4, 7, 6), (2, 2, 3, 2), (2,)], lambda *x: F.conv2d(*x, 2, 0, 1, 2), group=2, strides=[2, 2]),
    case("Einsum", [(2, 3, 4), (2, 5, 4)], lambda *x: torch.einsum("bqd,bkd->bqk", *x), equation="bqd,bkd->bqk"),
    case("Attention", HEADS, attention(scale=0.5), scale=0.5),
    case("Attention", HEADS, attention(is_causal=True), is_causal=1),
    case("Attention", HEADS, attention(attn_mask=held(MASK)), MASK),
    *(case("RotaryEmbedding", [(1, 2, 3, 4)], lambda x, i=i: rotated(x, i), COS, SIN, interleaved=i) for i in (0, 1)),
    case("Flatten", [(2, 3, 2)], lambda x: x.flatten(1)),
    case("CastLike", [(3,)], lambda x: x.float(), np.float32(1)),
    *(case(f"ReduceL{p}", [(2, 3)], lambda x, p=p: x.norm(p, 1, True), int64s([1])) for p in (1, 2)),
    case("ReduceSumSquare", [(2, 3)], lambda x: x.square().sum(1, True), int64s([1])),
    case("Softmax", [(2, 3, 2)], lambda x: x.softmax(1), axis=1),
    case("LogSoftmax", [(2, 3, 2)], lambda x: x.log_softmax(1), axis=1),
    case("MaxPool", [(1, 2, 6, 4)], lambda x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0), 1, True), ceil_mode=1, **WINDOW),
    *(
        case(
            "AveragePool",
            [(1, 2, 5, 4)],
            lambda x, counts=counts: F.avg_pool2d(x, (3, 2), (2, 1), (1, 0), count_include_pad=counts),
            count_include_pad=int(counts),
            **WINDOW,
        )
        for counts in (False, True)
    ),
    case("LpPool", [(1, 2, 5)], lambda x: F.lp_pool1d(x, 2, 3, 1), kernel_shape=[3]),
    case("GlobalAveragePool", [(2, 2, 3, 2)], lambda x: F.adaptive_avg_pool2d(x, 1)),
    case("GlobalMaxPool", [(2, 2, 3, 2)], lambda x: F.adaptive_max_pool2d(x, 1)),
    *losses("NegativeLogLikelihoodLoss", F.nll_loss),
    *losses("SoftmaxCrossEntropyLoss", F.cross_entropy),
]


@pytest.mark.parametrize(("op", "shapes", "theirs", "constants", "outputs", "attributes"), CASES)
def test_gradients_are_those_of_autograd(op, shapes, theirs, constants, outputs, attributes):
    rng, builder = np.random.default_rng(0), Builder(23)
    inputs = {f"x{at}": 2 * rng.standard_normal(shape, np.float32) for at, shape in enumerate(shapes)}
    operands = [held(x).requires_grad_() for x in inputs.values()]
    expected = theirs(*operands)
    expected = expected if isinstance(expected, tuple) else [expected]
    weights = [rng.standard_normal(tuple(y.shape), np.float32) for y in expected]
    sum((y * torch.tensor(w)).sum() for y, w in zip(expected, weights, strict=True)).backward()

    fed = [builder.input(name, x) for name, x in inputs.items()]
    results = builder.op_with_outputs(outputs, op, *fed, *map(np.asarray, constants), **attributes)
    first, *rest = ((y * np.asarray(w)).sum() for y, w in zip(results, weights, strict=False))
    model = builder.graph([sum(rest, first).named("loss")]).to_model()
    observe = {names.gradient(name): Observe() for name in inputs}
    batch = micro_batch(Program(model, loss="loss", weights=[], optimizer=Optimizer("sgd"), observe=observe))
    ours = Evaluator().outputs(batch, {**builder.constants, **inputs, names.SCALE_IN_USE: np.ones((), np.float32)})
    for name, operand in zip(observe, operands, strict=True):
        assert operand.grad.any()
        np.testing.assert_allclose(ours[name], operand.grad.numpy(), rtol=1e-4, atol=2e-5)


def test_each_operator_of_the_gradient_family_has_a_case():
    assert {each.values[0] for each in CASES} >= set(DIFFERENTIATED)
