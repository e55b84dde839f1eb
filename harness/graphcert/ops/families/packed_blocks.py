"""DequantizePacked, in the GGUF formats whose blocks hold a scale and 32 codes."""

import math
from typing import NamedTuple

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.tensors.types import FLOAT32, FLOATS, type_coded

_BLOCK = 32


class _Format(NamedTuple):
    """The layout of a block: a float16 scale, perhaps a float16 offset, and codes (signed if there is no offset)."""

    bits: int
    has_offset: bool

    @property
    def header(self) -> int:
        return 2 + 2 * self.has_offset

    @property
    def size(self) -> int:
        return self.header + _BLOCK * self.bits // 8

    def codes(self, payload: Array) -> Array:
        if self.bits == 8:
            return payload.view(np.int8)
        codes = np.hstack([payload[:, -16:] & 15, payload[:, -16:] >> 4]).astype(np.int64)
        if self.bits == 5:  # the fifth bits come first
            codes += 16 * np.unpackbits(payload[:, :4], 1, bitorder="little")
        return np.asarray(codes - (not self.has_offset) * 2 ** (self.bits - 1))


_FORMATS = {
    f"gguf:q{bits}_{kind}": _Format(bits, bool(kind)) for bits, kind in ((4, 0), (4, 1), (5, 0), (5, 1), (8, 0))
}


def _expand(node: Node, x: Tensor) -> Tensor:
    layout = _FORMATS[node.get("format")]
    blocks = x.builder.assume(x).reshape(-1, layout.size)
    header = x.builder.constant(blocks[:, : layout.header].copy().view("<f2").astype(np.float32))
    y = header.part(1, 0, 1) * header.like(layout.codes(blocks[:, layout.header :]))
    y = y + header.part(1, 1, 2) if layout.has_offset else y
    return y.reshape(node.get("shape")).cast(type_coded(node.get("output_dtype", FLOAT32.code)))


def _fits(node: Node, x: Array) -> bool:
    shape = node.get("shape")
    return shape[-1] % _BLOCK == 0 and x.shape == (math.prod(shape) // _BLOCK * _FORMATS[node.get("format")].size,)


def _draw(site: Site) -> list[Tensor]:
    name, rng = site.option("format", *_FORMATS) or "gguf:q4_0", site.rng()
    layout, shape = _FORMATS[name], site.draw.choice(([32], [2, 32], [3, 64]))
    blocks = rng.integers(0, 256, (math.prod(shape) // _BLOCK, layout.size), np.uint8)
    blocks[:, : layout.header] = rng.standard_normal((len(blocks), layout.header // 2)).astype("<f2").view(np.uint8)
    code = site.option("output_dtype", *(each.code for each in FLOATS))
    return site.node(site.given(blocks.reshape(-1)), format=name, shape=shape, output_dtype=code)


OPERATORS = [
    composite(
        "DequantizePacked",
        _expand,
        rounds=False,
        draw=_draw,
        subject=Subject(range(1, 2)),
        constraint=_fits,
        choices={"format": list(_FORMATS)},
    )
]
