"""The contract names of state and of observable tensors that are not in the model."""

STEP = "optimizer/step"
FACTOR = "loss_scale/factor"
COUNTER = "loss_scale/counter"
SCALE_IN_USE = "loss_scale/in_use"
GRADIENT = "gradient/"
# Only the lowered route returns these: the random numbers that the host fed for a tensor.
UNIFORM = "uniform/"


def gradient(tensor: str) -> str:
    return GRADIENT + tensor


def slot(weight: str, variable: str) -> str:
    return f"optimizer/{weight}/{variable}"


def compensation(weight: str) -> str:
    return slot(weight, "c")


def float8(product: str, role: str, variable: str = "") -> str:
    """Name the `scale`, `history` or `amax` of one tensor of the product with this result, or else their prefix."""
    return f"float8/{product}/{role}/{variable}"
