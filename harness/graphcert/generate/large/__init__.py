"""Cases at the sizes that real models have."""

from graphcert.generate.large import accuracy, blocks, elementwise, movement, products, quantized, reruns, rows

_KINDS = (products, rows, movement, elementwise, quantized, accuracy, blocks, reruns)
RECIPES = [recipe for kind in _KINDS for recipe in kind.RECIPES]
