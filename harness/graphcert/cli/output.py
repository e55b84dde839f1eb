"""The console, and what commands print when they end."""

import sys
from typing import TYPE_CHECKING

from rich.console import Console

from graphcert.results.records import ExitStatus
from graphcert.results.status import exit_status
from graphcert.results.terminal import print_summary
from graphcert.results.text import warn

if TYPE_CHECKING:
    from graphcert.suite.certification import Certification


def new_console() -> Console:
    console = Console(file=sys.stdout, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


def conclude(console: Console, certification: "Certification", accepts_undecided: bool = False) -> ExitStatus:
    warn(certification.warnings)
    assert certification.results is not None
    assert certification.folder is not None
    print_summary(console, certification.shown_results(), certification.folder.path, accepts_undecided)
    return exit_status(certification.results, accepts_undecided)
