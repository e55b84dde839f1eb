"""Writing a first waiver file from the failures of a run."""

import errno
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphcert.interface.errors import SetupError
from graphcert.interface.spec import split_options
from graphcert.results.files import write_whole
from graphcert.results.records import BackendRecord, Results, Verdict
from graphcert.results.text import clipped
from graphcert.results.waiver_file import (
    FORMAT,
)
from graphcert.results.waivers import release_of


def require_new(path: Path) -> None:
    if path.exists() or not path.parent.is_dir():
        why = "it exists, and its reasons would be lost" if path.exists() else f"there is no {path.parent}"
        raise SetupError(f"cannot write waivers to {path}: {why}")


def write_waivers(path: Path, results: Results) -> None:
    """One for each failure of the run, and for each kind of refusal that stands in a claim's way."""
    heading = "# Replace each reason with what is wrong, and delete the waivers of what you mean to fix."
    if path.exists():
        raise FileExistsError(errno.EEXIST, "it has been made since the run began", str(path))
    write_whole(path, "\n\n".join([f"{heading}\nformat = {FORMAT}", *_entries(results)]).encode() + b"\n")


def _entries(results: Results) -> Iterator[str]:
    for run in results.runs:
        for result in (result for result in run.results if result.verdict == Verdict.FAIL):
            covered = result.waived_signatures
            yield _entry(run, [result.id], [each for each in result.signatures if each not in covered], result.message)
        strict = {name for claim in run.claims if claim.is_strict for name in claim.requirements}
        refusing: dict[str, list[str]] = {}
        for result in (result for result in run.results if result.id in strict):
            for signature in result.unwaived_refusals:
                refusing.setdefault(signature, []).append(result.id)
        yield from (_entry(run, ids, [signature], "a refusal") for signature, ids in refusing.items())


def _entry(run: BackendRecord, requirements: Sequence[str], signatures: Sequence[str], message: str) -> str:
    lines = [
        "[[waiver]]",
        f"backend = {_quoted(_name(run))}",
        f"versions = {_quoted(_from_now_on(run.version))}",
        f"requirement = {_one_or_list(requirements)}",
        f"signature = {_one_or_list(signatures)}",
        f"reason = {_quoted('Not yet explained: ' + clipped(message, 200))}",
    ]
    return "\n".join(lines)


def _one_or_list(texts: Sequence[str]) -> str:
    return _quoted(texts[0]) if len(texts) == 1 else "[" + "".join(f"\n  {_quoted(each)}," for each in texts) + "\n]"


def _name(run: BackendRecord) -> str:
    """Its label if it was given one. Any other would tie the waiver to this run's options."""
    return run.backend if "label" in split_options(run.spec, "backend")[1] else run.spec.partition(":")[0]


def _from_now_on(version: str) -> str:
    """A bug outlives the version that it was found in. Once it is fixed, the waiver shows as stale."""
    release = release_of(version)
    return f">={release}" if release else "*"


def _quoted(text: str) -> str:
    """TOML takes JSON's escapes, but neither surrogates nor a bare DEL."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace("\x7f", "\\u007f")
