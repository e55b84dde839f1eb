"""Small whole networks, grown from the blocks that real ones have, and written as exporters write them."""

from collections.abc import Callable, Sequence

from graphcert.generate import quantizing
from graphcert.generate.architectures import audio, transformers, vision
from graphcert.generate.architectures.layers import Layers
from graphcert.generate.compositions import listed, valid_graph
from graphcert.generate.cuts import with_cuts
from graphcert.generate.near_misses import EDITS, near_miss, open_batch_and_length
from graphcert.generate.situations import any_situation
from graphcert.generate.validation import ValidGraph
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops.builder import Tensor
from graphcert.oracle.case_bounds import bounds_of
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT16, FLOAT32

ARCHITECTURES: dict[str, Callable[[Layers], Tensor | Sequence[Tensor]]] = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(vision.residual, vision.dense_skip, vision.branching, vision.u_shaped, vision.detector),
        *(transformers.encoder, transformers.decoder, transformers.vision_transformer, audio.audio),
    )
}
FORMS = ("float32", "float16", "quantized")
_MOST_NODES, _MOST_ELEMENTS = 360, 100_000


def network(draw: Draw, architecture: str, form: str, edits: int = 0) -> ValidGraph | None:
    """Draw a network with so many near misses. It returns the inner tensors that keep its bounds tight."""
    g = Layers(draw, FLOAT16 if form == "float16" else FLOAT32)
    try:
        graph = valid_graph(listed(ARCHITECTURES[architecture](g)))
        graph = quantizing.quantized(draw, graph) if form == "quantized" else graph
        if len(graph.graph.nodes) > _MOST_NODES or bounds_of(graph.case).elements > _MOST_ELEMENTS:
            return None
        graph = near_miss(draw, graph, [open_batch_and_length]) if g.is_dynamic and draw.boolean(0.7) else graph
        for _ in range(edits):
            graph = near_miss(draw, graph, draw.choice((EDITS, [any_situation])))
        return with_cuts(graph, draw.choice((1, 0.5, 0.25, 2)))
    except (CannotJudge, InvalidGraph):
        return None
