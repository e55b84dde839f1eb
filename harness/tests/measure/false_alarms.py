"""Give the graphs of a hunt to legal backends, and to unoptimised onnxruntime: `false_alarms.py COUNT [SEED]`.

Whatever fails on a legal backend is a false alarm. onnxruntime's findings are written out, to be read.
"""

import sys
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

from graphcert.findings.account import graph_text
from graphcert.hunt.equivalents import equivalents
from graphcert.hunt.hunter import Hunter
from graphcert.hunt.sweep import sweep
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.ops.custom import read_model
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import allowing_double_rounding, judge_graph, random_results
from graphcert.results.folder import ResultFolder, new_results
from graphcert_backends.reference import Reference
from harnessing import started
from legal_backends import Awkward, Lavish
from rewriting_backends import Regrouping


def main(wanted, seed=0):
    rounders = cycle([Awkward("up"), Awkward("down"), Awkward("random")])
    always, counts = [Reference(), Lavish(), Regrouping()], Counter()
    everything = inexact = Evidence()
    folder = ResultFolder(Path("false-alarms"), new_results(seed=seed, effort="hunt"))
    with started("onnxruntime:optimization=off") as compiler:
        hunter = Hunter(compiler, seed, time.monotonic() + 1e6)
        for generator, case in cases(seed, compiler.description.opset):
            graph, shared = read_model(case.model), {}
            for backend in [*always, next(rounders)]:
                try:
                    shown = judged(backend, case, graph, shared)
                except CannotJudge:
                    counts["not judged"] += 1
                except Failure as failure:
                    counts["false alarms"] += 1
                    print(type(backend).__name__, generator.name, counts["graphs"], failure, graph_text(case.model))
                else:
                    if isinstance(backend, Lavish):  # which declares nothing, and so has the widest bounds
                        everything += shown
                        inexact += shown if shown.exact < shown.elements else Evidence()
            hunter.attempt(case)
            report = hunter.take_report()
            counts.update(
                graphs=1, refused=report.counts.refusals.total(), failed=len(report.repeats) + len(report.found)
            )
            for _, outcome in report.found:
                folder.add(compiler.record(), outcome)
            if counts["graphs"] % 10_000 == 0 or counts["graphs"] == wanted:
                shares = (f"{each.decided / each.elements:.1%}" for each in (everything, inexact))
                print(dict(counts), "decided {}; in inexact cases {}".format(*shares), flush=True)
            if counts["graphs"] == wanted:
                break
    folder.finish(complete=True)
    return bool(counts["false alarms"])


def cases(seed, opset):
    for generator, draw in sweep(seed, opset):
        if graph := generator.generate(draw):
            for each in (graph, *equivalents(draw, graph, generator.equivalents)):
                yield generator, each.case


def judged(backend, case, graph, shared):
    """Backends that declare the same share their bounds. The whole judge is called where those do not accept."""
    numerics, outputs = allowing_double_rounding(backend.describe().numerics), backend.compile(case.model)(case.inputs)
    if not random_results(graph):
        if numerics not in shared:
            known = Bounder(numerics).graph(graph, points(case.inputs))
            shared[numerics] = {name: known[name] for name in graph.outputs}
        if all(accepts(bounds, outputs[name]) for name, bounds in shared[numerics].items()):
            return sum(map(Evidence.of, shared[numerics].values() if isinstance(backend, Lavish) else ()), Evidence())
    return judge_graph(graph, case.inputs, outputs, numerics)


def accepts(bounds, values):
    if values.dtype == object:  # a sequence or an optional, which is left to the whole judge
        return False
    return (values.dtype, values.shape) == (bounds.type.dtype, bounds.shape) and bounds.contains(values).all()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
