"""Planted faults, which show that each requirement can fail. Each swaps one part of the design for a wrong one.

A fault that survives calls for a stronger general property, not for a case of its own.

For each fault, `graphcert faults` runs the rules that should notice, at `ci` or the given `--effort` and `--seed`, each
up to its first failure, and the rest of the family if none does. It exits with 1 if a fault survives or, when it tries
all, if some rule is never failed.

The mechanical faults are made from ONNX's schemas, and have names such as `Conv-ignores-dilations`, `Pad-drops-axes`
and `Resize-reads-mode-cubic-as-linear`. Some are equivalent: they leave every answer right, and catching one makes the
status 1.
"""

from graphcert_backends.simulator.faults import (  # noqa: F401  (importing them plants their faults)
    casts,
    counts,
    gradients,
    histories,
    kernels,
    loss_scaling,
    low_precision,
    mechanical,
    optimizers,
    pipelining,
    precision,
    provenance,
    randomness,
    replication,
    rewrites,
    runtimes,
    sizes,
    structure,
)
from graphcert_backends.simulator.faults.planting import FAULTS

__all__ = ["FAULTS"]
