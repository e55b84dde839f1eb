"""A result folder as files for people and for CI systems.

- `report.html`: One page that loads nothing. It has claims, findings by cause with their passes, graphs, small
  constants and wrong elements, the steps up to a training failure, the matrix with filters, operators by type, and the
  use of the bounds. It shows up to 300 findings, and draws graphs of up to 80 nodes.
- `junit.xml`: Unsupported, undecided and waived requirements are skipped tests; each claim is a test too.
- `summary.md`: For a CI job's summary, or a pull request. It ends with a score for each operator.
- `badge.svg`: For a README.

They go into the result folder, or into `--out DIR`. A file of that name that is not ours is never replaced.
"""

from pathlib import Path

from graphcert.interface.errors import SetupError
from graphcert.reports.junit import junit
from graphcert.reports.pages import badge, page, summary
from graphcert.results.files import REPORT_FILES, folder_of, is_our_report, read_results, write_whole


def write_reports(path: Path, out: Path | None) -> list[Path]:
    folder = folder_of(path)
    results, targets = read_results(folder), [(out or folder) / name for name in REPORT_FILES]
    for target in (target for target in targets if target.exists() and not is_our_report(target)):
        raise SetupError(f"{target} is not from graphcert; move it, or choose another --out")
    texts = page(results, folder), junit(results), summary(results), badge(results)
    try:
        (out or folder).mkdir(parents=True, exist_ok=True)
        for target, text in zip(targets, texts, strict=True):
            write_whole(target, text.encode())
    except OSError as error:
        raise SetupError(f"cannot write {error.filename}: {error.strerror}") from error
    return targets
