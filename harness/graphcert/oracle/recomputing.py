"""What a compiler may compute more than once, so that the value it returns need not be the one that it uses.

Fusion copies a chain of nodes into each of its consumers, and each copy may round and regroup in its own way. So where
a tensor does not follow from the observed ones just before it, its bounds start further back. How far is a matter of
what stays tight: a few tensors in a real model, and in a session's small graph all the way to a sum of 16-bit floats.
"""

from dataclasses import replace

from graphcert.interface import names
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import has_trait, is_random
from graphcert.ops.traits import Trait
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import ElementType, as_computed, type_of

REACH = 7  # observed tensors of a real model: three elementwise ones and a product of matrices, but not two of those


def may_recompute(node: Node, type_: ElementType) -> bool:
    return type_.is_float and not is_random(node.op)


def steps_through(node: Node) -> int:
    """Return how much of the `REACH` a node takes. A long sum loosens bounds far more than any other."""
    is_long = has_trait(node.op, Trait.SUMS_PRODUCTS | Trait.ACCUMULATES) and not has_trait(node.op, Trait.ELEMENTWISE)
    return 4 if is_long else 1


def recomputed_in_session(batch: Graph, numerics: Numerics) -> set[str]:
    """Find the tensors of a micro-batch whose bounds go on to their readers, even if they were observed."""
    examples = Evaluator().tensors(batch, {name: tensor_type.zeros() for name, tensor_type in batch.inputs.items()})
    found: set[str] = set()
    for node in batch.nodes:
        for name in filter(None, node.outputs):
            type_ = as_computed(type_of(examples[name]), numerics)
            if node.op in ("Cast", "Identity"):
                stays_tight = node.inputs[0] in found
            else:
                stays_tight = has_trait(node.op, Trait.ELEMENTWISE) or not type_.is_coarse
            if stays_tight and may_recompute(node, type_):
                found.add(name)
    return found


def by_any_formula(name: str, bounds: Interval) -> Interval:
    """Allow NaN for an infinite gradient. For dy = inf, Tanh's dy * (1 - y*y) gives inf and dy - dy*y*y gives NaN."""
    is_open = name.startswith(names.GRADIENT) and not bounds.is_ordinary
    return replace(bounds, nan=bounds.nan | bounds.reaches_infinity) if is_open else bounds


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
