"""Measure how many patterns of real models the cases of `ci` have: patterns.py FOLDER PREFIX...

A pattern is three operators that form a chain, or a fork from one result to two readers. Constants are no nodes.
The folder is that of `export_architectures.py`. Only the generated cases that each requirement must try are counted.
"""

import sys
from collections import Counter, defaultdict
from itertools import combinations, islice
from pathlib import Path

import onnx

from graphcert.interface.registry import Registry
from graphcert.suite.catalog import load_requirements, select
from graphcert.tensors.draw import Scope


def patterns(graph):
    weights, readers, found = {each.name for each in graph.initializer}, defaultdict(list), Counter()
    # The exporter writes equal weights, which only untrained models have, as copies of one.
    nodes = [
        x for x in graph.node if x.op_type != "Constant" and not (x.op_type == "Identity" and x.input[0] in weights)
    ]
    for node in nodes:
        for name in filter(None, dict.fromkeys(node.input)):
            readers[name].append(node)
    for node in nodes:
        for name in node.output:
            found.update(
                (node.op_type, "<", *pair) for pair in combinations(sorted(x.op_type for x in readers[name]), 2)
            )
            for second in readers[name]:
                thirds = (third for result in second.output for third in readers[result])
                found.update((node.op_type, second.op_type, third.op_type) for third in thirds)
    return found


def generated(prefixes, seed=0):
    found = Counter()
    for each in select(load_requirements(Registry().suites).values(), prefixes, "ci"):
        cases = each.generated(seed, Scope(each.newest_opset, lambda type_: True, 1))
        for case in islice(cases, each.count("ci") + each.starts_simplest):
            found += patterns(case.model.graph)
    return found


def report(folder, known):
    for part in ("studied", "kept-out"):
        models = {path.stem: patterns(onnx.load(path).graph) for path in sorted(Path(folder, part).glob("*.onnx"))}
        for name, found in (*models.items(), (f"all {part}", sum(models.values(), Counter()))):
            had = found.keys() & known.keys()
            by_count = sum(found[each] for each in had) / found.total()
            print(f"{name:20} {len(found):5} patterns, {len(had) / len(found):4.0%}; by occurrence {by_count:4.0%}")


if __name__ == "__main__":
    report(sys.argv[1], generated(sys.argv[2:]))
