"""The base of the adapters that hand a translated program to a compiler."""

from pathlib import Path

from graphcert import Description
from graphcert_backends.frameworks.graph import OPSETS
from graphcert_backends.frameworks.operators import DECLARED


class Route:
    """An adapter that takes what the table translates, and writes each program into its `dump_folder`.

    `script` may be Python source that defines a function with the name of its compiling method, for findings to run
    without graphcert.
    """

    script = ""
    dump_folder: Path | None = None

    def __init__(self, dump_folder: Path | None = None) -> None:
        self.dump_folder = dump_folder

    def describe(self) -> Description:
        return Description(opset=OPSETS[-1], **DECLARED)
