"""Faults in optimizers and their hyperparameters."""

from dataclasses import replace

import numpy as np

from graphcert import Optimizer, SessionError
from graphcert.toolkit import Arrays, Tensor, names, types
from graphcert_backends.simulator.faults.loss_scaling import SavesTooLittle
from graphcert_backends.simulator.faults.planting import fault, reading, rewrite
from graphcert_backends.simulator.module import Module, Op, Phase
from graphcert_backends.simulator.passes.optimizer import Decomposition, Tensors
from graphcert_backends.simulator.session import SimulatorSession


@fault("mixed-mode.hyperparameter[eps", "mixed-mode.constancy[float16")
class EpsInsideRoot(Decomposition):
    """eps is added under the square root."""

    def root(self, squares: Tensor, eps: Tensor) -> Tensor:
        return (squares + eps).op("Sqrt")


@fault("mixed-mode.hyperparameter[vs")
class VelocityScaledTwice(Decomposition):
    """The velocity scale is applied to the gradient twice."""

    def sgd(self, h: Tensors, d: Tensor, state: dict[str, Tensor]) -> Tensor:
        return super().sgd(h, d * h["vs"], state)


@fault("mixed-mode.optimizer[nesterov")
class NesterovDoesNotLookAhead(Decomposition):
    """Nesterov momentum is plain momentum."""

    def sgd(self, h: Tensors, d: Tensor, state: dict[str, Tensor]) -> Tensor:
        super().sgd(h, d, state)
        return h["lr"] / h["vs"] * state["v"]


@fault("mixed-mode.optimizer[centered")
class CentringForgotten(Decomposition):
    """CenteredRMSProp keeps its mean, but does not subtract it."""

    def centred(self, squares: Tensor, mean: Tensor) -> Tensor:
        return squares


@fault("mixed-mode.optimizer[adam")
class BiasCorrectionOffByOne(Decomposition):
    """Adam corrects its bias for one step more than it has taken."""

    def unbiased(self, moment: Tensor, rate: Tensor) -> Tensor:
        return moment / (1 - rate.op("Pow", (self.module.updates[names.STEP] + 1).cast(types.FLOAT32)))


@fault("mixed-mode.optimizer[rmsprop")
class MomentsInFloat16(Decomposition):
    """Moving averages pass through float16."""

    def average(self, rate: Tensor, old: Tensor, new: Tensor) -> Tensor:
        return super().average(rate, old, new).cast(types.FLOAT16).cast(types.FLOAT32)


@fault("mixed-mode.hyperparameter[wd")
class DecayIgnoresRate(Decomposition):
    """Decoupled weight decay is not multiplied by the learning rate."""

    def decayed(self, h: Tensors, w: Tensor) -> Tensor:
        return w * (1 - h["wd"])


@fault("mixed-mode.constancy[float32")
class ConstantsInFloat16(Decomposition):
    """Constant hyperparameters are compiled in as float16."""

    def hyperparameters(self, weight: str) -> dict[str, Tensor]:
        given, tensors = self.optimizer.for_weight(weight), super().hyperparameters(weight)
        return {key: h if given[key].variable else h.cast(types.FLOAT16).cast(h.type) for key, h in tensors.items()}


@fault("mixed-mode.overrides[float32-outlined", after="outlining")
def outlining_binds_constants(module: Module) -> None:
    """Every call in the update gets the constants of the first call to its function."""
    first: dict[int, Op] = {}

    def bound(op: Op) -> Op:
        if op.node.op != "call" or op.phase is not Phase.UPDATE:
            return op
        pairs = zip(op.reads, first.setdefault(op.node.get("function"), op).reads, strict=True)
        return reading(op, *(its if {own, its} <= set(module.builder.constants) else own for own, its in pairs))

    rewrite(module, bound)


@fault("mixed-mode.overrides")
class OverridesIgnored(Decomposition):
    """A weight's constant overrides give way to the optimizer's own values."""

    def hyperparameters(self, weight: str) -> dict[str, Tensor]:
        own, given = self.optimizer.hyperparameters, self.optimizer.for_weight(weight)
        return {
            key: h if given[key].variable else h.like(own[key].value)
            for key, h in super().hyperparameters(weight).items()
        }


@fault("mixed-mode.overrides")
class OverridesFallBackToDefaults(Decomposition):
    """What an override leaves out takes the algorithm's default, not the optimizer's value."""

    def hyperparameters(self, weight: str) -> dict[str, Tensor]:
        tensors, given = super().hyperparameters(weight), self.optimizer.overrides.get(weight)
        defaults = Optimizer(self.optimizer.algorithm).hyperparameters
        return {key: h if given is None or key in given else h.like(defaults[key].value) for key, h in tensors.items()}


@fault("mixed-mode.update")
class RateCompiledIn(Decomposition):
    """A variable learning rate is folded like a constant."""

    def hyperparameters(self, weight: str) -> dict[str, Tensor]:
        tensors = super().hyperparameters(weight)
        return tensors | {"lr": tensors["lr"].like(self.optimizer.for_weight(weight)["lr"].value)}


@fault("mixed-mode.update")
class UpdateClearsState(SimulatorSession):
    """An update builds a new optimizer, with empty state."""

    def write_hyperparameters(self, optimizer: Optimizer) -> None:
        super().write_hyperparameters(optimizer)
        for name, value in self.saved_state().items():
            if name.startswith("optimizer/"):
                self.machine.write(name, np.zeros_like(value))


@fault("mixed-mode.update")
class UpdateMissesLossScale(SimulatorSession):
    """An update changes every variable but the loss scale."""

    def write_hyperparameters(self, optimizer: Optimizer) -> None:
        assert self.program.optimizer is not None
        super().write_hyperparameters(replace(optimizer, loss_scale=self.program.optimizer.loss_scale))


@fault("mixed-mode.refused-update")
class ConstantChangeIgnored(SimulatorSession):
    """A new value for a constant is neither used nor refused."""

    def update_optimizer(self, optimizer: Optimizer) -> None:
        try:
            super().update_optimizer(optimizer)
        except SessionError as error:
            if "its value changes" not in str(error):
                raise


@fault("mixed-mode.refused-update")
class RefusedUpdateHalfApplied(SimulatorSession):
    """The variables of an update are written before it is checked."""

    def update_optimizer(self, optimizer: Optimizer) -> None:
        self.write_hyperparameters(optimizer)
        super().update_optimizer(optimizer)


@fault("mixed-mode.resume")
class MomentsNotSaved(SavesTooLittle):
    """The optimizer's moments are missing from the checkpoint."""

    def forgets(self, name: str) -> bool:
        return name.startswith("optimizer/") and name != names.STEP


@fault("mixed-mode.resume[adam")
class StepNotSaved(SavesTooLittle):
    """Adam's step count is missing from the checkpoint."""

    def forgets(self, name: str) -> bool:
        return name == names.STEP


@fault("mixed-mode.prepare-again")
class PrepareStartsOver(SimulatorSession):
    """Preparing again loads the first weights again."""

    def prepare(self, examples: Arrays | None = None) -> None:
        self._machine = None
        super().prepare(examples)
