"""Planted faults, which show that each requirement can fail. Each swaps one part of the design for a wrong one."""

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
