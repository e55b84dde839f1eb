"""Faults in rewrites of plain graphs: each is an optimisation that forgets one of its conditions."""

from dataclasses import replace

from graphcert.toolkit import operator_named
from graphcert_backends.simulator.faults.planting import (
    fault,
    operand_before,
    passing_on,
    reading,
    rewrite,
    with_attributes,
)
from graphcert_backends.simulator.module import Module, Op


@fault("graph.idiom[dense-layer", after="legality")
def activation_fused_before_bias(module: Module) -> None:
    """A fused layer applies its activation before it adds the bias."""
    for index, op in enumerate(module.ops):
        addition = module.producer(op.reads[0]) if op.node.op in ("Relu", "Tanh", "Sigmoid") else None
        if addition and addition.node.op == "Add":
            early = module.builder.input(module.builder.fresh_name(), module[addition.reads[0]].example).name
            activation = replace(op.node, inputs=addition.node.inputs[:1], outputs=(early,))
            biased = replace(addition.node, inputs=(early, addition.reads[1]), outputs=op.node.outputs)
            module.ops[index : index + 1] = [replace(op, node=activation), replace(op, node=biased)]
            return


@fault("graph.near-miss[neutral-element", after="legality")
def neutral_operand_loses_rank(module: Module) -> None:
    """Adding 0 or multiplying by 1 is dropped, even when the constant would have broadcast the result."""

    def dropped(op: Op) -> Op:
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(op.node.op)
        constant = module.builder.constants.get(op.reads[1]) if neutral is not None else None
        return passing_on(op, op.reads[0]) if constant is not None and (constant == neutral).all() else op

    rewrite(module, dropped)


@fault("graph.near-miss[transpose", after="legality")
def transposes_always_cancel(module: Module) -> None:
    """Two transposes in a row are dropped, whether or not one undoes the other."""
    rewrite(
        module,
        lambda op: passing_on(op, source) if (source := operand_before(module, op, "Transpose", "Transpose")) else op,
    )


@fault("graph.near-miss[twins", after="legality")
def twins_merged_despite_attributes(module: Module) -> None:
    """Nodes with the same operator and operands are merged, without a look at their attributes."""
    seen: dict[tuple[str, tuple[str, ...]], Op] = {}

    def merged(op: Op) -> Op:
        if op.is_instruction or not op.reads or len(op.writes) > 1 or operator_named(op.node.op).random:
            return op
        first = seen.setdefault((op.node.op, op.node.inputs), op)
        return op if first is op else passing_on(op, first.writes[0])

    rewrite(module, merged)


@fault("graph.pair[Neg", "graph.free-form", "graph.unknown-rank", after="legality")
def epilogue_ignored(module: Module) -> None:
    """A sign change or a Relu is fused into the node before it, whose kernel has no epilogue."""

    def fused(op: Op) -> Op:
        maker = module.producer(op.reads[0]) if op.node.op in ("Abs", "Neg", "Relu") else None
        return passing_on(op, op.reads[0]) if maker and not maker.is_instruction else op

    rewrite(module, fused)


@fault("graph.chain[Slice", after="legality")
def second_slice_replaces_first(module: Module) -> None:
    """Two slices in a row are merged into one, which keeps only the ranges of the second."""

    def merged(op: Op) -> Op:
        source = operand_before(module, op, "Slice", "Slice")
        return reading(op, source, *op.node.inputs[1:]) if source else op

    rewrite(module, merged)


@fault("graph.every-miss[scaled-product", after="legality")
def fed_factor_taken_for_one(module: Module) -> None:
    """A scalar factor is folded into the product beside it, and counts as 1 where it is fed and not a constant."""

    def folded(op: Op) -> Op:
        maker = module.producer(op.reads[0]) if op.node.op in ("Mul", "Div") and not op.is_instruction else None
        is_fed = maker and op.reads[1] in module.builder.inputs and not module[op.reads[1]].shape
        return passing_on(op, op.reads[0]) if maker and is_fed and maker.node.op == "MatMul" else op

    rewrite(module, folded)


@fault("graph.situation[read-earlier", after="legality")
def activation_overwrites_live_operand(module: Module) -> None:
    """A Relu or an Abs works in place, though a later node still reads its operand."""
    for index, op in enumerate(module.ops):
        maker = module.producer(op.reads[0]) if op.node.op in ("Relu", "Abs") else None
        if maker and not maker.is_instruction:
            names, later = {op.reads[0]: op.writes[0]}, module.ops[index + 1 :]
            module.ops[index + 1 :] = [reading(x, *(names.get(n, n) for n in x.node.inputs)) for x in later]


@fault("graph.between-pairs[Conv", after="legality")
def scales_taken_for_output_channels(module: Module) -> None:
    """The scales of a quantised convolution's weights are applied along the first axis, whichever they are for."""
    weights = {op.reads[1] for op in module.ops if op.node.op == "Conv"}

    def along_first(op: Op) -> Op:
        is_fused = op.node.op == "DequantizeLinear" and op.writes[0] in weights
        return replace(op, node=with_attributes(op.node, axis=0)) if is_fused else op

    rewrite(module, along_first)


@fault("network.whole", after="legality")
def long_skip_loses_its_buffer(module: Module) -> None:
    """Lifetimes are worked out over 40 operators, so a tensor that is read later has been overwritten by its like."""
    made = {name: index for index, op in enumerate(module.ops) if not op.is_instruction for name in op.writes}

    def stale(name: str, index: int) -> str:
        if index - made.get(name, index) <= 40 or not module[name].type.is_float:
            return name
        form = module[name].type, module[name].shape
        return next(x for x, at in reversed(made.items()) if at < index and (module[x].type, module[x].shape) == form)

    module.ops = [reading(op, *(stale(name, index) for name in op.node.inputs)) for index, op in enumerate(module.ops)]


@fault("op.AveragePool[float32", after="legality")
def dilated_pool_never_counts_padding(module: Module) -> None:
    """The kernel for dilated windows leaves the padding out of the divisor, whatever the node says."""

    def uncounted(op: Op) -> Op:
        is_dilated = op.node.op == "AveragePool" and max(op.node.get("dilations", [1])) > 1
        return replace(op, node=with_attributes(op.node, count_include_pad=0)) if is_dilated else op

    rewrite(module, uncounted)
