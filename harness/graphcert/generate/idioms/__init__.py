"""The idioms that compilers rewrite, as their documented optimisations list them.

An idiom is a function that builds one variant with a `GraphGenerator`, and returns its outputs. It may raise
`InvalidGraph` where its choices do not suit the type or the opset, and is then drawn again.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.idioms import algebra, exported, layers, layout, lowered, products, quantized
from graphcert.ops.builder import Tensor

Idiom: TypeAlias = Callable[[GraphGenerator], Tensor | Sequence[Tensor]]


def _by_name(*families: Sequence[Idiom]) -> dict[str, Idiom]:
    return {idiom.__name__.replace("_", "-"): idiom for family in families for idiom in family}


# Each of these has requirements of its own.
IDIOMS = _by_name(algebra.IDIOMS, layers.IDIOMS, layout.IDIOMS, products.IDIOMS, quantized.IDIOMS)
HUNTED_IDIOMS = IDIOMS | _by_name(exported.IDIOMS, lowered.IDIOMS)
