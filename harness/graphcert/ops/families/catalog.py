"""The files that hold records. Their order is that in which generators number the operators."""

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

# Graphs of several nodes draw from these. Adding to them would change the cases that each seed gives.
MIXED_FAMILIES = (
    *(activations, attention, bitwise, casts, convolution, einsum, elementwise),
    *(indexing, layout, logic, losses, movement, normalization, ordering),
    *(pooling, products, quantization, quantized, random, reductions, resize),
    *(scans, scattering, shapes, softmax, standardization, steps, transcendental, transposed),
)
FAMILIES = (
    *MIXED_FAMILIES,
    *(by_body, control_flow, earlier, grid_sample, multinomial, packed_blocks, preview_optimizers),
    *(recurrent, regions, selection, sequences, spectra),
)
RECORDS = [earlier.with_earlier(operator) for family in FAMILIES for operator in family.OPERATORS]
MIXED_OPERATORS = tuple(operator.name for family in MIXED_FAMILIES for operator in family.OPERATORS)
