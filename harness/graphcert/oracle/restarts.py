"""Judging a case whose bounds start afresh from each inner tensor that it returns."""

from collections.abc import Sized

from graphcert.interface.arrays import Arrays
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import Graph
from graphcert.ops.registry import has_trait, is_random
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation
from graphcert.oracle.declared import inside_layers, quantized_layers
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import has_readings, judge_given_outputs
from graphcert.oracle.observed import Coverage, Decided, ObservedJudge
from graphcert.tensors.form import require_names

_SHALLOW = 40


def is_deep(nodes: Sized) -> bool:
    """Tell whether a graph has so many nodes that bounds from its inputs to its outputs are seldom tight."""
    return len(nodes) > _SHALLOW


def has_restarts(graph: Graph) -> bool:
    """Tell whether a node reads a tensor that is returned, in a graph of tensors without random draws."""
    is_read = any(name in graph.outputs for node in graph.nodes for name in node.inputs)
    return is_read and not any(is_random(node.op) or has_trait(node.op, Trait.CONTAINS) for node in graph.all_nodes())


def judge_with_restarts(
    graph: Graph, inputs: Arrays, outputs: Arrays, numerics: Numerics, deviation: Deviation
) -> Evidence | None:
    """Raise `Failure` for the first output that does not follow from earlier ones. None means a node is unjudged."""
    require_names(outputs, graph.outputs)
    judge_given_outputs(graph, inputs, outputs, numerics)
    whole = inside_layers(graph, quantized_layers(graph)) if numerics.requantization else ()

    def judged(allowed: Deviation) -> Coverage:
        given, bounder = {**graph.constants, **inputs}, Bounder(numerics, deviation=allowed)
        judge = ObservedJudge(graph, given, outputs, bounder, lambda x: Decided(x.shown.decided), inside_layers=whole)
        return judge.coverage(goes_on=False)

    coverage = judged(Deviation.USUAL)
    if coverage.wrong and has_readings(graph.nodes, deviation):
        coverage = judged(deviation)
    for failure in coverage.wrong.values():
        raise failure
    return None if coverage.unjudged else coverage.evidence
