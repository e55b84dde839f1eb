"""`graphcert check`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphcert.cli.output import conclude, new_console
from graphcert.interface.registry import Registry
from graphcert.running.catalog import load_requirements
from graphcert.running.certification import Certification
from graphcert.running.replay import Replay
from graphcert.running.settings import load_settings


def check_path(path: Path, given: Mapping[str, Any]) -> int:
    settings, registry = load_settings(given, Path.cwd()), Registry()
    # By default beside the run, so that replaying one of its findings does not move it aside.
    settings = replace(settings, only=(), out=given["out"] or str(Path(settings.out, "check")))
    certification = Certification(settings, registry)
    replay, complete = Replay(path, load_requirements(registry.suites)), False
    try:
        certification.start()
        for backend in map(certification.target, certification.specs):
            for outcome in replay.outcomes(backend, settings.seed):
                certification.record(backend.record(), outcome)
        complete = True
    finally:
        certification.finish(complete)
    return conclude(new_console(), certification)
