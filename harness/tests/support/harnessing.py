"""Running the command and single requirements from tests."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx

from graphcert.cli import status_of
from graphcert.driver.target import Target
from graphcert.findings.investigation import Inquiry
from graphcert.findings.reduction import Budget
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec
from graphcert.ops import schema
from graphcert.ops.registry import OPERATORS
from graphcert.results.records import rule_id
from graphcert.suite.catalog import load_requirements, select
from graphcert.suite.examination import Examination, Terms
from graphcert.suite.failures import budget_for
from graphcert_conformance.cases.op import main_type
from graphcert_conformance.cases.op_corners import CORNERS

HERE = Path(__file__).parent
# Tests plant faults in our own code, which its digest does not show.
os.environ["GRAPHCERT_CACHE"] = "off"


def local(name, module="faulty_backends", **options):
    """The specification of a backend in one of the support modules."""
    return ",".join([f"local:factory={HERE / module}.py:{name}", *(f"{k}={v}" for k, v in options.items())])


def model(text, opset=21, domain=""):
    version = max(onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True), 10)
    parsed = onnx.parser.parse_model(f'<ir_version: {version}, opset_import: ["" : {opset}]> case {text}')
    parsed.opset_import.extend([onnx.helper.make_opsetid(domain, 1)] if domain else [])
    onnx.checker.check_model(parsed, full_check=True)
    return parsed


@cache
def catalog():
    return load_requirements(Registry().suites)


def started(spec):
    parsed = parse_spec(spec)
    return contextlib.closing(Target.start(parsed, Registry().backend(parsed.name)))


def examination(requirement, backend, effort, seed, reduce=True, **terms):
    budget = budget_for(effort, bool(terms.get("waivers")), terms.get("gather", False), 0) if reduce else Budget()
    inquiry = Inquiry(record=backend.record(), seed=seed, budget=budget)
    return Examination(requirement, backend, Terms(effort=effort, inquiry=inquiry, **terms))


def examine(spec, *only, effort="smoke", seed=0, reduce=False):
    """The result of each chosen requirement, by id."""
    with started(spec) as backend:
        chosen = select(catalog().values(), only, effort)
        return {each.id: examination(each, backend, effort, seed, reduce).run().result for each in chosen}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True


def all_gone(pid_file):
    def is_running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
        return state and not state.startswith("Z")

    return until(lambda: not any(map(is_running, Path(pid_file).read_text().split())), 20)


def explain_waivers(path):
    """Replace each placeholder reason in a drafted file, as its user would."""
    Path(path).write_text(Path(path).read_text().replace("Not yet explained", "Known"))


def not_passed(results):
    return {name: f"{each.verdict}: {each.message}" for name, each in results.items() if each.verdict != "pass"}


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @staticmethod
    def results(folder="graphcert-results"):
        return json.loads(Path(folder, "results.json").read_text())

    def verdicts(self, folder="graphcert-results"):
        return {result["id"]: result for run in self.results(folder)["runs"] for result in run["results"]}


def command(*arguments, **options):
    """Run graphcert as a user does."""
    done = subprocess.run(
        [sys.executable, "-m", "graphcert", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )
    return Finished(done.returncode, done.stdout, done.stderr)


def launched(*arguments, **options):
    """The command, left running."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-m", "graphcert", *map(str, arguments)], **streams, **options)


def in_process(*arguments):
    """Quicker than `command`, for what never gets as far as starting pytest."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = status_of([str(argument) for argument in arguments])
    return Finished(status, out.getvalue(), err.getvalue())


def shows_each_option(requirement):
    """Whether it is one of the few of an `op` rule that between them have a case for each option."""
    op, (type_,) = rule_id(requirement.id).removeprefix("op."), requirement.parameters
    main = (main_type(OPERATORS[op], opset) for opset in (None, max(21, schema.versions(op)[0])))
    names_its_type = op == "SequenceEmpty"  # whose `dtype` can show only in another type than the default
    return type_ in main or names_its_type or any((each.op, each.type) == (op, type_) for each in CORNERS)


def flawed(**options):
    """The SPEC of a backend with these flaws, in this process. All have one label."""
    return local("Flawed", "flawed_backends", **{"label": "acme", "isolate": "false", "self_check": "false"} | options)


def saved_model(text, path="model.onnx", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model(text, **options), path)
    return path


def checked(path, spec, *options, out="out"):
    """Run `check`, and give what it printed with its results by id."""
    done = in_process("check", path, "--backend", spec, "--out", out, *options)
    return done, done.verdicts(out) if done.status != 2 else {}
