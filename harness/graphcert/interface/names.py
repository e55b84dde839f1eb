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
