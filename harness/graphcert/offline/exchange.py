"""Writing the cases of a run into folders, and judging the outputs that come back in them.

The cases are those that a backend with right answers is given. They are drawn again for judging, so the manifest is
never trusted for what was asked. Another release would draw others, so its export is judged from the stored cases, and
confirms no claim.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from graphcert.driver.target import Target
from graphcert.findings.investigation import Inquiry
from graphcert.interface.cache import source_digest
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import SetupError, require_empty
from graphcert.interface.hooks import Registration, hookimpl
from graphcert.interface.registry import Registry
from graphcert.interface.spec import Spec, parse_spec, with_options
from graphcert.models.answers import write_case
from graphcert.offline.manifest import (
    CASES_FOLDER,
    MANIFEST_FILE,
    Entry,
    Manifest,
    altered_files,
    digests_of,
    stored_case,
)
from graphcert.offline.returned import has_stale_outputs, is_answered
from graphcert.offline.sources import NEEDS_LINK, Offline, Returned, reject_link_options
from graphcert.results.files import as_json, slug, write_whole
from graphcert.results.folder import library_versions
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.results.text import listed
from graphcert.suite.certification import Certification, OnCase
from graphcert.suite.examination import Examination, Terms
from graphcert.suite.plan import suite_digest
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import Settings

_NOT_EXPORTED = "the export has no case of it"


class Exchange:
    """One selection of requirements, on one device. The claims are those of the manifest, if there is one yet."""

    def __init__(self, settings: Settings, manifest: Manifest | None = None) -> None:
        if len(settings.backend) != 1:
            raise SetupError("an export is for one device; name it once, with --backend")
        self.settings, name = settings, parse_spec(settings.backend[0]).name
        text = with_options(settings.backend[0], label=name)  # its options describe it, and are no part of its name
        settings, custom = replace(settings, backend=(text,)), manifest.custom_claims if manifest else []
        if manifest:
            settings = replace(settings, claim=tuple(x for x in manifest.claim if x not in {y.title for y in custom}))
        self.certification = Certification(settings, _registry_with(name), start=_offline)
        self.certification.claims += custom
        self.certification.choose(self.certification.catalog.values())
        self.device = self.certification.target(next(iter(self.certification.specs)))
        self.requirements = [self.certification.catalog[name] for name in self.certification.plan.planned]
        self.left_out: list[str] = []  # the requirements that need a link
        self.unanswered: list[Path] = []
        self.stale: list[Path] = []

    def export(self, folder: Path, requirements: Iterable[Requirement]) -> Manifest:
        reject_link_options(self.device.spec)
        require_empty(folder)
        manifest, count = self._manifest(), 0
        for requirement in requirements:
            source = Offline(self.device.spec, self.device.kind)
            cases, _ = self._cases_of(requirement, source)
            words = slug(requirement.id)[:100]
            for case in cases:
                count += 1
                entry = Entry(f"{CASES_FOLDER}/{count:06}-{words}", digests_of(case))
                manifest.cases.setdefault(requirement.id, []).append(entry)
                write_case(folder / entry.folder, case)
                for name, text in source.translated(case.model, case.inputs).items():
                    (folder / entry.folder / name).write_text(text, "utf-8")
        if not count:
            raise SetupError("none of these requirements has a plain-graph case that the device takes")
        write_whole(folder / MANIFEST_FILE, as_json(manifest))
        return manifest

    def other_origin(self, manifest: Manifest) -> str:
        """Name what the export was drawn with, if that may give other cases than are drawn here."""
        ours = self._manifest()
        if others := [
            f"{x} {manifest.versions.get(x)}" for x, v in ours.versions.items() if manifest.versions.get(x) != v
        ]:
            return " and ".join(others)
        if manifest.generator != ours.generator:
            return "another release of graphcert"
        return "other plugins" if manifest.suite != ours.suite else ""

    def require_unaltered(self, folder: Path, manifest: Manifest) -> None:
        if others := [name for name in manifest.cases if name not in self.certification.plan.planned]:
            raise SetupError(
                f"the outputs are rejected, since {MANIFEST_FILE} has cases of {listed(others)}, "
                "which it does not ask for or no installed plugin defines"
            )
        entries = {folder / entry.folder for entry in manifest.entries}
        if strays := [x.name for x in sorted(folder.glob(f"{CASES_FOLDER}/[0-9]*-*/")) if x not in entries]:
            raise SetupError(f"the outputs are rejected, since {MANIFEST_FILE} does not list {listed(strays)}")
        if altered := list(map(str, altered_files(folder, manifest))):
            raise SetupError(f"the outputs are rejected, since what they answer was altered: {listed(altered)}")

    def outcomes(self, folder: Path, manifest: Manifest, on_case: OnCase) -> Iterator[Outcome]:
        """Judge each requirement. One with an unanswered or stale case is left out, so the run is incomplete."""
        spec, kind, is_stored = self.device.spec, self.device.kind, bool(self.other_origin(manifest))
        for requirement in self.requirements:
            entries = manifest.cases.get(requirement.id, [])
            if is_stored:
                cases = [stored_case(folder, entry) for entry in entries]
                settled = None if cases else _without_cases(requirement, Verdict.UNSUPPORTED, _NOT_EXPORTED)
            else:
                cases, settled = self._cases_of(requirement, Offline(spec, kind, entries))
                if list(map(digests_of, cases)) != [entry.files for entry in entries]:
                    raise SetupError(
                        f"the outputs are rejected: the cases of {requirement.id} are not those that its seed gives, "
                        f"so {MANIFEST_FILE} was altered"
                    )
            folders = {folder / entry.folder: case for entry, case in zip(entries, cases, strict=True)}
            unanswered = [path for path, case in folders.items() if not is_answered(path, case)]
            stale = [path for path, case in folders.items() if has_stale_outputs(folder, path, case, spec.timeout)]
            self.unanswered += unanswered
            self.stale += stale
            if not (unanswered or stale):
                device, given = Target.on(Returned(spec, kind, entries, folders)), cases if is_stored else None
                yield settled or self.certification.examine(requirement, device, on_case, cases=given)

    def _cases_of(self, requirement: Requirement, source: Offline) -> tuple[list[GraphCase], Outcome | None]:
        """Return a requirement's cases, or else the outcome that it has whatever the device would answer."""
        inquiry = Inquiry(record=self.device.record(), seed=self.settings.seed, explains=False)
        terms = Terms(effort=self.settings.effort, inquiry=inquiry)
        result = Examination(requirement, Target.on(source), terms).run().result
        if source.was_asked_to_train or requirement.needs:
            self.left_out.append(requirement.id)
            return [], _without_cases(requirement, Verdict.UNSUPPORTED, NEEDS_LINK)
        if result.verdict in (Verdict.FAIL, Verdict.ERROR):
            message = f"graphcert could not draw all its cases: {result.message}"
            self.certification.warnings.append(f"{requirement.id}: {message}")
            return [], _without_cases(requirement, Verdict.ERROR, message)
        return source.cases, None

    def _manifest(self) -> Manifest:
        settings = self.settings
        return Manifest(
            backend=settings.backend[0],
            seed=settings.seed,
            effort=settings.effort,
            only=list(settings.only),
            skip=list(settings.skip),
            inference_only=settings.inference_only,
            claim=[each.title for each in self.certification.plan.claims],
            custom_claims=[each for each in self.certification.plan.claims if each.is_custom],
            versions=library_versions(),
            suite=suite_digest(self.certification.catalog),
            generator=source_digest(),
        )


def _offline(spec: Spec, registration: Registration) -> Target:
    return Target.on(Offline(spec, registration.kind))


def _without_cases(requirement: Requirement, verdict: Verdict, message: str) -> Outcome:
    return Outcome(Result(id=requirement.id, verdict=verdict, route="direct", message=message))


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
