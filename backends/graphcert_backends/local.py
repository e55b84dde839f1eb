"""An adapter that is not installed, named on the command line."""

from pathlib import Path
from typing import Any

from graphcert.toolkit import build_backend


def load(factory: str, dump_folder: Path, **options: str) -> Any:
    return build_backend(factory, options, dump_folder)
