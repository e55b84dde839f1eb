"""The certificate: which claims hold and on what terms, with digests of the results and findings behind it.

Every run that ends writes `certificate.json`, in the format of its results.

- `seed`, `effort`, `complete`, `started`, `versions`: The terms of the run.
- `suite`: A digest of the installed requirements' ids and rules.
- `digest`: A digest of all cases that were tried, whatever their order, process or shard. Reduction is not part of it.
- `runs`: Each backend with its `configuration`, version, device, `features` and `lowered_features`, the `skipped` ids,
  declared numerics, types, operators, `size_limits`, `static_shapes`, `constant_operands` and `reuses_results`, and the
  count and `digest` of its `cases`.
- A run's `claims`: Each with its `state`, `routes`, number of `requirements`, those that were `waived` or are `unmet`,
  any other `objection`, the `cases_per_pack`, and its `size_limits` and the `largest` sizes tried.
- A claim's `members`, `author`, `summary`: Its ids. Only a custom claim, whose name starts with `custom:`, has the
  other two.
- A claim's `untested`: Its conditional members that were `unsupported` or `undecided`, which are not among its
  `members`.
- A claim's `scope`: For `declared`: the `operators` with their types, the `opset`, the `share` that its `pairs` are of
  `all_pairs`, and the `untried` operators.
- A run's `largest`: Those sizes for each large requirement, with the runs of one model and the threads.
- A run's `refused_cases`, `refusals`: Their count, and the reasons by requirement.
- A run's `waivers`: Each that was used, with its reason and limits.
- `files`: SHA-256 of the data in `results.json`, and of each file of each finding.

Signatures are in `certificate.json.sig`, one after another, in the format of `ssh-keygen -Y sign` with the namespace
`graphcert`.
"""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphcert.results.files import RESULTS_FILE, files_of, findings_of, read_json
from graphcert.results.records import FORMAT, BackendRecord, Results, digest_of
from graphcert.results.status import claim_statuses

# A certificate has the format of its results, and leaves out the entries that later formats added.
_FIRST_FORMATS = {
    **dict.fromkeys(("element_types", "op_types", "refused_cases", "refusals", "is_blanket"), 2),
    **dict.fromkeys(("size_limits", "largest", "containers", "domains"), 2),
    **dict.fromkeys(("configuration", "limits", "lowered_features", "skipped"), 3),
    **dict.fromkeys(("members", "untested", "author", "summary", "scope", "cases_per_pack"), 3),
    **dict.fromkeys(("static_shapes", "constant_operands", "reuses_results", "concessions"), 3),
}


def certificate_of(results: Results, folder: Path) -> dict[str, Any]:
    """Make the certificate for results that `folder` already holds.

    They are digested as data, so that other line ends change nothing.
    """
    files = {RESULTS_FILE: digest_of(read_json(folder / RESULTS_FILE, FORMAT, "result file"))}
    for finding in findings_of(results):
        files |= {name: hashlib.sha256(content).hexdigest() for name, content in files_of(folder, finding)}
    terms = {key: getattr(results, key) for key in ("seed", "effort", "complete", "started", "versions", "suite")}
    runs = [_certified(run, results.format) for run in results.runs]
    return {"format": results.format, **terms, "digest": results.case_digest(), "runs": runs, "files": files}


def _certified(run: BackendRecord, format_: int) -> dict[str, Any]:
    def in_format(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if format_ >= _FIRST_FORMATS.get(key, 1)}

    waivers = [
        in_format({"requirement": result.id, **asdict(waiver)})
        for result in run.results
        for waiver in result.all_waivers
    ]
    claims = [in_format(asdict(claim_status)) for claim_status in claim_statuses(run)]
    cases = sum(result.cases for result in run.results)
    refusals = {result.id: result.refusals for result in run.results if result.refusals}
    largest = {result.id: result.largest for result in run.results if result.largest}
    counts = {"cases": cases, "refused_cases": run.refused_cases, "refusals": refusals, "largest": largest}
    terms = {"claims": claims, "waivers": waivers, "skipped": run.skipped}
    return in_format(run.heading() | terms | counts | {"digest": run.digest()})
