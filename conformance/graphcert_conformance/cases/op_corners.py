"""Single nodes, written out, for the options that an operator's own draw never shows to matter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from graphcert.interface.arrays import Array, to_tensor
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder, int64s
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.oracle.case_bounds import case_of
from graphcert.tensors.types import BFLOAT16, FLOAT8_E4M3, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, ElementType


@dataclass(frozen=True)
class Corner:
    """A node of `op.<op>[<type>]`, for backends that reach the opset `since`."""

    op: str
    type: ElementType
    since: int
    operands: Sequence[Array | None]
    attributes: Mapping[str, Any]
    outputs: int = 1
    until: int = DEFAULT_OPSET
    then: str = ""  # an operator that reads the result
    fed: Sequence[int] = (0,)  # the operands that are inputs of the model; the others are constants

    def case(self, newest_opset: int) -> GraphCase:
        builder = Builder(max(self.since, min(newest_opset, self.until)))
        operands = [
            builder.input(f"x{position or ''}", each) if position in self.fed and each is not None else each
            for position, each in enumerate(self.operands)
        ]
        results = builder.op_with_outputs(self.outputs, self.op, *operands, **self.attributes)
        graph = builder.graph([results[0].op(self.then)] if self.then else results)
        return case_of(graph, builder.inputs)


def _floats(*shape: int, type_: ElementType = FLOAT32) -> Array:
    return np.random.default_rng(0).standard_normal(shape).astype(type_.dtype)


_BEYOND_E4M3 = np.array([1.5, 500, -1e6], np.float32)
_ONE, _ZERO_E4M3 = np.ones((), np.float32), np.zeros((), FLOAT8_E4M3.dtype)
# Their quotients are ties in float32, and lie to one side of a tie in float64.
_TENTH = np.array(0.1, np.float32)
_NEAR_TIES = (np.arange(64, dtype=np.float32) + 0.5) * _TENTH
_SPARSE = helper.make_sparse_tensor(to_tensor(_floats(3), "values"), to_tensor(int64s([1, 2, 5]), "places"), [2, 3])
_TRANSFORM = "coordinate_transformation_mode"
_INFINITIES = np.array([-np.inf, 0, np.inf], np.float32)
_POOLED_AT = int64s([0, 1, 3]).reshape(1, 1, 3)
_DOUBLES = _floats(2, 4, 6, type_=FLOAT64)

# Each activation with the factors that it takes. Affine and ScaledTanh have no defaults for them.
_ACTIVATIONS: Sequence[tuple[str, Mapping[str, list[float]]]] = (
    *((name, {}) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")),
    *((name, {}) for name in ("LeakyRelu", "ThresholdedRelu", "Elu", "HardSigmoid")),
    *((name, {"alpha": [0.375]}) for name in ("LeakyRelu", "ThresholdedRelu", "Elu")),
    *((name, {"alpha": [0.375], "beta": [0.625]}) for name in ("HardSigmoid", "Affine", "ScaledTanh")),
)

CORNERS = (
    *(
        Corner(
            op,
            FLOAT32,
            14,
            [_floats(2, 3, 2), _floats(1, 4 * gates, 2), _floats(1, 4 * gates, 4) / 2],
            {"hidden_size": 4, "activations": [name] * count}
            | {f"activation_{key}": values * count for key, values in factors.items()},
        )
        for op, gates, count in (("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
        for name, factors in _ACTIVATIONS
    ),
    *(
        corner
        for saturate in ({"saturate": 0}, {"saturate": 1})
        for corner in (
            Corner("Cast", FLOAT8_E4M3, 19, [_BEYOND_E4M3], {"to": FLOAT8_E4M3.code, **saturate}),
            Corner("CastLike", FLOAT8_E4M3, 19, [_BEYOND_E4M3, _ZERO_E4M3], saturate),
            Corner("QuantizeLinear", FLOAT8_E4M3, 19, [_BEYOND_E4M3, _ONE, _ZERO_E4M3], saturate),
        )
    ),
    Corner("QuantizeLinear", FLOAT32, 23, [_NEAR_TIES, _TENTH], {"precision": FLOAT64.code}),
    Corner("DequantizeLinear", INT8, 23, [np.arange(-4, 4, dtype=np.int8), _ONE], {"output_dtype": FLOAT16.code}),
    Corner("Constant", INT64, 12, [], {"value_int": -7}),
    Corner("Constant", INT64, 12, [], {"value_ints": [3, -7]}),
    # Returned as it is, it comes back sparse from ONNX's own evaluator.
    Corner("Constant", FLOAT32, 11, [], {"sparse_value": _SPARSE}, then="Neg"),
    Corner("Mod", INT32, 11, [np.array([-7, 7, -8], np.int32), np.array([3, -3, -5], np.int32)], {"fmod": 0}),
    *(
        Corner("IsInf", FLOAT32, 11, [_INFINITIES], {"detect_negative": negative, "detect_positive": 1 - negative})
        for negative in (0, 1)
    ),
    Corner("Reshape", FLOAT32, 14, [_floats(2, 0), int64s([0, 0])], {"allowzero": 1}),
    *(
        Corner(
            "Resize",
            FLOAT32,
            18,
            [_floats(1, 1, 2, 4), None, None, int64s([8, 8])],
            {"axes": [2, 3], "keep_aspect_ratio_policy": policy},
        )
        for policy in ("stretch", "not_larger", "not_smaller")
    ),
    # These differ only on an axis that is resized to one element.
    *(
        Corner(
            "Resize",
            FLOAT32,
            13,
            [_floats(1, 1, 4, 5), None, None, int64s([1, 1, 1, 3])],
            {"mode": "linear", _TRANSFORM: transform},
        )
        for transform in ("half_pixel", "pytorch_half_pixel")
    ),
    Corner(
        "Resize",
        FLOAT32,
        11,
        [_floats(1, 1, 7, 8), _floats(0), _floats(0), int64s([1, 1, 3, 5])],
        {_TRANSFORM: "tf_half_pixel_for_nn"},
        until=12,
    ),
    Corner(
        "Resize",
        FLOAT32,
        13,
        [_floats(1, 1, 4, 5), np.array([0, 0, 0.25, 0.25, 1, 1, 0.75, 1], np.float32), None, int64s([1, 1, 3, 3])],
        {"mode": "linear", _TRANSFORM: "tf_crop_and_resize"},
        fed=(0, 1),
    ),
    Corner("ConvTranspose", FLOAT32, 11, [_floats(1, 1, 4), _floats(1, 2, 3)], {"auto_pad": "NOTSET", "pads": [0, 1]}),
    *(
        Corner("MaxUnpool", FLOAT32, 11, [_floats(1, 1, 3), _POOLED_AT, shape], window, fed=fed)
        for shape, window, fed in (
            (None, {"kernel_shape": [2], "strides": [2], "pads": [1, 1]}, (0,)),
            (int64s([1, 1, 7]), {"kernel_shape": [2], "strides": [2]}, (0,)),
            (int64s([1, 1, 7]), {"kernel_shape": [2], "strides": [2]}, (0, 2)),
        )
    ),
    *(
        Corner(op, FLOAT64, 17, operands, {"output_datatype": FLOAT64.code}, fed=())
        for op, operands in (
            *((f"{name}Window", [np.array(8)]) for name in ("Hann", "Hamming", "Blackman")),
            ("MelWeightMatrix", [*map(np.array, (4, 32, 8192)), np.array(310, np.float32), np.array(4000, np.float32)]),
        )
    ),
    # The type of the statistics shows in the further outputs, or in how closely float64 is followed.
    Corner("LayerNormalization", FLOAT32, 17, [_floats(2, 3), _floats(3)], {"stash_type": BFLOAT16.code}, outputs=3),
    Corner("RMSNormalization", FLOAT64, 23, [_DOUBLES, _DOUBLES[0, 0]], {"stash_type": FLOAT64.code}),
    Corner(
        "GroupNormalization", FLOAT64, 21, [_DOUBLES, *_DOUBLES[:, :, 0]], {"num_groups": 2, "stash_type": FLOAT64.code}
    ),
    # With queries of zero the scores are the mask, so that nothing is rounded before the Softmax.
    Corner(
        "Attention",
        FLOAT32,
        23,
        [
            0 * _floats(1, 1, 8, 2),
            _floats(1, 1, 8, 2),
            _floats(1, 1, 8, 2),
            _floats(8, 16) * 4,
            *[_floats(1, 1, 8, 2)] * 2,
        ],
        {"softmax_precision": FLOAT64.code, "qk_matmul_output_mode": 3},
        outputs=4,
    ),
)
