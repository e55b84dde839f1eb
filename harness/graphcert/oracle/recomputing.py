"""What a compiler may compute more than once, so that the value it returns need not be the one that it uses."""

from dataclasses import replace

from graphcert.interface import names
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.types import type_of


def duplicable(batch: Graph) -> set[str]:
    """Find the tensors that a compiler may compute more than once.

    Fusion copies a chain of nodes into each of its consumers, and each copy may round and regroup in its own way.
    A sum of 16-bit floats is taken to be made once, since bounds that carried on past it would decide nothing.
    """
    examples = Evaluator().tensors(batch, {name: tensor_type.zeros() for name, tensor_type in batch.inputs.items()})
    found: set[str] = set()
    for node in batch.nodes:
        for name in filter(None, node.outputs):
            type_ = type_of(examples[name])
            if node.op in ("Cast", "Identity"):
                is_repeated = node.inputs[0] in found
            else:
                is_repeated = has_trait(node.op, Trait.ELEMENTWISE) or type_.bits > 16
            if type_.is_float and is_repeated:
                found.add(name)
    return found


def recomputing_softmax(batch: Graph) -> Graph:
    """Give the backward pass its own copy of each observed Softmax.

    Its gradient uses its result, which the backward pass may make again from operands rounded otherwise.
    """
    start = next((i for i, node in enumerate(batch.nodes) if names.SCALE_IN_USE in node.inputs), len(batch.nodes))
    forward, backward = batch.nodes[:start], batch.nodes[start:]
    pinned = batch.outputs.keys() & {name for node in backward for name in node.inputs}
    repeated = [node for node in forward if node.op == "Softmax" and node.outputs[0] in pinned]
    again = {node.outputs[0]: f"{node.outputs[0]}/recomputed" for node in repeated}
    return replace(batch, nodes=(*forward, *(node.renamed(again) for node in (*repeated, *backward))))
