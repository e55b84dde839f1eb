"""The optimizers as torch.optim's."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphcert import Optimizer
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.session import STEP, slot

# The keys of torch.optim's state, by the name of our variable.
_KEYS = {
    "sgd": {"v": "momentum_buffer"},
    "nesterov": {"v": "momentum_buffer"},
    "adagrad": {"v1": "sum", "v3": "momentum_buffer"},
    "rmsprop": {"v1": "square_avg", "v3": "momentum_buffer"},
    "centered-rmsprop": {"v1": "square_avg", "v2": "grad_avg", "v3": "momentum_buffer"},
    "adadelta": {"v1": "square_avg", "v2": "acc_delta", "v3": "momentum_buffer"},
    "adam": {"m": "exp_avg", "v": "exp_avg_sq"},
}
_CLASSES = {"rmsprop": torch.optim.RMSprop, "centered-rmsprop": torch.optim.RMSprop, "adam": torch.optim.Adam}
# These have no momentum, so they only give the direction, which SGD then follows.
_DIRECTIONS = {"adagrad": torch.optim.Adagrad, "adadelta": torch.optim.Adadelta}


class TorchOptimizer:
    """A program's optimizer as one of torch's.

    `optim` steps `parameters`, which are the weights in at least float32. `settings` may change between steps.
    """

    def __init__(self, settings: Optimizer, weights: Sequence[str], state: Mapping[str, Tensor]) -> None:
        self.settings = settings
        self._types = {name: tensor.dtype for name, tensor in state.items()}
        self.parameters = {weight: _wide(state[weight]) for weight in weights}
        self.optim = _CLASSES.get(settings.algorithm, torch.optim.SGD)(
            [{"params": [p]} for p in self.parameters.values()]
        )
        self._directions = {}
        self._compensated = {
            each: (state[each], state[slot(each, "c")]) for each in weights if slot(each, "c") in state
        }
        for weight, parameter in self.parameters.items():
            own = {
                key: state[slot(weight, name)].to(parameter.dtype) for name, key in _KEYS[settings.algorithm].items()
            }
            # Given a buffer, SGD dampens its first step too.
            own = self.optim.state[parameter] = own | {"step": torch.tensor(float(state.get(STEP, 0)))}
            if settings.algorithm in _DIRECTIONS:
                scratch = torch.zeros_like(parameter)
                self._directions[weight] = _DIRECTIONS[settings.algorithm]([scratch], lr=1)
                self._directions[weight].state[scratch] = own
        # As hooks, so that they are left out with the step when GradScaler skips it.
        self.optim.register_step_pre_hook(lambda *_: self._before_step())
        self.optim.register_step_post_hook(lambda *_: self._round())

    def state(self) -> dict[str, Tensor]:
        """Return the weights and the optimizer's state, in the names and types of a checkpoint."""
        return {name: tensor.to(self._types[name]) for name, tensor in self._own_state().items()}

    def _own_state(self) -> dict[str, Tensor]:
        state = dict(self.parameters)
        for weight, parameter in self.parameters.items():
            own = self.optim.state[parameter]
            state |= {slot(weight, name): own[key] for name, key in _KEYS[self.settings.algorithm].items()}
            state |= {STEP: own["step"]} if STEP in self._types else {}
        return state | {slot(weight, "c"): rest for weight, (_, rest) in self._compensated.items()}

    def _round(self) -> None:
        for weight, before in self._compensated.items():
            from graphcert_backends.frameworks.torch_precision import compensated

            self._compensated[weight] = compensated(*before, self.parameters[weight])
            self.parameters[weight].copy_(self._compensated[weight][0])
        for name, tensor in self._own_state().items():
            tensor.copy_(tensor.to(self._types[name]))

    def _before_step(self) -> None:
        for group, weight in zip(self.optim.param_groups, self.parameters, strict=True):
            group.update(
                self._apply_extras(weight, {key: h.value for key, h in self.settings.for_weight(weight).items()})
            )

    def _apply_extras(self, weight: str, h: Mapping[str, float]) -> dict[str, Any]:
        """Apply to one weight what torch.optim has no option for, and return torch.optim's options for the rest."""
        algorithm, p, is_l2 = self.settings.algorithm, self.parameters[weight], self.settings.decay == "l2"
        options: dict[str, Any] = {"lr": h["lr"], "weight_decay": h["wd"]}
        if algorithm == "adam":
            return options | {"betas": (h["b1"], h["b2"]), "eps": h["eps"], "decoupled_weight_decay": not is_l2}

        # With a momentum of 0 torch neither writes its buffer nor dampens. Clearing it and keeping all of it does both.
        options["momentum"] = h["mm"] or 1.0
        if not h["mm"]:
            self.optim.state[p]["momentum_buffer"].mul_(0)
        if self.settings.kind == "sgd":
            p.grad.mul_(h["vs"])
            scaled = {"lr": h["lr"] / h["vs"], "weight_decay": h["wd"] * h["vs"]}
            return options | scaled | {"dampening": h["dm"], "nesterov": algorithm == "nesterov" and h["mm"] > 0}

        if not is_l2:
            p.mul_(1 - h["lr"] * options.pop("weight_decay"))
        if weight not in self._directions:
            return options | {"alpha": h["alpha"], "eps": h["eps"], "centered": algorithm == "centered-rmsprop"}
        (group,) = self._directions[weight].param_groups
        (scratch,) = group["params"]
        group.update(rho=h["alpha"], eps=h["eps"])
        scratch.zero_().grad = p.grad.add(p, alpha=options.pop("weight_decay")) if is_l2 else p.grad
        self._directions[weight].step()
        p.grad = -scratch
        return options


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
