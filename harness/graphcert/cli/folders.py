"""`graphcert sign`, `verify`, `diff` and `merge`, which read result folders and run no backend."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.text import Text

from graphcert.cli.output import new_console
from graphcert.interface.errors import SetupError
from graphcert.interface.registry import Registry
from graphcert.results.changes import REGRESSIONS, changes, gate
from graphcert.results.files import CERTIFICATE_FILE, SIGNATURE_FILE, files_of, findings_of, folder_of, read_results
from graphcert.results.folder import ResultFolder
from graphcert.results.merging import merged
from graphcert.results.records import Claimed, ExitStatus, Results
from graphcert.results.signing import sign, signers_of
from graphcert.results.status import State, all_claim_statuses, exit_status
from graphcert.results.terminal import claim_lines, counts, print_summary, refusal_lines, skipped_lines, unlimited_lines
from graphcert.results.text import clipped, warn
from graphcert.results.verifying import flaws

_SHOWN_FLAWS = 20
_MEANING = (
    "This shows that the folder is whole and agrees with itself. It does not show who made it, or that the runs took"
    " place: whoever can edit results can also write a new certificate. To be sure, run again and compare digests."
)
_VOUCHING = "A signature shows who vouches for the result. It does not show that the run happened."


def _flaws(results: Results, folder: Path) -> list[str]:
    return list(flaws(results, folder, _definitions(results)))


def _definitions(results: Results) -> dict[str, Claimed]:
    """Resolve the installed claims. One that follows a declaration grows with the suite, so only that suite has it."""
    made = {claim.title: claim for run in results.runs for claim in run.claims}
    if not made:
        return {}
    from graphcert.suite.catalog import load_requirements
    from graphcert.suite.claims import resolved
    from graphcert.suite.plan import suite_digest

    registry = Registry()
    catalog = load_requirements(registry.suites) if any(x.follows_declaration for x in made.values()) else {}
    known = {claim.title: claim for claim in (resolved(each, catalog.values()) for each in registry.claims())}
    for title in (title for title in made if title in known and known[title].follows_declaration):
        if results.suite != suite_digest(catalog):
            warn([f"claim {title} was made with another suite, so its list of requirements is taken on trust"])
            known[title] = replace(known[title], requirements=made[title].requirements)
    return known


def _print_line(console: Console, text: str, style: str = "") -> None:
    """Print text that may come from a result folder, on one line."""
    console.print(Text(clipped(text), style), soft_wrap=True)


def sign_folder(path: Path, key: Path) -> int:
    folder = folder_of(path)
    results = read_results(folder)
    if found := _flaws(results, folder):
        raise SetupError(f"{folder} does not verify, so it is not signed: {found[0]}")
    if not results.complete:
        raise SetupError(f"the run in {folder} is incomplete, so it is not signed")
    sign(folder, key.expanduser())
    print(clipped(f"Signed: {folder / SIGNATURE_FILE}"), _VOUCHING, sep="\n")
    return ExitStatus.OK


def verify_folder(path: Path, allowed: Path | None) -> int:
    folder, console = folder_of(path), new_console()
    results = read_results(folder)
    found, is_signed = _flaws(results, folder), (folder / SIGNATURE_FILE).exists()
    signers = signers_of(folder, allowed.expanduser()) if allowed and (folder / CERTIFICATE_FILE).exists() else []
    if allowed and not signers:
        found.append(f"no signer in {allowed} has signed the certificate as it is" if is_signed else "it is not signed")
    if found:
        lines = [f"\n  {clipped(flaw)}" for flaw in found[:_SHOWN_FLAWS]]
        if len(found) > _SHOWN_FLAWS:
            lines.append(f"\n  and {len(found) - _SHOWN_FLAWS} more")
        console.print(Text(clipped(f"{folder} is rejected:"), "bold red"), *lines, soft_wrap=True)
        return ExitStatus.FAILED
    for run in results.runs:
        console.print(Text(clipped(f"{run.backend} {run.version}:") + " ") + counts(run.results), soft_wrap=True)
        for line in (*refusal_lines(run), *unlimited_lines(run), *skipped_lines(run), *claim_lines(run)):
            console.print(line, soft_wrap=True)
    digest = results.digest or results.case_digest()  # a killed run has stored none
    _print_line(console, f"Effort {results.effort}, seed {results.seed}, digest of the cases {digest}")
    if is_signed:
        signing = f"Signed by {', '.join(signers)}." if signers else "It has a signature, which only --signers checks."
        _print_line(console, signing, "bold" if signers else "yellow")
    states = {claim_status.state for claim_status in all_claim_statuses(results)}
    if states and results.format == 1:
        text = "These results are of format 1, whose claims hold with waivers of any number and breadth."
        console.print(Text(text, "yellow"))
    used = (each for result in results.all_results for each in result.all_waivers)
    if states and results.format < 3 and (unexplained := [each.source for each in used if each.is_unexplained]):
        text = f"Under today's rules no claim would hold through {unexplained[0]}, whose reason is a placeholder."
        _print_line(console, text, "yellow")
    if State.FAILS in states:
        console.print(Text("The folder is intact, but not every claim holds.", "bold red"))
        return ExitStatus.FAILED
    # A hunt plans no ids, so none is missing from its shard.
    is_part = results.effort == "hunt" and results.shard not in (None, (1, 1))
    if not results.complete or is_part or any(run.missing() for run in results.runs) or State.INCOMPLETE in states:
        shard = f": it is shard {results.shard[0]} of {results.shard[1]}, so merge first" if results.shard else ""
        console.print(Text(f"The run is incomplete{shard}.", "bold yellow"))
        return ExitStatus.INCONCLUSIVE
    verdict = Text("Verified. " if states else "Verified; it makes no claim. ", "bold green")
    console.print(verdict.append(_VOUCHING if signers else _MEANING, "not bold default"))
    return ExitStatus.OK


def diff_folders(old_path: Path, new_path: Path, as_json: bool) -> int:
    old, new = (read_results(folder_of(path)) for path in (old_path, new_path))
    found, console = changes(old, new), new_console()
    if as_json:
        print(json.dumps([asdict(change) for change in found], indent=1))
        return gate(found, new)
    for kind, group in groupby(found, lambda change: change.kind):
        is_bad = kind in REGRESSIONS
        console.print(Text(kind.capitalize(), "bold red" if is_bad else "bold"))
        for change in group:
            why = f": {change.message}" if is_bad and change.message else ""
            text = f"{change.id} on {change.backend}: {change.old} -> {change.new}{why}"
            console.print(Text(f"  {clipped(text, 300)}"), soft_wrap=True)
    if difference := old.difference(new):
        _print_line(console, f"The runs tried different cases: {difference}.", "yellow")
    totals = ", ".join(f"{kind}: {count}" for kind, count in Counter(change.kind for change in found).items())
    console.print(Text((totals.capitalize() or "No change") + "." + " The new run is incomplete." * (not new.complete)))
    return gate(found, new)


def merge_folders(paths: Sequence[Path], out: Path) -> int:
    parts: dict[Path, Results] = {}
    for folder in map(folder_of, paths):
        if folder.resolve() == out.resolve():
            raise SetupError(f"{folder} is one of the parts; merge into another folder")
        if folder.resolve() in map(Path.resolve, parts):
            raise SetupError(f"{folder} is given twice, and would overlap with itself")
        parts[folder] = read_results(folder)
    results = merged(parts)
    # A new certificate must not cover for an edited part.
    for folder, part in parts.items():
        if found := _flaws(part, folder):
            raise SetupError(f"{folder} does not verify: {found[0]}")
    if results.effort == "hunt":
        from graphcert.hunt.options import read_progress, write_progress
        from graphcert.hunt.shards import regroup

        regroup(results, parts)
        progress = read_progress(*parts)
    complete, results.complete = results.complete, False
    merged_folder, kept = ResultFolder(out, results), set(findings_of(results))
    if results.effort == "hunt":
        write_progress(out, progress)
    for folder, part in parts.items():
        for finding in kept.intersection(findings_of(part)):
            merged_folder.write_findings(dict(files_of(folder, finding)))
    merged_folder.finish(complete)
    print_summary(new_console(), results, out)
    return exit_status(results)
