"""What the reference backend and the simulator build on. These names carry no promise of stability.

The oracle and the lowering are left out on purpose: a backend that used them would be judged by itself.
"""

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, with_initializers
from graphcert.interface.errors import CannotJudge
from graphcert.isolation.loading import build_backend
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.microbatch import micro_batch
from graphcert.tensors import types
from graphcert.tensors.rounding import round_stochastically, store

__all__ = [
    "Array",
    "Arrays",
    "CannotJudge",
    "Evaluator",
    "Graph",
    "build_backend",
    "micro_batch",
    "names",
    "round_stochastically",
    "store",
    "types",
    "with_initializers",
]
