"""Writing the cases of a run into folders, and judging the outputs that come back in them.

The cases are those that a backend with right answers is given. They are drawn again for judging, so the manifest is
never trusted for what was asked.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import SetupError, require_empty
from graphcert.interface.hooks import Registration, hookimpl
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec, with_options
from graphcert.models.answers import write_case
from graphcert.offline.manifest import CASES_FOLDER, MANIFEST_FILE, Entry, Manifest, altered_files, digests_of
from graphcert.offline.returned import has_stale_outputs, is_answered
from graphcert.offline.stand_in import NEEDS_LINK, StandIn
from graphcert.results.files import as_json, slug, write_whole
from graphcert.results.folder import library_versions
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.results.text import listed
from graphcert.suite.certification import Certification
from graphcert.suite.examination import Examination
from graphcert.suite.plan import suite_digest
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import Settings


class Exchange:
    """One selection of requirements, on one device."""

    def __init__(self, settings: Settings) -> None:
        if len(settings.backend) != 1:
            raise SetupError("an export is for one device; name it once, with --backend")
        self.settings, name = settings, parse_spec(settings.backend[0]).name
        text = with_options(settings.backend[0], label=name)  # its options describe it, and are no part of its name
        self.certification = Certification(replace(settings, backend=(text,)), _registry_with(name))
        self.certification.checks_adapters, self.certification.new_target = False, StandIn
        self.certification.choose(self.certification.catalog.values())
        self.device = cast(StandIn, self.certification.target(next(iter(self.certification.specs))))
        self.requirements = [self.certification.catalog[name] for name in self.certification.plan.planned]
        self.left_out: list[str] = []  # the requirements that need a link
        self.unanswered: list[Path] = []
        self.stale: list[Path] = []

    def export(self, folder: Path, requirements: Iterable[Requirement]) -> Manifest:
        require_empty(folder)
        manifest, count = self._manifest(), 0
        for requirement in requirements:
            cases, _ = self._cases_of(requirement)
            words = slug(requirement.id)[:100]
            for case in cases:
                count += 1
                entry = Entry(f"{CASES_FOLDER}/{count:06}-{words}", digests_of(case))
                manifest.cases.setdefault(requirement.id, []).append(entry)
                write_case(folder / entry.folder, case)
        if not count:
            raise SetupError("none of these requirements has a plain-graph case that the device takes")
        write_whole(folder / MANIFEST_FILE, as_json(manifest))
        return manifest

    def require_same_cases(self, folder: Path, manifest: Manifest) -> None:
        ours = self._manifest()
        for name, version in ours.versions.items():
            if (theirs := manifest.versions.get(name)) != version:
                raise SetupError(f"{folder} was exported with {name} {theirs}, and this is {version}; install that one")
        if ours.suite != manifest.suite:
            raise SetupError(f"{folder} was exported with other requirements installed; install the same plugins")
        if others := [name for name in manifest.cases if name not in self.certification.plan.planned]:
            raise SetupError(f"the outputs are rejected, since {MANIFEST_FILE} no longer asks for {listed(others)}")
        entries = {folder / entry.folder for entry in manifest.entries}
        if strays := [x.name for x in sorted(folder.glob(f"{CASES_FOLDER}/[0-9]*-*/")) if x not in entries]:
            raise SetupError(f"the outputs are rejected, since {MANIFEST_FILE} does not list {listed(strays)}")
        if altered := list(map(str, altered_files(folder, manifest))):
            raise SetupError(f"the outputs are rejected, since what they answer was altered: {listed(altered)}")

    def outcomes(self, folder: Path, manifest: Manifest) -> Iterator[Outcome]:
        """Judge each requirement. One with an unanswered or stale case is left out, so the run is incomplete."""
        for requirement in self.requirements:
            (cases, settled), entries = self._cases_of(requirement), manifest.cases.get(requirement.id, [])
            if list(map(digests_of, cases)) != [entry.files for entry in entries]:
                raise SetupError(
                    f"the outputs are rejected: the cases of {requirement.id} are not those that its seed gives. "
                    f"Either {MANIFEST_FILE} was altered, or this is another kind of machine than the one that exported"
                )
            folders = {folder / entry.folder: case for entry, case in zip(entries, cases, strict=True)}
            unanswered, timeout = [x for x, case in folders.items() if not is_answered(x, case)], self.device.timeout
            stale = [path for path, case in folders.items() if has_stale_outputs(folder, path, case, timeout)]
            if unanswered or stale:
                self.unanswered += unanswered
                self.stale += stale
                continue
            self.device.answer_from(folders)
            yield Outcome(settled) if settled else self.certification.examine(requirement, self.device)

    def _cases_of(self, requirement: Requirement) -> tuple[list[GraphCase], Result | None]:
        """Return a requirement's cases, or else the result that it has whatever the device would answer."""
        device, settings = self.device, self.settings
        device.start_recording()
        result = Examination(requirement, device, settings.effort, settings.seed, False, explain=False).run().result
        if device.was_asked_to_train or requirement.needs:
            self.left_out.append(requirement.id)
            return [], Result(id=requirement.id, verdict=Verdict.UNSUPPORTED, route="direct", message=NEEDS_LINK)
        if result.verdict in (Verdict.FAIL, Verdict.ERROR):
            message = f"graphcert could not draw all its cases: {result.message}"
            self.certification.warnings.append(f"{requirement.id}: {message}")
            return [], Result(id=requirement.id, verdict=Verdict.ERROR, route="direct", message=message)
        return device.recorded(), None

    def _manifest(self) -> Manifest:
        settings = self.settings
        return Manifest(
            backend=settings.backend[0],
            seed=settings.seed,
            effort=settings.effort,
            only=list(settings.only),
            claim=[f"{each.name}@{each.version}" for each in self.certification.plan.claims],
            versions=library_versions(),
            suite=suite_digest(self.certification.catalog),
        )


def _registry_with(name: str) -> Registry:
    """Make a registry with a device of any name. One that a plugin has registered brings its known bugs along."""
    if name in (registry := Registry()).backends:
        return registry
    try:
        registration = Registration(name, "hardware", "offline:")
    except ValueError as error:
        raise SetupError(str(error)) from None
    return Registry([_Plugin(registration)])


class _Plugin:
    def __init__(self, registration: Registration) -> None:
        self._registration = registration

    @hookimpl
    def graphcert_backends(self) -> list[Registration]:
        return [self._registration]
