"""The files that hold records. Their order is that in which generators number the operators.

ONNX leaves these elements open, so they are not judged, and generators avoid them:

- Integer overflow, integer division by zero, and a float cast to an integer type that cannot hold it.
- NaN in Min, Max, Clip, Sign, MaxPool, the ordering operators, and activations with a corner; NaN cast to float4.
- An infinity in Gelu, Mish, HardSwish or Softsign, where the formula and its limit differ. Special operands of Pow.
- BitShift by the width or more before opset 28, and BitCast of a zero or NaN.
- NaN or an infinity in Gemm's C when beta is 0, before opset 29, and how far one spreads in an interpolating Resize.

Here each reading is accepted, and nothing between them:

- Clip of an infinity, with no limit on that side: The infinity, or the largest value.
- A tie in MaxPool's indices: Any of the tied places.
- An unsorted TopK: The right values in any order, and the right indices in any order.
- A place that Scatter writes twice without a reduction: Any of its updates. Beyond 256 to one place, it is not judged.
- Mod of floats: The exact remainder, or ONNX's formula step by step. With `fmod=1`, the formula only from opset 28. In
  float64, anything between the two.
- ReduceMean of integers: Either neighbour.
- ReduceL2: The root may be taken in float32, as in its function body.
- BatchNormalization: Dividing by the deviation before or after scaling.
- An Attention mask whose last axis has length 1: At opset 23 it broadcasts. From 24 it may also be padded.
- AveragePool with `ceil_mode` and `count_include_pad`: What reaches beyond the padding counts, or does not. ONNX's
  tests have both.
- Resize by a scale that gives a fractional length: The scale as given, or the ratio of the two lengths. With
  `align_corners`, the length before or after rounding. An axis that keeps its length may be left alone.
- RoiAlign with `mode="max"`: The largest sample, as in the text, or the largest weighted pixel, as in ONNX's tests.
- Cubic GridSample with `padding_mode="border"`: The location is clamped, or each pixel around it.
- A recurrent layer beyond a sequence's length: Zeros, or the last state.
- LSTM's `clip` and `input_forget`: The cell is clipped before its activation, or not. Either gate follows from the
  other.
- `activation_alpha`, `activation_beta`: One for each activation that takes it, or one for each activation.
- A recurrent layer, RoiAlign or GridSample in 16 bits: Worked out in float32, or in the type itself.
- A fraction cast to a 4-bit or 2-bit integer: Nearest-even, as on ONNX's page about them, or truncated, as in its
  evaluator.
- An infinity cast to a `fnuz` float8 before opset 24: NaN, or the largest value.

And these cannot be judged at all: a pool window that starts beyond the input before opset 22, interpolation of
integers, a cropping Resize without `sizes`, NaN in Unique, equal scores in NonMaxSuppression where their order matters,
and a shape, index or choice of boxes that depends on rounding. Regions are generated only inside the image.

Two function bodies are no reading, since they contradict ONNX's own shape inference: Celu's on a scalar, and
LayerNormalization's on a scale that only broadcasts. Bernoulli's is inverted, and CastLike's drops `round_mode`.

A node is judged only by the rule for its own version. There is none for an attribute that its opset lacks, for an opset
beyond 29 whichever onnx is installed, or for a version that had been replaced by opset 7. GroupNormalization starts at
opset 21.
"""

from graphcert.ops.families import (
    activations,
    attention,
    bitwise,
    by_body,
    casts,
    control_flow,
    convolution,
    earlier,
    einsum,
    elementwise,
    grid_sample,
    indexing,
    layout,
    logic,
    losses,
    movement,
    multinomial,
    normalization,
    ordering,
    packed_blocks,
    packed_products,
    pooling,
    preview_optimizers,
    products,
    quantization,
    quantized,
    random,
    recurrent,
    reductions,
    regions,
    resize,
    scans,
    scattering,
    selection,
    sequences,
    shapes,
    softmax,
    spectra,
    standardization,
    steps,
    transcendental,
    transposed,
)

FAMILIES = (
    *(activations, attention, bitwise, by_body, casts, control_flow, convolution, earlier, einsum, elementwise),
    *(grid_sample, indexing, layout, logic, losses, movement, multinomial, normalization, ordering, packed_blocks),
    *(pooling, preview_optimizers, products, quantization, quantized, random, recurrent, reductions, regions, resize),
    *(scans, scattering, selection, sequences, shapes, softmax, spectra, standardization, steps, transcendental),
    *(transposed, packed_products),
)
RECORDS = [earlier.with_earlier(operator) for family in FAMILIES for operator in family.OPERATORS]
