"""JUnit XML. Only a pass is a passed test: what is unsupported, undecided or waived is a skipped one."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from graphcert.results.files import REPORT_MARK
from graphcert.results.records import USERS_MODEL, BackendRecord, Result, Results, Verdict, family_of, in_shard
from graphcert.results.status import State, claim_statuses
from graphcert.results.text import clipped, printable, replay_command

_TAGS = {Verdict.PASS: "", Verdict.FAIL: "failure", Verdict.ERROR: "error"}
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(results: Results) -> str:
    root = Element("testsuites", name="graphcert")
    for run in results.runs:
        suite = SubElement(root, "testsuite", name=clipped(run.backend))
        properties = SubElement(suite, "properties")
        for name, value in {"version": run.version, "seed": results.seed, "effort": results.effort}.items():
            SubElement(properties, "property", name=name, value=clipped(str(value)))
        if any(result.holds_users_model for result in run.results):
            SubElement(properties, "property", name="notice", value=USERS_MODEL)
        for result in run.results:
            case = _case(suite, run, result.family, result.id, result.seconds)
            if tag := _TAGS.get(result.verdict, "skipped"):
                _note(case, tag, result.cause or result.verdict, *_account(result, run))
            if result.refusals:
                lines = (f"{count} refused: {reason}" for reason, count in result.refusals.items())
                SubElement(case, "system-out").text = printable("\n".join(lines))
        for name in in_shard(run.skipped, results.shard):
            _note(_case(suite, run, family_of(name), name), "skipped", "skipped", "skipped by the user")
        for claim_status in claim_statuses(run):
            case = _case(suite, run, "claim", claim_status.title)
            if claim_status.state is not State.HOLDS:
                is_pending = claim_status.state is State.INCOMPLETE and results.shard
                _note(case, "skipped" if is_pending else "failure", claim_status.state, claim_status.explanation)
            elif claim_status.waived or claim_status.scope or claim_status.author:
                SubElement(case, "system-out").text = clipped(f"{claim_status.wording}: {claim_status.explanation}")
        if not results.complete:
            _note(_case(suite, run, "run", "complete"), "error", "incomplete", "the run did not reach its end")
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.attrib.update({name: str(len(element.findall(f".//{tag}"))) for name, tag in _TOTALS.items()})
    del root.attrib["skipped"]  # the schema has it only on a suite
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{REPORT_MARK}\n{tostring(root, "unicode")}\n'


def _case(suite: Element, run: BackendRecord, group: str, name: str, seconds: float = 0) -> Element:
    return SubElement(
        suite, "testcase", classname=clipped(f"{run.backend}.{group}"), name=clipped(name), time=f"{seconds:.3f}"
    )


def _note(case: Element, tag: str, kind: str, message: str, text: str = "") -> None:
    SubElement(case, tag, type=clipped(kind), message=clipped(message)).text = printable(text)


def _account(result: Result, run: BackendRecord) -> tuple[str, str]:
    reason = result.waivers[0].reason if result.verdict == Verdict.WAIVED and result.waivers else result.message
    replays = (replay_command(finding, run.spec, run.against) for finding in result.findings)
    return f"{result.verdict}: {reason}", "\n".join([result.traceback or result.message, *replays])
