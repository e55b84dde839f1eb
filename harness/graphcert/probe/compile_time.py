"""Measuring whether a compiler gains from packs."""

import time
from collections.abc import Iterator

import numpy as np

from graphcert.driver.target import Target
from graphcert.generate.graphs import graph_case
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import Failure
from graphcert.probe.bench import builder_for

_SIZES = {1.0: 32, 0.1: 16}  # the size of a pack, if one node takes at least so many seconds to compile
_TRIED = 8


def pack_size(backend: Target) -> Iterator[tuple[str, int, str]]:
    """Yield a profile's entry for `pack`, with its evidence, if compiling is slow and has a large fixed cost."""
    backend = backend.compiling()
    try:
        alone = min(_seconds(backend, 1) for _ in range(2))
        size = next((size for least, size in _SIZES.items() if alone >= least), 0)
        if size and (together := _seconds(backend, _TRIED)) < alone * _TRIED / 2:
            yield "pack", size, f"One node took {alone:.2g} s to compile, and {_TRIED} side by side {together:.2g} s"
    except (Unsupported, Failure):
        return


def _seconds(backend: Target, count: int) -> float:
    builder = builder_for(backend)
    operands = [builder.input(f"x{at}", np.ones(at + 2, np.float32)) for at in range(count)]
    case, started = graph_case(*(x + x for x in operands)), time.monotonic()
    backend.attempt(lambda: backend.answers(case))
    return time.monotonic() - started
