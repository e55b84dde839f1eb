"""The machine that is being simulated."""

from dataclasses import dataclass, field

from graphcert import Numerics


@dataclass(frozen=True)
class Hardware:
    """The size and arithmetic of the simulated accelerator."""

    devices: int
    memory: int  # bytes on each device
    saturates: bool  # float16 results stop at the largest value
    flushes: bool  # subnormal operands and results count as zero
    threads: int = 1  # that share an operator's work, which only a wrong design lets show
    working: Numerics = field(default_factory=Numerics)  # the precision, range and width that it computes in
    table_error: float = 0  # of the functions that it reads from a table
    requantization: str = "float"  # or by a multiplier in integers, with `single` or `double` rounding
