"""The HTML report, the Markdown summary and the badge. Every value is escaped on its way into a template."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from graphcert.interface.extent import in_words
from graphcert.reports import plots, tables
from graphcert.reports.exhibits import exhibit
from graphcert.results.files import REPORT_MARK, findings_of
from graphcert.results.records import USERS_MODEL, BackendRecord, ExitStatus, Result, Results, Verdict
from graphcert.results.status import ClaimStatus, State, all_claim_statuses, claim_statuses, exit_status
from graphcert.results.text import clipped, printable, replay_command

_MOST_EXHIBITS = 300


def page(results: Results, folder: Path) -> str:
    # Failures first, since a run with very many findings shows only so many.
    found = [(run, result) for run in results.runs for result in run.results if result.findings]
    found.sort(key=lambda pair: (pair[1].verdict != Verdict.FAIL, pair[1].priority or 0))
    groups: dict[object, list[tuple[BackendRecord, Result]]] = {}
    for run, result in found:
        groups.setdefault((run.backend, result.verdict, result.group or result.id), []).append((run, result))
    names = list(dict.fromkeys(name for _, result in found for name in result.findings))[:_MOST_EXHIBITS]
    exhibits = {name: exhibit(folder, name) for name in names}
    left_out = len(findings_of(results)) - len(exhibits)
    return _render("report.html", results, groups=list(groups.values()), exhibits=exhibits, left_out=left_out)


def summary(results: Results) -> str:
    return _render("summary.md", results)


def badge(results: Results) -> str:
    tone, text = _headline(results)
    return _render("badge.svg", results, tone=tone, text=clipped(text, 200))


def _headline(results: Results) -> tuple[str, str]:
    """Return the tone in which to show a run, and its outcome in a few words."""
    counts = tables.totals(results.all_results)
    claims = all_claim_statuses(results)
    status, waived = exit_status(results), f", {counts[Verdict.WAIVED]} waived" if Verdict.WAIVED in counts else ""
    if status is ExitStatus.FAILED:
        unmet = ", ".join(dict.fromkeys(each.name for each in claims if each.state is State.FAILS))
        return "fail", f"{counts[Verdict.FAIL]} failed" if Verdict.FAIL in counts else f"{unmet} not met"
    if status is not ExitStatus.OK or results.shard:
        return "undecided", "inconclusive" if results.complete and not results.shard else "incomplete"
    held = " + ".join(dict.fromkeys(map(_badge_name, claims)))
    held += " within size limits" * any(each.size_limits and not each.scope for each in claims)
    skipped = f", {count} skipped" if (count := sum(len(run.skipped) for run in results.runs)) else ""
    if count := sum(len({name for each in claim_statuses(run) for name in each.waived}) for run in results.runs):
        return "waived", f"{held} with {count} waived ({results.effort})"
    text = held or f"{counts.get(Verdict.PASS, 0)} passed"
    return "waived" if waived else "pass", f"{text}{waived}{skipped} ({results.effort})"


def _badge_name(claim: ClaimStatus) -> str:
    """Name a claim. One that the backend has sized itself goes with its share, and with the limits on that."""
    limits = f" up to {in_words(claim.size_limits)}" if claim.size_limits else ""
    return f"{claim.name} {claim.scope.share} of ONNX{limits}" if claim.scope else claim.name


def _markdown(value: Any, limit: int = 400) -> str:
    """Format a value as inline code, in which nothing is markup, a link or a mention."""
    text = clipped(str(value), limit).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _finalized(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 2)
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _render(template: str, results: Results, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=not template.endswith(".md"),
        undefined=jinja2.StrictUndefined,
        finalize=_finalized,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(code=_markdown, clipped=clipped, percent=lambda share: f"{share:.0%}")
    environment.globals.update(tables=tables, plots=plots, claim_statuses=claim_statuses, replay_command=replay_command)
    environment.globals.update(users_model=USERS_MODEL, mark=Markup(REPORT_MARK))
    return environment.get_template(template).render(results=results, headline=_headline(results), **context)
