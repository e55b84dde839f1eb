"""Faults in bfloat16, FP8, microscaling and clipping."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphcert import ClipNorm, Float8Scaling, Microscaling, Program
from graphcert.toolkit import Array, Arrays, Node, Tensor, microscaled, types
from graphcert_backends.simulator.faults.planting import WrongKernel, fault
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit
from graphcert_backends.simulator.machine.machine import Machine
from graphcert_backends.simulator.module import Module
from graphcert_backends.simulator.passes.float8 import Products
from graphcert_backends.simulator.passes.optimizer import Decomposition, Tensors
from graphcert_backends.simulator.session import SimulatorSession


@fault("bfloat16.small-steps[stochastic")
class BfloatNeverStochastic(ArithmeticUnit):
    """Only float16 is rounded stochastically."""

    def stochastic(self, values: Array, type_: types.ElementType, uniform: Array) -> Array:
        return values if type_ is types.BFLOAT16 else super().stochastic(values, type_, uniform)


@fault("bfloat16.small-steps[kahan", "bfloat16.optimizer[kahan")
class KahanSimplifiedAway(Decomposition):
    """Algebra turns t + (w - (w + t)) into 0."""

    def compensated(self, old: Tensor, new: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
        stored, rest = super().compensated(old, new, rest)
        return stored, rest * 0


@fault("bfloat16.small-steps[master", "bfloat16.optimizer[master")
class MastersInBfloat(Decomposition):
    """In a model that computes in bfloat16, the master weights keep only as many bits."""

    def update(self, weight: str, g: Tensor) -> None:
        super().update(weight, g)
        if any(node.get("to") == types.BFLOAT16.code for node in self.module.graph.nodes):
            self.module.updates[weight] = (
                self.module.updates[weight].cast(types.BFLOAT16).cast(self.module[weight].type)
            )


@fault("float8.current")
class GradientsInForwardType(Products):
    """Gradients are quantised to E4M3 too."""

    def scaled(self, x: Tensor, result: str, role: str) -> Tensor:
        is_current = isinstance(self.how, Float8Scaling) and not self.how.history
        return super().scaled(x, result, "input" if is_current else role)


@fault("float8.current")
class GradientsNotQuantized(Products):
    """Under current scaling, the backward pass multiplies the gradient as it came."""

    def scaled(self, x: Tensor, result: str, role: str) -> Tensor:
        is_current = isinstance(self.how, Float8Scaling) and not self.how.history
        return x if is_current and role == "gradient" else super().scaled(x, result, role)


@fault("float8.current[power-of-two")
class ScalesNotPowersOfTwo(Products):
    """The option that rounds scales to powers of two is ignored."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        if isinstance(self.how, Float8Scaling):
            self.how = replace(self.how, power_of_two=False)


@fault("float8.delayed[steps")
class ScaleUsedTooEarly(Products):
    """A tensor is quantised with the scale that its own amax has just moved."""

    def delayed_scale(self, peak: Tensor, result: str, role: str) -> Tensor:
        super().delayed_scale(peak, result, role)
        return self.loaded(self.module[f"float8/{result}/{role}/scale"])


@fault("float8.delayed[recomputation")
class RecomputationSeesNextScale(Products):
    """A recomputed product reads the scale again, after it has moved on."""

    def loaded(self, scale: Tensor) -> Tensor:
        return scale.op("Identity")


@fault("float8.delayed[replicas")
class AmaxNotReduced(Products):
    """Each replica keeps the history of its own tensors."""

    def reduced(self, peak: Tensor) -> Tensor:
        return peak


@fault("float8.delayed[extremes")
class IdleHistoryRotated(Products):
    """A history is rotated on an amax of zero, whatever the recipe says."""

    def rotated(self, how: Float8Scaling, peak: Tensor, filled: Tensor, old: Tensor) -> Tensor:
        return super().rotated(replace(how, rotates_on_zero=True), peak, filled, old)


@fault("float8.delayed[extremes")
class OverflowResetsScale(Products):
    """After an amax that is zero or infinite, the scale goes back to 1 instead of staying."""

    def fitted(self, how: Float8Scaling, role: str, peak: Tensor, filled: Tensor, old: Tensor) -> Tensor:
        return super().fitted(how, role, peak, filled, old.like(1))


class _LoadsTooLittle(SimulatorSession):
    """A session that starts without one part of the checkpoint's FP8 state."""

    lost = ""

    def __init__(self, program: Program, load: Callable[[Program, Arrays | None], Machine]) -> None:
        model = type(program.model)()
        model.CopyFrom(program.model)
        for tensor in list(model.graph.initializer):
            if tensor.name.startswith("float8/") and tensor.name.endswith(self.lost):
                model.graph.initializer.remove(tensor)
        super().__init__(replace(program, model=model), load)


@fault("float8.delayed[resume")
class HistoryNotRestored(_LoadsTooLittle):
    """A checkpoint's amax histories are not read."""

    lost = "/history"


@fault("float8.delayed[resume")
class GradientScaleNotRestored(_LoadsTooLittle):
    """The scales of the backward pass start from 1 again after a checkpoint."""

    lost = "/gradient/scale"


@fault("microscaling.training[mxfp8-round-up", "microscaling.training[mxfp4-round-up")
class AlwaysFloorRule(Products):
    """MX scales follow the floor rule even where they are to round up."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        if isinstance(self.how, Microscaling):
            self.how = replace(self.how, round_up=False)


@fault("microscaling.training")
class BlocksAlongWrongAxis(Products):
    """The second operand's blocks lie along its rows, and not along the axis that is summed."""

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        if not isinstance(self.how, Microscaling):
            return super().product(a, b)
        return microscaled(a, self.how) @ microscaled(b, self.how)


@fault("microscaling.pair")
class Float4FlushesEarly(WrongKernel):
    """Quantising to float4 rounds the values from 0.25 to 0.3 to zero."""

    operators = ("QuantizeLinear",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Array:
        if types.type_of(right) is not types.FLOAT4 or inputs[1].size != 1:
            return right
        return np.where(np.abs(inputs[0] / inputs[1]) < 0.3, np.zeros_like(right), right)


@fault("clipping.norm[global")
class ClipsEachWeightAlone(Decomposition):
    """Each gradient is clipped by its own norm."""

    def clipped(self, group: ClipNorm, gradients: Tensors) -> dict[str, Tensor]:
        return {weight: Decomposition.clipped(self, group, {weight: g})[weight] for weight, g in gradients.items()}


@fault("clipping.norm[global")
class ClipsBeforeUnscaling(Decomposition):
    """The norm is that of the gradients under the loss scale."""

    def norm(self, gradients: list[Tensor]) -> Tensor:
        return super().norm(gradients) * self.scale()


@fault("clipping.norm[accumulation", "clipping.norm[replicas")
class ClipsBeforeAveraging(Decomposition):
    """The norm is that of the sum, where the gradients are averaged."""

    def norm(self, gradients: list[Tensor]) -> Tensor:
        return super().norm(gradients) * (self.divisor() / self.scale())


@fault("clipping.norm[groups")
class GroupsShareOneNorm(Decomposition):
    """Each group is clipped by the norm of all gradients."""

    def norm(self, gradients: list[Tensor]) -> Tensor:
        return super().norm(self.module.consumed)


@fault("clipping.norm[eps")
class ClippingIgnoresEps(Decomposition):
    """Nothing is added to the norm."""

    def clipped(self, group: ClipNorm, gradients: Tensors) -> dict[str, Tensor]:
        return super().clipped(replace(group, eps=0), gradients)


@fault("clipping.norm[bfloat16")
class BfloatDisablesClipping(Decomposition):
    """Weights in bfloat16 are never clipped."""

    def clipped(self, group: ClipNorm, gradients: Tensors) -> dict[str, Tensor]:
        clipped = super().clipped(group, gradients)
        return {weight: g for weight, g in clipped.items() if self.module[weight].type is not types.BFLOAT16}
