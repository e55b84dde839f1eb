"""Finding a wrong scale in a result whose every element is within the noise of a rounded operand.

Rounding noise does not follow the result, so an error that does stands out, the more so the more elements there are.
"""

import math

import numpy as np

from graphcert.estimates.ensemble import percent
from graphcert.interface.arrays import Array
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.thresholds import SLIGHT

DEVIATIONS = 7  # beyond which one of 10^11 normal errors lies


@np.errstate(all="ignore")
def require_right_scale(name: str, error: Array, effect: Array, deviation: Array, scaled: str = "it") -> None:
    """Raise `Failure` if the error is a significant share of `effect`, which is what doubling something would add.

    An operand that is truncated to 8 bits shrinks a result by about 1%, so a share of up to 1/64 passes.
    """
    counts = (deviation > 0) & np.isfinite(error + effect + deviation)
    error, effect = (each[counts] / deviation[counts] for each in (error, effect))
    if not (weight := float(effect @ effect)):
        return
    share = float(effect @ error) / weight
    if abs(share) > max(SLIGHT, DEVIATIONS / math.sqrt(weight)):
        summary = f"{name} is as if {scaled} were {percent(abs(share))} too {'large' if share > 0 else 'small'}"
        raise Failure(Cause.WRONG_VALUE, summary, tensor=name, errors={"gross": abs(share)})
