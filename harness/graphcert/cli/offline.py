"""`graphcert export` and `graphcert judge`."""

import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.progress import track
from rich.text import Text

from graphcert.cli.output import conclude, new_console
from graphcert.cli.progress import progress
from graphcert.offline.exchange import Exchange
from graphcert.offline.manifest import CASES_FOLDER, read_manifest
from graphcert.offline.returned import note_judging
from graphcert.results.records import ExitStatus
from graphcert.results.text import clipped, listed, warn
from graphcert.suite.settings import Settings, load_settings


def export_cases(given: Mapping[str, Any], out: Path) -> int:
    loaded, console = load_settings(given, Path.cwd()), new_console()
    kept = ("backend", "only", "skip", "inference_only", "claim", "effort", "seed")
    exchange = Exchange(Settings(**{key: getattr(loaded, key) for key in kept}))
    requirements = track(
        exchange.requirements, "exporting", console=console, transient=True, disable=not console.is_terminal
    )
    manifest, warnings = exchange.export(out, requirements), exchange.certification.warnings
    skipped = set(exchange.certification.plan.skipped)
    for claim in exchange.certification.plan.claims:
        if needed := [
            name for name in claim.requirements if name in exchange.left_out and name not in claim.conditional
        ]:
            warnings.append(f"claim {claim.title} cannot hold without a link: it has {listed(needed)}")
        if lost := [name for name in claim.requirements if name in skipped]:
            warnings.append(f"claim {claim.title} will be incomplete, since this skips {listed(lost)}")
    warn(warnings)
    lines = [f"{len(manifest.entries)} cases of {len(manifest.cases)} requirements are in {out / CASES_FOLDER}."]
    if exchange.left_out:
        lines.append(f"{len(exchange.left_out)} requirements need a link to the device, and will count as unsupported.")
    if skipped:
        lines.append(f"{len(skipped)} requirements are skipped, and the results will say so.")
    lines.append(f"Run each case on the device, and then: graphcert judge {shlex.quote(str(out))}")
    for line in lines:
        console.print(Text(clipped(line)), soft_wrap=True)
    return ExitStatus.OK


def judge_outputs(folder: Path, given: Mapping[str, Any]) -> int:
    manifest, console = read_manifest(folder), new_console()
    drawn = {key: getattr(manifest, key) for key in ("backend", "effort", "seed")}
    settings = load_settings({**given, **drawn}, Path.cwd())
    settings = replace(
        settings, only=tuple(manifest.only), skip=tuple(manifest.skip), inference_only=manifest.inference_only
    )
    exchange = Exchange(replace(settings, against=None, max_ulp=None, shard=None, resume=False), manifest)
    exchange.require_unaltered(folder, manifest)
    certification, origin, complete = exchange.certification, exchange.other_origin(manifest), False
    totals = Counter((exchange.device.name, each.family) for each in exchange.requirements)
    try:
        certification.start(stored_by=origin)
        with progress(console, certification.specs, totals) as display:
            for outcome in exchange.outcomes(folder, manifest, display.note_case):
                certification.record(exchange.device.record(), outcome)
                display.note_outcome(exchange.device.name, outcome)
        complete = True
    finally:
        certification.finish(complete)
    if unanswered := list(map(str, exchange.unanswered)):
        certification.warnings.append(
            f"{len(unanswered)} cases lack an output, and have no status: {listed(unanswered)}"
        )
    if stale := list(map(str, exchange.stale)):
        certification.warnings.append(
            f"{len(stale)} cases have outputs from an earlier run than their status: {listed(stale)}. Delete the "
            "outputs and run them again; or, if your runner writes statuses long after outputs, delete those that are 0"
        )
    else:
        note_judging(folder)
    if origin:
        certification.warnings.append(
            f"{folder} was exported with {origin}, so its cases were judged as they are stored, and cannot confirm "
            f"{listed(manifest.claim) or 'a claim'}. For that, export again, or judge with what exported it"
        )
    status = conclude(console, certification)
    return ExitStatus.INCONCLUSIVE if origin and manifest.claim and status == ExitStatus.OK else status
