"""The optimizer, decomposed into plain operators in float32 for each weight."""

from collections.abc import Mapping
from functools import partial, reduce

from graphcert import ClipNorm, Optimizer
from graphcert.toolkit import Tensor, names, types
from graphcert_backends.simulator import hyperparameters
from graphcert_backends.simulator.module import Module, Phase

Tensors = Mapping[str, Tensor]


def accumulator(weight: str) -> str:
    return f"sum/{weight}"


class Decomposition:
    """The pass that spells the optimizer out in plain operators.

    It leaves each variable's next value in `module.updates`, for the loss-scaling pass to store.
    """

    def __init__(self, module: Module, optimizer: Optimizer) -> None:
        self.module, self.program, self.optimizer = module, module.program, optimizer

    @classmethod
    def run(cls, module: Module) -> None:
        if module.program.optimizer:
            cls(module, module.program.optimizer).decompose()

    def decompose(self) -> None:
        module = self.module
        for weight in self.program.weights:
            module.accumulate("optimizer", accumulator(weight), names.gradient(weight), partial(self.term, weight))
        with module.emitting("optimizer", Phase.UPDATE, "", module.optimizer_record):
            divisor = self.divisor()
            if names.STEP in module.variables:
                module.updates[names.STEP] = self.next_step(module[names.STEP])
        records, gradients = {}, {}
        for weight in self.program.weights:
            records[weight] = module.provenance.add("optimizer", weight, "update", [module.optimizer_record])
            total = module.total("optimizer", accumulator(weight), records[weight])
            with module.emitting("optimizer", Phase.UPDATE, weight, records[weight]):
                gradients[weight] = total / divisor
        module.consumed += gradients.values()
        with module.emitting("optimizer", Phase.UPDATE, "", module.optimizer_record):
            for group in self.program.clipping:
                gradients |= self.clipped(group, {weight: gradients[weight] for weight in group.weights or gradients})
        for weight, g in gradients.items():
            with module.emitting("optimizer", Phase.UPDATE, weight, records[weight]):
                self.update(weight, g)

    def clipped(self, group: ClipNorm, gradients: Tensors) -> dict[str, Tensor]:
        norm = self.norm(list(gradients.values()))
        factor = (norm.like(group.limit) / (norm + group.eps)).op("Min", 1)
        return {weight: g * factor for weight, g in gradients.items()}

    def norm(self, gradients: list[Tensor]) -> Tensor:
        return reduce(Tensor.__add__, ((g * g).sum() for g in gradients)).op("Sqrt")

    def term(self, weight: str) -> Tensor:
        return self.module[names.gradient(weight)].cast(types.FLOAT32)

    def scale(self) -> Tensor:
        scale = hyperparameters.tensor(self.module, hyperparameters.LOSS_SCALE, self.optimizer.loss_scale)
        return scale * self.module[names.FACTOR] if self.program.scaling else scale

    def divisor(self) -> Tensor:
        program = self.program
        return self.scale() * (program.accumulation * program.replicas if program.reduction == "mean" else 1)

    def next_step(self, step: Tensor) -> Tensor:
        return step + 1

    def hyperparameters(self, weight: str) -> dict[str, Tensor]:
        given = self.optimizer.for_weight(weight).items()
        return {key: hyperparameters.tensor(self.module, hyperparameters.name_of(weight, key), h) for key, h in given}

    def update(self, weight: str, g: Tensor) -> None:
        module, h = self.module, self.hyperparameters(weight)
        w = module[weight].cast(types.FLOAT32)
        state = {slot: module[names.slot(weight, slot)].cast(types.FLOAT32) for slot in self.optimizer.slots}
        if self.optimizer.kind == "sgd":
            w = w - self.sgd(h, g + h["wd"] * w, state)
        else:
            is_l2 = self.optimizer.decay == "l2"
            direction = self.adam if self.optimizer.kind == "adam" else self.adaptive
            move = h["lr"] * direction(h, g + h["wd"] * w if is_l2 else g, state)
            w = (w if is_l2 else self.decayed(h, w)) - move
        if names.compensation(weight) in module.variables:
            w, state["c"] = self.compensated(module[weight], w, module[names.compensation(weight)])
        for name, value in {weight: w, **{names.slot(weight, slot): state[slot] for slot in state}}.items():
            module.updates[name] = value.cast(module[name].type)

    def compensated(self, old: Tensor, new: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and its compensation by Kahan's sum, with each step in the weight's own type."""
        move = rest + (new - old.cast(types.FLOAT32)).cast(old.type)
        stored = old + move
        return stored, move.cast(types.FLOAT32) + (old.cast(types.FLOAT32) - stored.cast(types.FLOAT32))

    def decayed(self, h: Tensors, w: Tensor) -> Tensor:
        return w * (1 - h["lr"] * h["wd"])

    def sgd(self, h: Tensors, d: Tensor, state: dict[str, Tensor]) -> Tensor:
        """Return how far SGD moves the weight. Like the other rules, it leaves the next state in `state`."""
        state["v"] = h["mm"] * state["v"] + (1 - h["dm"]) * h["vs"] * d
        ahead = h["vs"] * d + h["mm"] * state["v"] if self.optimizer.algorithm == "nesterov" else state["v"]
        return h["lr"] / h["vs"] * ahead

    def adaptive(self, h: Tensors, s: Tensor, state: dict[str, Tensor]) -> Tensor:
        algorithm = self.optimizer.algorithm
        state["v1"] = state["v1"] + s * s if algorithm == "adagrad" else self.average(h["alpha"], state["v1"], s * s)
        if algorithm == "adadelta":
            x = s * (state["v2"] + h["eps"]).op("Sqrt") / (state["v1"] + h["eps"]).op("Sqrt")
            state["v2"] = self.average(h["alpha"], state["v2"], x * x)
        elif algorithm == "centered-rmsprop":
            state["v2"] = self.average(h["alpha"], state["v2"], s)
            x = s / self.root(self.centred(state["v1"], state["v2"]), h["eps"])
        else:
            x = s / self.root(state["v1"], h["eps"])
        state["v3"] = h["mm"] * state["v3"] + x
        return state["v3"]

    def adam(self, h: Tensors, s: Tensor, state: dict[str, Tensor]) -> Tensor:
        state["m"], state["v"] = self.average(h["b1"], state["m"], s), self.average(h["b2"], state["v"], s * s)
        return self.unbiased(state["m"], h["b1"]) / self.root(self.unbiased(state["v"], h["b2"]), h["eps"])

    def average(self, rate: Tensor, old: Tensor, new: Tensor) -> Tensor:
        return rate * old + (1 - rate) * new

    def centred(self, squares: Tensor, mean: Tensor) -> Tensor:
        return (squares - mean * mean).op("Max", 0)

    def root(self, squares: Tensor, eps: Tensor) -> Tensor:
        return squares.op("Sqrt") + eps

    def unbiased(self, moment: Tensor, rate: Tensor) -> Tensor:
        return moment / (1 - rate.op("Pow", self.module.updates[names.STEP].cast(types.FLOAT32)))
