"""One run: its settings, its backends and its result folder. The command and the pytest plugin both drive this."""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeAlias

from graphcert.driver.comparison import Comparison, record_of
from graphcert.driver.self_check import probe, start_checked
from graphcert.driver.target import Target
from graphcert.findings.investigation import Inquiry
from graphcert.interface.cache import Cache
from graphcert.interface.cases import Case
from graphcert.interface.errors import SetupError, Unavailable, Unsupported, one_line, unknown
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.hooks import OWN_PACKAGES, Registration
from graphcert.interface.publishing import is_published_as
from graphcert.interface.registry import Registry
from graphcert.interface.spec import Spec, parse_spec
from graphcert.ops.custom import install
from graphcert.results.files import as_json
from graphcert.results.folder import ResultFolder, earlier_results, new_results
from graphcert.results.records import BackendRecord, Claimed, ExitStatus, Outcome, Results, Verdict, digest_of
from graphcert.results.status import exit_status
from graphcert.results.waiver_drafts import require_new, write_waivers
from graphcert.results.waiver_file import read_waivers
from graphcert.results.waivers import Waiver, in_force, lapsed
from graphcert.suite.bundles import bundles_of
from graphcert.suite.case_stream import SharedCases
from graphcert.suite.catalog import load_requirements
from graphcert.suite.claims import claims_for
from graphcert.suite.examination import Examination, Terms
from graphcert.suite.failures import budget_for
from graphcert.suite.packing import Packs
from graphcert.suite.plan import Plan, plan_for, suite_digest
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import Settings

OnCase: TypeAlias = Callable[[str, str, int, int], None]  # such as a listener's `note_case`

_MOST_DEAD_SECONDS = 120  # of nothing but hangs and crashes, before we ask whether the backend answers at all
_DEATHS = {Cause.TIMEOUT: "hangs", Cause.CRASH: "crashes"}


class Listener:
    """Whoever wants to hear how a run is getting on. This one ignores it all. A backend goes by its label."""

    def note_case(self, backend: str, name: str, number: int, expected: int) -> None:
        """Hear that a requirement's case is about to be tried, and how many are expected, or 0."""

    def note_outcome(self, backend: str, outcome: Outcome) -> None:
        """Hear of a final outcome."""

    def note_loss(self, backend: str) -> None:
        """Hear that a backend was given up."""


class Certification:
    """One run of the suite, a hunt or a check, on one or more backends."""

    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        waivers: list[Waiver] | None = None,
        start: Callable[[Spec, Registration], Target] = start_checked,
    ) -> None:
        """Raises `SetupError` for a backend that is misspelt or named twice. `waivers` stand in for their files."""
        self.settings, self.registry, self._start = settings, registry, start
        install(registry.operators())
        specs = [parse_spec(text) for text in settings.backend]
        self.specs = {spec.label: spec for spec in specs}
        for spec in specs:
            registry.backend(spec.name)
            if self.specs[spec.label] is not spec:
                raise SetupError(f"two backends are both called {spec.label!r}; tell them apart with label=NAME")
        self._against = parse_spec(settings.against) if settings.against else None
        if self._against:
            registry.backend(self._against.name)
        self.waivers = self._read_waivers() if waivers is None else waivers
        self.plan = Plan([], [], None)
        self.warnings = list(registry.broken.values())
        known = {*registry.backends, *self.specs}
        strays = (
            each for each in self.waivers if each.backend and each.backend not in known and "#" not in each.backend
        )
        self.warnings += [f"{each.source}: {unknown('backend', str(each.backend), known)}" for each in strays][:3]
        self.results: Results | None = None  # once finished
        self.earlier: Results | None = None  # which the folder held before
        self.folder: ResultFolder | None = None  # once started
        self._targets: dict[str | None, Target] = {}  # the one to compare with is under None
        self.comparisons: dict[str, Comparison] = {}
        self._failures: Counter[str] = Counter()
        self._packs: dict[str, tuple[Requirement, Packs]] = {}  # of each backend's latest bundle, with its first member
        self._dead_seconds: dict[str, float] = {}

    @cached_property
    def catalog(self) -> dict[str, Requirement]:
        return load_requirements(self.registry.suites)

    @cached_property
    def claims(self) -> list[Claimed]:
        """The claims that the settings name. Whoever has them without their files may set them instead."""
        names = self.settings.claim
        return claims_for(names, self.registry.claims(), self.catalog.values()) if names else []

    @cached_property
    def _cases(self) -> SharedCases:
        """The cases of this process. A plugin's source is no part of a key, so what it may change is not cached."""
        own = [suite for suite in self.registry.suites if suite.partition(".")[0] in OWN_PACKAGES]
        cached = set() if self.registry.has_other_operators else set(load_requirements(own).values())
        return SharedCases(Cache.of_user(), cached)

    @cached_property
    def _bundles(self) -> dict[Requirement, list[Requirement]]:
        planned = [self.catalog[name] for name in self.plan.planned if name in self.catalog]
        return {each: bundle for bundle in bundles_of(planned, self.settings.effort) for each in bundle}

    def choose(self, offered: Iterable[Requirement]) -> None:
        self.plan = plan_for(self.settings, list(offered), self.claims, self.catalog.values())

    def target(self, label: str) -> Target:
        """Return the backend, started on first use. Raises `SetupError` if it cannot be."""
        if label not in self._targets:
            with contextlib.ExitStack() as unless_fit:
                target = self._started(self.specs[label])
                unless_fit.callback(target.close)
                if self._against:
                    other = self._targets[None] = self._targets.get(None) or self._started(self._against)
                    self.comparisons[label] = Comparison.between(target, other, self.settings.max_ulp)
                unless_fit.pop_all()
            self._targets[label] = target
        return self._targets[label]

    def describe(self, backend: Target) -> BackendRecord:
        return record_of(backend, self.comparisons.get(backend.name))

    def start(self, with_backends: bool = True, stored_by: str = "") -> None:
        """Find every fault of the set-up before the first case runs, and before an earlier run is moved aside.

        Cases that were `stored_by` other code cannot be shown to be the seed's, so they stand for no claim.
        """
        self.plan = replace(self.plan, claims=[]) if stored_by else self.plan
        settings = self.settings
        results = new_results(
            seed=settings.seed,
            effort=settings.effort,
            only=list(settings.only),
            skip=list(settings.skip),
            inference_only=settings.inference_only,
            shard=self.plan.shard,
            suite=suite_digest(self.catalog) if self.plan.planned else "",
            waivers=digest_of([repr(replace(each, source="")) for each in self.waivers]),
            runs=[self._planned(self.describe(self.target(label))) for label in self.specs if with_backends],
        )
        results.versions |= {"origin of the cases": stored_by} if stored_by else {}
        out = Path(settings.out).expanduser()
        self.earlier = earlier_results(out) if self.plan.planned else None
        self.folder = ResultFolder(out, results, settings.resume)
        self.plan = replace(
            self.plan, order=self._order(has_packs=not results.runs or any(x.pack > 1 for x in results.runs))
        )

    def _order(self, has_packs: bool) -> list[str]:
        """Put first what failed in the folder's last run, and keep together what shares its packs."""
        earlier = self.earlier.all_results if self.earlier else []
        failed = {each.id for each in earlier if each.verdict in (Verdict.FAIL, Verdict.ERROR)}
        bundles = {each.id: [x.id for x in bundle] for each, bundle in self._bundles.items()} if has_packs else {}
        together = list(dict.fromkeys(each for name in self.plan.planned for each in bundles.get(name, [name])))
        return sorted(together, key=lambda name: name not in failed)

    def finished(self) -> list[tuple[str, str]]:
        """Return the backends and requirements that already have a result."""
        runs = self.folder.results.runs if self.folder else []
        return [(self.label_of(run), each.id) for run in runs for each in run.results if not each.is_provisional]

    def label_of(self, backend: BackendRecord) -> str:
        """Find the label by which the user knows a backend. That in the results hides its private options."""
        return next((label for label in self.specs if is_published_as(label, backend.backend)), backend.backend)

    def as_typed(self, backend: BackendRecord) -> BackendRecord:
        """Give a backend's record the SPECs that the user typed, for the commands that a terminal shows."""
        spec, other = self.specs.get(self.label_of(backend)), self._against
        against = backend.against | {"spec": other.text} if backend.against and other else None
        return replace(backend, spec=spec.text, against=against) if spec and backend.spec else backend

    def examine(
        self,
        requirement: Requirement,
        backend: Target,
        on_case: OnCase = lambda *place: None,
        on_found: Callable[[BackendRecord, str, Outcome | None], None] | None = None,
        cases: Iterable[Case] | None = None,
    ) -> Outcome:
        """Put a requirement to a backend. Raises `SetupError` if there is no going on with that backend.

        `on_found` takes the place of `hold`, and any `cases` that of the requirement's own.
        """
        if self._dead_seconds.get(backend.name, 0) > _MOST_DEAD_SECONDS:
            self._require_answer(backend)
        settings, waivers = self.settings, in_force(self.waivers, backend.record(), requirement.id)
        gather = settings.write_waivers is not None
        inquiry = Inquiry(
            record=(record := self.describe(backend)),
            seed=settings.seed,
            budget=budget_for(settings.effort, bool(waivers), gather, self._failures[backend.name]),
            on_found=partial(on_found or self.hold, record),
        )
        bundle = self._bundles.get(requirement, [requirement]) if backend.description.pack > 1 else [requirement]
        if self._packs.get(backend.name, [None])[0] is not bundle[0]:
            self._packs[backend.name] = bundle[0], Packs()
        terms = Terms(
            effort=settings.effort,
            inquiry=inquiry,
            waivers=waivers,
            gather=gather,
            comparison=self.comparisons.get(backend.name),
            shared=self._cases,
            keeps_bounds=len(self.specs) > 1,
            bundle=bundle,
            packs=self._packs[backend.name][1],
            on_case=partial(on_case, backend.name, requirement.id),
        )
        outcome = Examination(requirement, backend, terms).run(cases)
        self._failures[backend.name] += outcome.result.verdict is Verdict.FAIL and not (waivers or gather)
        if outcome.result.cases:
            dead = self._dead_seconds.get(backend.name, 0) + outcome.result.seconds
            self._dead_seconds[backend.name] = dead if outcome.result.cause in _DEATHS else 0
        return outcome

    def record(self, backend: BackendRecord, outcome: Outcome) -> None:
        assert self.folder is not None
        self.folder.add(self._planned(backend), outcome)

    def hold(self, backend: BackendRecord, name: str, provisional: Outcome | None) -> None:
        """Keep a failure in the folder while it is reduced, or with None take it out again."""
        with contextlib.suppress(OSError):  # a full disk is reported when the final result does not fit either
            if self.folder and provisional:
                self.record(backend, provisional)
            elif self.folder:
                self.folder.withdraw(self._planned(backend), name)

    def take_notes(self) -> list[str]:
        notes = [note for target in self._targets.values() for note in target.source.notes]
        for target in self._targets.values():
            target.source.notes.clear()
        return notes

    def stop_backends(self) -> None:
        self.warnings += self.take_notes()
        while self._targets:
            self._targets.popitem()[1].close()

    def finish(self, complete: bool) -> None:
        self.stop_backends()
        if self.folder is None or self.results is not None:
            return
        results = self.results = self.folder.results
        if self.folder.was_finished:
            self.warnings.append(
                f"nothing was run: the run in {self.folder.path} had finished, and these are its results"
            )
        for run in results.runs if self.waivers and not self.folder.was_finished else ():
            run.lapsed_waivers.extend(lapsed(self.waivers, run, self.catalog))
        try:
            self.folder.finish(complete and len(results.runs) == len(self.specs))
            if self.settings.write_waivers:
                write_waivers(Path(self.settings.write_waivers).expanduser(), results)
        except OSError as error:
            results.complete = False
            self.warnings.append(f"cannot write {error.filename}: {error.strerror}")
        try:
            self.registry.announce(json.loads(as_json(results)), self.folder.path)
        except Exception as error:
            self.warnings.append(f"a plugin failed on the results: {one_line(error)}")

    def shown_results(self) -> Results:
        assert self.results is not None
        return replace(self.results, runs=list(map(self.as_typed, self.results.runs)))

    def exit_status(self) -> ExitStatus:
        return exit_status(self.results) if self.results else ExitStatus.INCONCLUSIVE

    def _started(self, spec: Spec) -> Target:
        return self._start(spec, self.registry.backend(spec.name))

    def _planned(self, backend: BackendRecord) -> BackendRecord:
        return replace(backend, planned=self.plan.planned, skipped=self.plan.skipped, claims=self.plan.claims)

    def _require_answer(self, backend: Target) -> None:
        self._dead_seconds[backend.name] = 0
        with contextlib.suppress(Unsupported):
            try:
                probe(backend)
            except Failure as failure:
                if failure.cause in _DEATHS:
                    raise Unavailable(f"it {_DEATHS[failure.cause]} even on a sum of two tensors") from None

    def _read_waivers(self) -> list[Waiver]:
        settings = self.settings
        if settings.write_waivers:
            require_new(Path(settings.write_waivers).expanduser())
        waivers = [waiver for path in settings.waivers for waiver in read_waivers(Path(path).expanduser())]
        for name in dict.fromkeys(spec.name for spec in self.specs.values()) if settings.known_bugs else ():
            if shipped := self.registry.backend(name).waivers:
                # By the file's name alone, since a certificate is no place for the path of an installation.
                waivers += [replace(each, backend=each.backend or name) for each in read_waivers(Path(shipped), True)]
        return waivers
