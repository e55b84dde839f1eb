"""Measure `ci` on mutants of code that we did not write: dropped_conditions.py onnxscript|onnxslim PREFIX...

A mutant is the optimiser with one condition of its rewrite rules dropped. It is caught if it fails a case that the
optimiser itself passes. Only the cases in which that condition stops a rewrite can differ, so only those are tried.
"""

import ast
import builtins
import contextlib
import logging
import re
import signal
import sys
from collections import defaultdict
from importlib.machinery import SourceFileLoader
from itertools import chain, islice
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

from graphcert.driver.checks import check_graph
from graphcert.findings.counterexample import Counterexample
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import Failure
from graphcert.suite.catalog import select
from graphcert.tensors.draw import Scope
from harnessing import catalog, started

RULES = {
    "onnxscript": r"rules/common/_(basic|broadcast|collapse|fuse_(batch|pad|relus)|material|min_max|redun|remove_opt)",
    "onnxslim": r"onnxslim/core/(pattern/(elimination|fusion)/|optimization/(dead|subexpression|weight))",
}
MOST_TRIED = 60
conditions, stopped, dropped = {}, set(), []


def condition(place, value, stops):
    if bool(value) is not stops:
        return value
    stopped.add(place)
    return not stops if place in dropped else value


class Instrument(ast.NodeTransformer):
    """Wraps each condition under which a rule gives up, or that it needs in order to go on."""

    def __init__(self, file):
        self.file, self.is_check = file, False

    def visit_FunctionDef(self, node):
        outer, self.is_check = self.is_check, "check" in node.name
        self.generic_visit(node)
        self.is_check = outer
        return node

    def visit_If(self, node):
        self.generic_visit(node)
        *before, last = node.body
        if node.orelse:
            return node
        ending = ast.unparse(last)
        gives_up = re.fullmatch(
            r"continue|return( False| None| match_case| \{\}| \(False, None\)| .*\.fail\(.*)?", ending, re.S
        )
        if gives_up and all(isinstance(each, ast.Expr) and "log" in ast.unparse(each) for each in before):
            node.test = self.wrapped(node.test, True)
        elif re.search(r"match_case\[|\.erase\(|delete_node\(|replace_all_uses", ast.unparse(node)):
            node.test = self.wrapped(node.test, False)
        return node

    def visit_Return(self, node):
        if self.is_check and isinstance(node.value, ast.BoolOp | ast.Compare):
            node.value = self.wrapped(node.value, False)
        return node

    def wrapped(self, test, stops):
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) is stops:
            test.values = [self.wrapped(each, stops) for each in test.values]
            return test
        place = f"{self.file}:{test.lineno}:{test.col_offset}"
        conditions[place] = f"{'unless' if stops else 'needs'} {ast.unparse(test)}"
        return ast.Call(ast.Name("_condition", ast.Load()), [ast.Constant(place), test, ast.Constant(stops)], [])


def instrument(name):
    plain, builtins._condition = SourceFileLoader.get_code, condition

    def get_code(loader, module):
        if not re.search(RULES[name], loader.path):
            return plain(loader, module)
        tree = Instrument(Path(loader.path).stem).visit(ast.parse(loader.get_source(module)))
        return compile(ast.fix_missing_locations(tree), loader.path, "exec")

    SourceFileLoader.get_code = get_code


def cases(prefixes):
    for each in select(catalog().values(), prefixes, "ci"):
        with contextlib.suppress(Unsupported):
            generated = islice(each.generated(0, Scope(21)), each.count("ci") + each.starts_simplest)
            yield from ((each.id, case) for case in chain(each.pinned(21), generated, each.option_cases(21)))


def stopping_cases(backend, all_cases):
    found = defaultdict(list)
    for name, case in all_cases:
        stopped.clear()
        with contextlib.suppress(Failure, Unsupported):
            backend.attempt(lambda: backend.execute(case.model, []))  # noqa: B023
        for place in stopped:
            found[place].append((name, case))
    return found


def verdict(backend, place, reached):
    for name, case in sorted(reached, key=lambda each: len(each[1].model.graph.node))[
        :: len(reached) // MOST_TRIED + 1
    ]:
        dropped[:] = [place]
        signal.setitimer(signal.ITIMER_VIRTUAL, 5)
        found = Counterexample.of(backend, check_graph, case)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        dropped.clear()
        if found and not Counterexample.of(backend, check_graph, case):
            return f"caught by {name} ({found.failure.cause})"
    return f"survived {len(reached)} cases" if reached else "not reached"


def give_up(*_):
    raise TimeoutError("the mutant rewrites without end")


def measure(name, all_cases):
    signal.signal(signal.SIGVTALRM, give_up)
    logging.disable()
    instrument(name)
    with started(f"{name}:isolate=false") as backend:
        reached = stopping_cases(backend, all_cases)
        for place, text in conditions.items():
            print(place, verdict(backend, place, reached[place]), text, sep="\t", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], cases(sys.argv[2:]))
