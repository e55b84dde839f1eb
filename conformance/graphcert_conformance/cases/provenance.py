"""Cases for provenance: programs only, as nothing has to run."""

from collections.abc import Iterator
from itertools import islice

from graphcert.generate import optimizers, programs
from graphcert.generate.networks import any_precision, network
from graphcert.interface.cases import TrainingCase
from graphcert.tensors.draw import Draw
from graphcert_conformance.cases import mixed_mode

PLAIN, OUTLINED, RECOMPUTED, PIPELINED = FORMS = ("plain", "outlined", "recomputed", "pipelined")


def compiled(draw: Draw, form: str = PIPELINED) -> TrainingCase:
    repeats = form == OUTLINED and draw.boolean()
    precision = any_precision(draw)
    net = mixed_mode.four_layers(draw, precision) if repeats else network(draw, precision, depth=2)
    options = programs.split(draw, net) if form == PIPELINED else {}
    options |= {"outlining": form == OUTLINED, "recomputation": form == RECOMPUTED}
    optimizer = optimizers.optimizer(draw, weights=draw.subset(net.weights, 0.2))
    return TrainingCase(programs.bare_program(net, optimizer, **options), [])


def three_mixes_of_constancy(draw: Draw, form: str) -> Iterator[TrainingCase]:
    """Yield three programs of eight weights each, which makes 24 update records under parents named `adaptive`."""
    if form in (PLAIN, OUTLINED):
        sessions = mixed_mode.first_layer_overridden(draw, "float32", mixed_mode.OUTLINED if form == OUTLINED else "")
        yield from (TrainingCase(case.program, []) for case in islice(sessions, 3))
