"""One job of a hunt: it chooses the cases to try on a backend of its own."""

import contextlib
import random
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from graphcert.driver.target import Target
from graphcert.generate.fitting import fitted
from graphcert.generate.large.recipe import Recipe
from graphcert.generate.large.schedule import drawn
from graphcert.generate.mutants import mutant
from graphcert.generate.validation import ValidGraph
from graphcert.generate.wrapping import Wrapped
from graphcert.hunt.corpus import Corpus, Seed
from graphcert.hunt.equivalents import equivalents
from graphcert.hunt.large import Timetable, large_sweep
from graphcert.hunt.options import CorpusEntry, HuntState, Options
from graphcert.hunt.pieces import Pieces
from graphcert.hunt.sweep import CaseGenerator, is_chosen, sweep
from graphcert.hunt.triage import Attempt, Report, Triage
from graphcert.hunt.yields import DRAWS_BEFORE_EMPTY
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import SetupError
from graphcert.interface.publishing import without_paths
from graphcert.interface.spec import parse_spec
from graphcert.ops.custom import load_plugins
from graphcert.ops.schema import newest_opset
from graphcert.results.records import BackendRecord, Outcome
from graphcert.suite.certification import Certification
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType

OnReport = Callable[[BackendRecord, Report], None]
_REPORT_SECONDS = 0.5
_MOST_SKIPPED = 0.9
_MOST_SEEN = 1_000_000  # 70 MB, after which a few cases may be tried twice
_MUTANT_SHARE, _PIECE_SHARE = 0.35, 0.3  # of the draws
_STORED_SEEDS = 4  # for each pass


class Hunter:
    """One job of a hunt. It draws from the sweep, mutates what reaches a pass, and gives each case to its `triage`."""

    def __init__(
        self,
        backend: Target,
        seed: int,
        deadline: float,
        job: int = 0,
        jobs: int = 1,
        options: Options | None = None,
        baseline: Target | None = None,
    ) -> None:
        """Set up the job. Raises `SetupError` if the options leave nothing to try."""
        load_plugins()
        self._backend, self._options = backend, (options := options or Options())
        self._opset, self._record = min(backend.description.opset, newest_opset()), backend.record()
        self._on_report: OnReport | None = None
        self._turns = first = options.earlier.turns + job
        self._chance = random.Random(f"{seed}/{first}")
        self._sweep = partial(sweep, seed, self._opset, first, jobs, backend.repertoire, combines=options.steers)
        self._large_sweep = partial(large_sweep, seed, self._opset, first, backend.repertoire)
        self._models = {name: Pieces(path, seed) for name, path in options.named_models.items()}
        self._require_generators(options.only)
        self._cases, self._large_cases = self._sweep(only=options.only), self._large_sweep(options.only)
        self._tried: Counter[str] = Counter()
        self._wasted: Counter[str] = Counter()
        self._seen: set[int] = set()
        self._corpus = Corpus(self._chance)
        for name, seeds in options.earlier.seeds.items():
            for entry in seeds:
                if graph := entry.graph():
                    self._corpus.add(Seed(graph, not entry.is_generated), [name])
        self._job, self.triage = job, Triage(backend, seed, self._chance, options, baseline, job, self._hold)
        self.attempt = self.triage.attempt
        self._start(deadline)

    def run(self, on_report: OnReport) -> None:
        """Hunt for the options' seconds, and report twice a second. However it ends, there is a last report."""
        self._on_report = on_report
        self._start(time.monotonic() + self._options.seconds)
        try:
            while time.monotonic() < self._deadline:
                self._work(min(time.monotonic() + _REPORT_SECONDS, self._deadline))
                on_report(self._record, self.take_report())
        finally:
            on_report(self._record, self.take_report(is_last=True))

    def take_report(self, is_last: bool = False) -> Report:
        report, self.triage.report = self.triage.report, Report()
        kept = self._corpus.smallest(_STORED_SEEDS) if is_last else {}
        seeds = {name: list(map(CorpusEntry.of, each)) for name, each in kept.items()}
        return replace(report, job=self._job, progress=HuntState(self._turns, seeds=seeds))

    def _start(self, deadline: float) -> None:
        self._deadline = self.triage.deadline = deadline
        self._timetable, self._started = Timetable(deadline), time.monotonic()

    def _hold(self, name: str, unreduced: Outcome | None) -> None:
        if self._on_report:
            self._on_report(self._record, replace(self.take_report(), unreduced=unreduced))

    def _work(self, until: float) -> None:
        """Try cases until this time, or until something new is found."""
        while time.monotonic() < until and not self.triage.report.found:
            name, asked, explore = self._next()
            # A generator that mostly ends in refusals or known findings gets less of the time, but never none.
            if self._chance.random() < min(self._wasted[name] / (self._tried[name] + 0.5), _MOST_SKIPPED):
                continue
            self._tried[name] += 1
            self.triage.judged.clear()
            try:
                self._wasted[name] += not explore()
            except SetupError:
                raise
            except Exception:
                self.triage.report.errors.append(without_paths(f"in {name}: {traceback.format_exc()}"))
            for case, is_users_model in self.triage.judged:
                self.triage.report.yields.add_judged(case.model, asked, is_users_model)

    def _require_generators(self, only: Sequence[str]) -> None:
        for word in only:
            is_pieces = word == "from" and bool(self._options.models)
            if not (is_pieces or any(self._sweep(only=[word])) or any(self._large_sweep([word]))):
                raise SetupError(
                    f"--only {word!r} names no kind of case, idiom, operator or type that this backend has"
                )

    def _next(self) -> tuple[str, list[str], Callable[[], bool]]:
        """Give the next draw with the name of its generator, and the `--only` words and models that it stands for."""
        large = next(self._large_cases, None) if self._timetable.is_large else None
        small = None if large else self._next_generator()
        only = self._options.only
        if small:
            generator = small[0]
            asked = [word for word in only if generator.kind and is_chosen(generator.kind, generator.name, [word])]
            asked = ["from", generator.name] if generator.kind == "from" else asked
            return generator.name, asked, partial(self.explore, *small)
        recipe, type_ = large or next(self._large_cases)
        name = f"large {recipe.rule} {recipe}[{type_}]"
        asked = [word for word in only if is_chosen("large", f"{recipe.name}[{type_}]", [word])]
        return name, asked, lambda: self._explore_large(recipe, type_, is_first=self._tried[name] == 1)

    def _next_generator(self) -> tuple[CaseGenerator, Draw] | None:
        """Choose the next generator and its draw. Return None if only large cases are wanted."""
        chance, draw = self._chance.random(), Draw.seeded(self._chance.getrandbits(64), self._opset)
        if self._corpus and self._options.steers and chance < _MUTANT_SHARE:
            name, (graph, is_users) = self._corpus.pick()
            generate = partial(mutant, original=graph)
            return CaseGenerator(f"mutants for {name}", generate, groups=("mutants",), is_users_model=is_users), draw
        if not (self._models and chance > 1 - _PIECE_SHARE) and (swept := next(self._cases, None)):
            self._turns = swept[0].turn + 1
            return swept
        if self._models:
            model = self._chance.choice(list(self._models))
            name, generate = f"pieces of {model}", partial(self._piece, self._models[model])
            return CaseGenerator(name, generate, equivalents=1, kind="from", is_users_model=True), draw
        return None

    def _piece(self, model: Pieces, draw: Draw) -> ValidGraph | None:
        """Draw a piece of a user's model: unchanged the first time, and after that with edits."""
        if graph := model.drawn(draw):
            self.triage.report.yields.add_piece(graph.case.model)
        return mutant(draw, graph) if graph and _key(graph.case) in self._seen else graph

    def _explore_large(self, recipe: Recipe, type_: ElementType, is_first: bool) -> bool:
        """Try a large case, and tell whether it was of use. Skip a graph whose many nodes may not compile in time."""
        now = time.monotonic()
        if recipe.fixed.get("nodes", 0) / 4 * (now - self._started) / self._tried.total() > self._deadline - now:
            return True
        draw = Draw.seeded(self._chance.getrandbits(64), self._opset)
        return self.attempt(drawn(draw, recipe, type_, self._backend.description, is_first)) is not Attempt.WASTED

    def explore(self, generator: CaseGenerator, draw: Draw) -> bool:
        """Try one draw, and tell whether it was of use. If it passes, try equivalent models until one does not."""
        graph = self._generated(generator, draw)
        if not (graph and self._is_new(graph.case)):
            return False
        is_watched = len(graph.graph.nodes) > 1 and not isinstance(graph.case.origin, Wrapped)
        attempt, fired = partial(self.attempt, is_users_model=generator.is_users_model), set[str]()
        device = self._backend.description
        first = latest = attempt(fitted(graph.case, device), fired if is_watched else None)
        if first is Attempt.PASSED and is_watched and not graph.case.model.functions:
            self._corpus.add(Seed(graph, generator.is_users_model), fired)
        for equivalent in equivalents(draw, graph, generator.equivalents) if generator.equivalents else ():
            if latest is not Attempt.PASSED:
                break
            if self._is_new(equivalent.case):
                latest = attempt(fitted(equivalent.case, device))
        return first is not Attempt.WASTED

    def _generated(self, generator: CaseGenerator, draw: Draw) -> ValidGraph | None:
        """Generate a graph. If a generator's first draw gives nothing, retry at once, so a short hunt can report it."""
        for _ in range(1 if generator.groups or self._tried[generator.name] > 1 else DRAWS_BEFORE_EMPTY):
            graph = generator.generate(draw)
            self.triage.report.yields.add(generator, graph is not None)
            if graph:
                return graph
        return None

    def _is_new(self, case: GraphCase) -> bool:
        if len(self._seen) >= _MOST_SEEN:
            self._seen.clear()
        before = len(self._seen)
        self._seen.add(_key(case))
        return len(self._seen) > before


@contextlib.contextmanager
def hunter_for(
    certification: Certification, label: str, options: Options, job: int = 0, jobs: int = 1
) -> Iterator[Hunter]:
    """Set up one of a backend's `jobs`, with its baseline. Raises `SetupError` for an error in the options.

    Shard I of N has every Nth round of the sweep, whatever its number of jobs and the round that it goes on from.
    """
    backend, (shard, shards) = certification.target(label), certification.settings.part or (1, 1)
    waivers = [each for each in certification.waivers if each.applies_to(backend.record())]
    earlier = replace(options.earlier, turns=options.earlier.turns + -options.earlier.turns % shards)
    options, baseline = replace(options, waivers=waivers, earlier=earlier), None
    with contextlib.ExitStack() as stack:
        if options.baseline:
            spec = parse_spec(options.baseline)
            baseline = Target.start(spec, certification.registry.backend(spec.name))
            stack.callback(baseline.close)
        yield Hunter(
            backend, certification.settings.seed, 0, job * shards + shard - 1, jobs * shards, options, baseline
        )


def _key(case: GraphCase) -> int:
    return int(digest(case)[:15], 16)
