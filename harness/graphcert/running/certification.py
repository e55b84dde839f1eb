"""One run: its settings, its backends and its result folder. The command and the pytest plugin both drive this."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from graphcert.interface.errors import SetupError, one_line
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec
from graphcert.results.folder import ResultFolder
from graphcert.results.records import BackendRecord, Outcome, Results
from graphcert.results.waiver_file import read_waivers, starting_file
from graphcert.results.waivers import Waiver, in_force, lapsed
from graphcert.running.catalog import load_requirements
from graphcert.running.comparison import Comparison
from graphcert.running.examination import Examination
from graphcert.running.requirement import Requirement
from graphcert.running.settings import Settings
from graphcert.running.target import Target


class Certification:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        """Raises `SetupError` for a backend that is misspelt or named twice."""
        self.settings, self.registry = settings, registry
        self.on_outcome: Callable[[BackendRecord, Outcome], None] = lambda backend, outcome: None
        specs = [parse_spec(text) for text in settings.backend]
        self.specs = {spec.label: spec for spec in specs}
        for spec in specs:
            registry.backend(spec.name)
            if self.specs[spec.label] is not spec:
                raise SetupError(f"two backends are both called {spec.label!r}; tell them apart with label=NAME")
        self._against = parse_spec(settings.against) if settings.against else None
        if self._against:
            registry.backend(self._against.name)
        self.waivers = self._read_waivers()
        self._targets: dict[str | None, Target] = {}  # the one to compare with is under None
        self.warnings = list(registry.broken.values())
        self.results: Results | None = None  # once finished

    def _read_waivers(self) -> list[Waiver]:
        settings = self.settings
        if settings.write_waivers:
            path = Path(settings.write_waivers).expanduser()
            if path.exists() or not path.parent.is_dir():
                why = "it exists, and its reasons would be lost" if path.exists() else f"there is no {path.parent}"
                raise SetupError(f"cannot write waivers to {path}: {why}")
        waivers = [waiver for path in settings.waivers for waiver in read_waivers(Path(path).expanduser())]
        for name in dict.fromkeys(spec.name for spec in self.specs.values()) if settings.known_bugs else ():
            if shipped := self.registry.backend(name).waivers:
                waivers += [replace(each, backend=each.backend or name) for each in read_waivers(Path(shipped))]
        return waivers

    def examine(self, requirement: Requirement, backend: Target) -> Outcome:
        settings, waivers = self.settings, in_force(self.waivers, backend.record(), requirement.id)
        gather = settings.write_waivers is not None
        return Examination(requirement, backend, settings.effort, settings.seed, waivers=waivers, gather=gather).run()

    def target(self, label: str) -> Target:
        """The backend, started on first use. Raises `SetupError` if it cannot be."""
        if label not in self._targets:
            self._targets[label] = Target(self.specs[label], self.registry.backend(self.specs[label].name))
            self._targets[label].comparison = self._comparison
        return self._targets[label]

    @cached_property
    def _comparison(self) -> Comparison | None:
        if self._against is None:
            return None
        self._targets[None] = Target(self._against, self.registry.backend(self._against.name))
        return Comparison(self._targets[None], self.settings.max_ulp)

    @cached_property
    def folder(self) -> ResultFolder:
        settings = self.settings
        return ResultFolder(Path(settings.out).expanduser(), settings.seed, settings.effort, settings.only)

    def start(self) -> None:
        """Find every fault of the set-up before the first case runs, and before an earlier run is moved aside."""
        records = [self.target(label).record() for label in self.specs]
        if not self.folder.results.runs:
            self.folder.results.runs += records

    def record(self, backend: BackendRecord, outcome: Outcome) -> None:
        self.folder.add(backend, outcome)
        self.on_outcome(backend, outcome)

    def finish(self, complete: bool) -> None:
        while self._targets:
            self._targets.popitem()[1].close()
        if "folder" not in vars(self) or self.results is not None:
            return
        self.results = self.folder.results
        for run in self.results.runs if self.waivers else ():
            run.lapsed_waivers.extend(lapsed(self.waivers, run, load_requirements(self.registry.suites)))
        self.folder.finish(complete)
        if self.settings.write_waivers:
            with Path(self.settings.write_waivers).expanduser().open("x", encoding="utf-8") as file:
                file.write(starting_file(self.results))
        try:
            self.registry.announce(asdict(self.results), self.folder.path)
        except Exception as error:
            self.warnings.append(f"a plugin failed on the results: {one_line(error)}")
