"""A session on PyTorch: an ordinary training loop around a forward pass that inductor may compile."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.utils.checkpoint

from graphcert import BackoffScaling, HistogramScaling, Program
from graphcert_backends.frameworks import scaling
from graphcert_backends.frameworks.batch import GRADIENT, MicroBatch
from graphcert_backends.frameworks.kernels import Array, Tensor
from graphcert_backends.frameworks.session import STEP, LastCompiled, Session
from graphcert_backends.frameworks.torch_kernels import TorchKernels, to_numpy
from graphcert_backends.frameworks.torch_optimizers import TorchOptimizer

Tensors = dict[str, Tensor]
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


class TorchSession(Session):
    """A native session on PyTorch."""

    def __init__(self, program: Program, kernels: TorchKernels, compiler: Compiler, last: LastCompiled) -> None:
        super().__init__(program)
        self._kernels, self._compiler, self._last = kernels, compiler, last

    def compile(self, batch: MicroBatch) -> None:
        program, kernels = self.program, self._kernels
        self._batch, self._constants = batch, self._tensors(batch.graph.constants)
        self._state = self._tensors(program.state())
        self._trainer = None
        if self.optimizer and program.weights:
            self._trainer = TorchOptimizer(self.optimizer, program.weights, self._state)

        products = {}
        if program.quantization:
            from graphcert_backends.frameworks.torch_precision import product

            products = dict.fromkeys(program.quantized_products(), partial(product, program.quantization))

        def forward(given: Tensors, taps: Tensors) -> tuple[Tensor, Tensors]:
            passed = partial(batch.forward, kernels, given, taps, products)
            loss, tensors = (
                torch.utils.checkpoint.checkpoint(passed, use_reentrant=False) if program.recomputation else passed()
            )
            # Or else the compiled backward pass would take a gradient for each of them.
            return loss, {name: tensor.detach() for name, tensor in tensors.items()}

        key = (batch.key, program.weights, program.recomputation, program.quantization)
        self._forward = self._last.get(key, lambda: self._compiler(forward))
        # torch compiles, and refuses, at the first call. Ones are safer than zeros to divide by.
        self._passes({name: np.ones_like(zeros) for name, zeros in batch.inputs.items()}, lambda loss: loss)

    def step(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        program, state = self.program, self._state
        loss_scale = self.optimizer.loss_scale.value if self.optimizer else 1.0
        scale = self._kernels.tensor(np.array(loss_scale, np.float32)) * state.get(scaling.FACTOR, 1)
        scaler = self._scaler(scale)
        batches = []
        for index in range(program.accumulation):
            self.seed = self._kernels.reseed(self.seed)
            batches.append(self._passes({name: values[index, 0, ...] for name, values in inputs.items()}, scaler.scale))
            state.update((old, batches[-1][new]) for old, new in self._batch.running.items())
        self._learn(scaler, scale, batches)
        shown = [tensors | state | {scaling.IN_USE: scale} for tensors in batches]
        return {name: np.stack([to_numpy(tensors[name])[None] for tensors in shown]) for name in program.observe}

    def state(self) -> dict[str, Array]:
        return {name: to_numpy(tensor) for name, tensor in self._state.items()}

    def _tensors(self, arrays: Mapping[str, Array]) -> Tensors:
        return {name: self._kernels.tensor(array) for name, array in arrays.items()}

    def _passes(self, inputs: Mapping[str, Array], scaled: Callable[[Tensor], Tensor]) -> Tensors:
        """Return the results of a micro-batch's forward pass, and its gradients."""
        weights = {name: self._state[name].detach().requires_grad_() for name in self.program.weights}
        taps = {name: zeros.requires_grad_() for name, zeros in self._tensors(self._batch.taps).items()}
        running = {name: self._state[name] for name in self._batch.running}
        fed = self._tensors({name: inputs[name] for name in self._batch.inputs})
        loss, tensors = self._forward(self._constants | fed | running | weights, taps)
        if loss is not None and loss.requires_grad:
            scaled(loss).backward()
        for name, leaf in (weights | taps).items():
            tensors[GRADIENT + name] = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        return dict(tensors)

    def _scaler(self, scale: Tensor) -> Any:
        """Return a GradScaler as the last step left it. It knows only the product of the loss scale and the factor."""
        scaler, policy = torch.amp.GradScaler(self._kernels.device.type), self.program.scaling
        saved = scaler.state_dict() | {"scale": float(scale)}
        if isinstance(policy, BackoffScaling):
            saved |= {"growth_interval": policy.interval, "_growth_tracker": int(self._state[scaling.COUNTER])}
        scaler.load_state_dict(saved)
        scaler.scale(scale)  # it makes its tensors on first use
        return scaler

    def _learn(self, scaler: Any, scale: Tensor, batches: Sequence[Tensors]) -> None:
        program, trainer = self.program, self._trainer
        if not (trainer and self.optimizer):
            self._state.update({STEP: self._state[STEP] + 1} if STEP in self._state else {})
            return
        trainer.settings = self.optimizer
        for weight, parameter in trainer.parameters.items():
            total = sum(tensors[GRADIENT + weight].to(parameter.dtype) for tensors in batches)
            parameter.grad = total / len(batches) if program.reduction == "mean" else total
        scaler.unscale_(trainer.optim)
        for group in program.clipping:
            members = [trainer.parameters[weight] for weight in group.weights or program.weights]
            if group.eps == np.float32(1e-6):  # which is built into torch
                torch.nn.utils.clip_grad_norm_(members, group.limit)
            else:
                norm = torch.nn.utils.get_total_norm([each.grad for each in members])
                for each in members:
                    each.grad.mul_(group.limit / (norm + group.eps).clamp(min=group.limit))
        if program.scaling:
            scaler.step(trainer.optim)
            self._rescale(scaler, scale, batches)
        else:
            trainer.optim.step()
        # Copies, since torch.optim works in place and this step's tensors are still to be returned.
        self._state.update((name, tensor.clone()) for name, tensor in trainer.state().items())

    def _rescale(self, scaler: Any, scale: Tensor, batches: Sequence[Tensors]) -> None:
        policy, state = self.program.scaling, self._state
        if isinstance(policy, HistogramScaling):
            tracked = [tensors[GRADIENT + name] for tensors in batches for name in self.program.tracked()]
            share = scaling.count_large(policy, tracked) / sum(gradient.numel() for gradient in tracked)
            change, counter = scaling.histogram_change(torch, policy, state[scaling.COUNTER], share)
        else:
            scaler.update()
            change, counter = scaler.get_scale() / float(scale), torch.tensor(scaler.state_dict()["_growth_tracker"])
        state[scaling.FACTOR] = scaling.next_factor(torch, state[scaling.FACTOR], scale, change)
        state[scaling.COUNTER] = counter
