"""Hyperparameters as tensors: a variable one is written by the host, and a constant one is left to be folded."""

import numpy as np

from graphcert import Hyperparameter, Optimizer, Program
from graphcert.toolkit import Tensor
from graphcert_backends.simulator.module import Module

LOSS_SCALE = "hyper/loss_scale"


def name_of(weight: str, key: str) -> str:
    return f"hyper/{weight}/{key}"


def by_name(program: Program, optimizer: Optimizer) -> dict[str, Hyperparameter]:
    own = {name_of(weight, key): h for weight in program.weights for key, h in optimizer.for_weight(weight).items()}
    return own | {LOSS_SCALE: optimizer.loss_scale}


def tensor(module: Module, name: str, hyperparameter: Hyperparameter) -> Tensor:
    if hyperparameter.variable:
        return module.variable(name, hyperparameter.value)
    return module.builder.constant(np.array(hyperparameter.value, np.float32))
