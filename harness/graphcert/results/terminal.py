"""The summary of a run: a table of families against backends, then each failure with the command that replays it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from graphcert.interface.failure import Cause
from graphcert.results.files import RESULTS_FILE
from graphcert.results.records import MET, BackendRecord, ExitStatus, LapsedWaiver, Result, Results, Verdict
from graphcert.results.status import State, claim_statuses, exit_status, unchecked_prefixes
from graphcert.results.text import clipped, listed, printable, replay_command

STYLES = {
    Verdict.PASS: "green",
    Verdict.FAIL: "bold red",
    Verdict.WAIVED: "cyan",
    Verdict.UNDECIDED: "yellow",
    Verdict.UNSUPPORTED: "dim",
    Verdict.ERROR: "bold magenta",
}
_CLAIM_STYLES = {State.HOLDS: "bold green", State.FAILS: "bold red", State.INCOMPLETE: "bold yellow"}
_SHOWN_FAILURES = 25
_SHOWN_LINES = 40
_SHOWN_REASONS = 5
_SHOWN_PASSES = 30


def counts(results: Iterable[Result], separator: str = ", ") -> Text:
    totals = Counter(result.verdict for result in results)
    return Text(separator).join(Text(f"{totals[key]} {key}", style) for key, style in STYLES.items() if totals[key])


def print_summary(console: Console, results: Results, folder: Path, accepts_undecided: bool = False) -> None:
    if results.all_results:
        console.print(_table(results, console.width))
    for line in _summary_lines(results, folder, accepts_undecided):
        console.print(line, soft_wrap=True)


def _summary_lines(results: Results, folder: Path, accepts_undecided: bool) -> Iterator[Text]:
    for run in results.runs:
        yield from _declaration_lines(run)
        if results.effort != "hunt":  # a hunt is to show only what is new
            yield from _waived(run, folder)
        yield from (*_problems(run, folder), *_pass_lines(run), *refusal_lines(run), *unlimited_lines(run))
        if prefixes := unchecked_prefixes(results, run):
            text = f"Nothing of --only {listed(prefixes)} was checked on {run.backend}: it is unsupported or undecided."
            yield Text(clipped(text), "bold yellow")
    for run in results.runs:
        yield from (*skipped_lines(run), *claim_lines(run))
    yield _conclusion(results, folder, accepts_undecided)


def _declaration_lines(run: BackendRecord) -> Iterator[Text]:
    """Say once which declaration would explain several failures."""
    failures = [result for result in run.results if result.verdict is Verdict.FAIL]
    for declaration, count in Counter(each.declaration for each in failures if each.declaration).most_common(1):
        if count > 1:
            text = f"{count} of the {len(failures)} failures on {run.backend} would pass with {declaration}. "
            yield Text(clipped(f"{text}If it computes so, `graphcert probe --write FILE` writes its profile."), "bold")


def _pass_lines(run: BackendRecord) -> Iterator[Text]:
    for graphs in (result.fired for result in run.results if result.fired):
        fired, idle = ([name for name, count in graphs.items() if bool(count) is wanted] for wanted in (True, False))
        rarest = [f"{name} ({graphs[name]})" for name in sorted(fired, key=graphs.__getitem__)]
        examples = f" The rarest: {listed(rarest, _SHOWN_REASONS)}" if rarest else ""
        yield Text(printable(f"{len(fired)} passes of {run.backend} fired.{examples}"))
        yield Text(printable(f"{len(idle)} never did: {listed(idle, _SHOWN_PASSES)}\n" if idle else ""), "yellow")


def refusal_lines(run: BackendRecord) -> Iterator[Text]:
    """Yield lines on a backend's refusals. Those behind a pass come first, since nothing else shows them."""
    if not run.refused_cases:
        return
    met = replace(run, results=[result for result in run.results if result.verdict in MET and result.unsupported_cases])
    text = f"{run.backend} refused {_cases(run.refused_cases)}"
    if met.results:
        ids = listed([result.id for result in met.results])
        text += f", {met.refused_cases} of them in {ids}, which passed or were waived"
    yield Text(clipped(text), "yellow")
    totals = dict(run.refusals())
    reasons = list(dict(met.refusals()) | totals)
    yield from (Text(f"  {totals[reason]} x {clipped(reason, 200)}", "dim") for reason in reasons[:_SHOWN_REASONS])
    yield Text(f"  The other reasons are in {RESULTS_FILE}.\n" if reasons[_SHOWN_REASONS:] else "", "dim")


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"


def unlimited_lines(run: BackendRecord) -> Iterator[Text]:
    if sources := run.unlimited_waivers:
        text = f"These waivers on {run.backend} have no limit, and may hide a worse failure: {'; '.join(sources[:8])}"
        more = f"; and {len(sources) - 8} more, which the report lists" * (len(sources) > 8)
        yield Text(f"{clipped(text, 1000)}{more}. --write-waivers drafts limits.\n", "yellow")


def skipped_lines(run: BackendRecord) -> Iterator[Text]:
    if run.skipped:
        yield Text(clipped(f"{len(run.skipped)} skipped on {run.backend}: {run.skipped_families()}"), "yellow")


def claim_lines(run: BackendRecord) -> Iterator[Text]:
    for claim_status in claim_statuses(run):
        line = Text(clipped(f"Claim {claim_status.title} on {run.backend}:") + " ")
        style = _CLAIM_STYLES[claim_status.state] if claim_status.wording == claim_status.state else "bold cyan"
        yield line.append(claim_status.wording, style).append(clipped(f": {claim_status.explanation}", 1000))


def _table(results: Results, width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("family", no_wrap=True)
    for run in results.runs:
        routes = sorted({result.route for result in run.results} - {"direct"})
        heading = Text(printable(run.backend)).append(f"\n{clipped(', '.join([run.version, *routes]), 40)}", "dim")
        if run.against:
            heading.append(f"\nagainst {clipped(str(run.against.get('spec')), 40)}", "dim")
        table.add_column(heading, overflow="fold")
    separator = ", " if width >= 20 + 36 * len(results.runs) else "\n"
    for family in dict.fromkeys(result.family for result in results.all_results):
        cells = (_cell([r for r in run.results if r.family == family], separator) for run in results.runs)
        table.add_row(Text(family), *cells)
    return table


def _cell(results: Sequence[Result], separator: str) -> Text:
    distances = [result.ulp for result in results if result.ulp is not None]
    return counts(results, separator).append(f"{separator}up to {max(distances):,} ULP" if distances else "")


def _waived(run: BackendRecord, folder: Path) -> Iterator[Text]:
    """Show one waived failure for each reason, so that a green run still shows what is wrong."""
    by_reason: dict[str, Result] = {}
    for result in (result for result in run.results if result.verdict == Verdict.WAIVED and result.waivers):
        by_reason.setdefault(result.waivers[0].reason, result)
    for reason, result in list(by_reason.items())[:_SHOWN_REASONS]:
        heading = Text("WAIVED", STYLES[Verdict.WAIVED])
        yield heading.append(" " + clipped(f"{result.id} on {run.backend}: {reason}"), "default")
        yield from (Text(f"  {clipped(line)}") for line in result.message.splitlines()[:2])
        yield from (Text(f"  {replay_command(folder / each, run.spec, run.against)}") for each in result.findings[:1])
        yield Text()
    if more := max(len(by_reason) - _SHOWN_REASONS, 0):
        yield Text(f"{more} more waived on {printable(run.backend)} are in {RESULTS_FILE}.\n")


def _problems(run: BackendRecord, folder: Path) -> Iterator[Text]:
    order = (Verdict.FAIL, Verdict.ERROR, Verdict.UNDECIDED)
    problems = [result for result in run.results if result.verdict in order]
    problems.sort(key=lambda result: (order.index(result.verdict), result.priority or 0))
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in problems:
        groups.setdefault(_symptom(result), []).append(result)
    for result, *alike in list(groups.values())[:_SHOWN_FAILURES]:
        heading = Text(result.verdict.upper(), STYLES[result.verdict])
        heading.append(printable(f" {result.id} on {run.backend}"), "not bold default")
        yield heading.append(f": {result.cause}" if result.cause else "", "not bold default")
        lines = result.message.splitlines()
        yield from (Text(f"  {clipped(line)}") for line in lines[:_SHOWN_LINES])
        if lines[_SHOWN_LINES:]:
            yield Text(f"  And {len(lines) - _SHOWN_LINES} more lines in {RESULTS_FILE}.")
        if result.verdict == Verdict.ERROR:
            yield Text(
                f"  This is a fault in graphcert or its set-up, not a verdict. {RESULTS_FILE} has the traceback."
            )
        elif result.traceback:
            yield Text("  " + clipped(f"graphcert then had an error of its own: {result.traceback.splitlines()[-1]}"))
        for finding in result.findings[:1]:
            yield Text(f"  {replay_command(folder / finding, run.spec, run.against)}", "cyan")
        if alike:
            yield Text("  " + clipped(f"With the same cause: {listed([each.id for each in alike])}"))
        yield Text()
    if len(groups) > _SHOWN_FAILURES:
        yield Text(f"{len(groups) - _SHOWN_FAILURES} more on {printable(run.backend)} are in {RESULTS_FILE}.\n")
    yield from _lapses(run)
    if run.results and all(result.verdict == Verdict.UNSUPPORTED for result in run.results):
        yield Text(f"{printable(run.backend)} supports nothing that was tried: {clipped(run.results[0].message)}\n")


def _symptom(result: Result) -> tuple[str, ...]:
    """Return the key by which failures are shown together, which is usually their group.

    Results of format 1 have no group. There the end of an error's message says more than the operators do.
    """
    if not result.signatures or result.family == "check":
        return result.verdict, result.id
    if result.group:
        return (result.group,)
    is_error = result.cause in (Cause.REFUSED, Cause.CRASH)
    return str(result.cause), result.signatures[0].rpartition(": ")[2] if is_error else result.signatures[0]


def _lapses(run: BackendRecord) -> Iterator[Text]:
    """Yield one line for each reason why waivers lapsed, as a new version or a lower effort lapses many at once."""
    groups: dict[str, list[LapsedWaiver]] = {}
    for waiver in run.lapsed_waivers:
        groups.setdefault(waiver.why, []).append(waiver)
    for waiver, *alike in groups.values():
        more = f", and {len(alike)} more in {RESULTS_FILE}" if alike else ""
        text = f" waiver for {waiver.requirement} on {run.backend} ({waiver.source}){more}: {waiver.why}"
        yield Text(waiver.state.upper(), "yellow").append(f" {clipped(text)}\n", "default")


def _conclusion(results: Results, folder: Path, accepts_undecided: bool) -> Text:
    line = counts(results.all_results) or Text("No results")
    if skipped := sum(len(run.skipped) for run in results.runs):
        line.append(f", {skipped} skipped", "yellow")
    cases = sum(result.cases for result in results.all_results)
    line.append(f" ({_cases(cases)}, effort {results.effort}, seed {results.seed}).")
    if not results.complete:
        missing = sum(len(run.missing(results.shard)) for run in results.runs)
        line.append(f" The run is incomplete{f': {missing} results are missing' if missing else ''}.", "bold yellow")
    elif exit_status(results, accepts_undecided) is ExitStatus.INCONCLUSIVE:
        line.append(" The run is inconclusive.", "bold yellow")
    if results.holds_users_model:
        line.append("\nThe results hold pieces of a user's model, so think twice before you publish them.", "yellow")
    return line.append(printable(f"\nResults: {folder / RESULTS_FILE}"))
