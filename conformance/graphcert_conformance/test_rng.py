"""Seeds and generator state, dropout, stochastic rounding, and random nodes in plain graphs.

Each statistical check has a false-alarm chance below 1e-9, by an inequality that holds at any sample size. One case
notices:

- A rate of a mask, or of rounding up, that is off by 0.04 in 16,384 draws (Hoeffding).
- A distribution function that is off by 0.03 in 32,768 draws (Dvoretzky-Kiefer-Wolfowitz).
- 2,048 of 16,384 fair draws that repeat others, at any shift (Azuma).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from graphcert import Feature, SessionError
from graphcert.driver.checks import check_training, judge_session
from graphcert.driver.play import Player, play
from graphcert.driver.target import Target
from graphcert.generate.networks import PRECISIONS
from graphcert.interface.arrays import Array
from graphcert.interface.cases import Event
from graphcert.interface.failure import Cause
from graphcert.ops.graph import Graph
from graphcert.oracle.judge import allowing_double_rounding, judge_graph, require_identical
from graphcert.oracle.transcript import Transcript
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, Failure, GraphCase, Reload, Reseed, Run, TrainingCase
from graphcert_conformance import chance
from graphcert_conformance.cases import rng as cases
from graphcert_conformance.comparing import is_seeded, reproducible_tensors, require_as_uninterrupted, require_same_runs

SEEDS = {Feature.SESSIONS, Feature.SEED}
ROUNDING = {Feature.STOCHASTIC_ROUNDING}
STATE = {*SEEDS, *ROUNDING, Feature.GENERATOR_STATE}

few_masks = partial(cases.masks, size=256)
few_roundings = partial(cases.roundings, size=1024)

_COMMON_NODES = set(cases.RANDOM_NODES) - {"Multinomial"}


def seeded_training(source: str) -> set[Feature]:
    return {Feature.TRAINING, *SEEDS, *(() if source == cases.DROPOUT else ROUNDING)}


@requirement(
    "rng.seed-before-prepare",
    over=(cases.DROPOUT, cases.ROUNDING),
    needs=seeded_training,
    cases=cases.random_training,
    pinned=cases.rounded_normalisation,
    share=0.25,
)
def test_seed_before_prepare(backend: Target, case: TrainingCase) -> Evidence:
    """Setting the seed before `prepare` is an error that says so; after it, it works, with no random operator too."""
    with Player(backend, case.program, prepare=False) as player:
        try:
            player.session.set_seed(1)
        except SessionError as error:
            if "prepar" not in str(error).lower():
                raise Failure(Cause.WRONG_VALUE, f"the error does not mention preparing: {error}") from None
        else:
            raise Failure(Cause.NOT_REFUSED, "a seed was accepted before `prepare`")
        player.session.prepare()
        transcript = player.play(*case.history)
    return judge_session(backend, transcript).evidence


@requirement("rng.seed-advances", needs=SEEDS, cases=few_masks, share=0.5)
def test_seed_advances(backend: Target, case: TrainingCase) -> Evidence:
    """The seed has 64 bits and advances as the program runs; set in a new session, it continues the stream."""
    runs, seeds = [event for event in case.history if isinstance(event, Run)], []
    with Player(backend, case.program) as player:
        player.play(*(event for event in case.history if isinstance(event, Reseed)))
        for run in runs:
            seeds.append(player.session.get_seed())
            player.play(run)
        transcript = player.play()
        if not all(0 <= seed < 2**64 for seed in seeds) or len({*seeds, player.session.get_seed()}) <= len(runs):
            raise Failure(Cause.WRONG_VALUE, f"the seed must be a new 64-bit number before each run, but was {seeds}")
    history: list[Event] = []
    for seed, run in zip(seeds, runs, strict=True):
        history += [Reload(), Reseed(seed), run]
    continued = play(backend, replace(case, history=history))
    evidence = require_same_runs(backend, continued, transcript, "a seed that was read continues the stream")
    return judge_session(backend, transcript).evidence + evidence


def _require_different(name: str, first: list[chance.Events], second: list[chance.Events]) -> Evidence:
    if not chance.must_differ(first):
        return Evidence(is_non_vacuous=False)
    if all(np.array_equal(a.happened, b.happened) for a, b in zip(first, second, strict=True)):
        summary = f"the {name} are the same under another seed"
        raise Failure(Cause.WRONG_VALUE, summary, rule="different seeds give different draws")
    return Evidence.checked()


def _under_other_seeds(backend: Target, case: TrainingCase) -> list[Transcript]:
    """Play the case again with the lowest bit of each seed flipped, and then with the highest."""
    histories = ([Reseed(e.seed ^ bit) if isinstance(e, Reseed) else e for e in case.history] for bit in (1, 2**63))
    return [play(backend, replace(case, history=history)) for history in histories if is_seeded(case)]


@requirement("rng.seed-repeats", needs=SEEDS, cases=few_masks, share=0.5)
def test_seed_repeats(backend: Target, case: TrainingCase) -> Evidence:
    """The same seed gives the same masks, and a seed that differs in its lowest or highest bit gives others."""
    transcript = play(backend, case)
    evidence, others = judge_session(backend, transcript).evidence, _under_other_seeds(backend, case)
    if others:
        evidence += require_same_runs(backend, play(backend, case), transcript, "one seed gives one stream")
    for other in others:
        evidence += _require_different("masks", chance.mask_events(transcript), chance.mask_events(other))
    return evidence.non_vacuous_if(bool(others))


@requirement("rng.seed-resets-state", needs=STATE, cases=few_roundings, share=0.5)
def test_seed_resets_state(backend: Target, case: TrainingCase) -> Evidence:
    """Setting the seed resets the generator state, so the same roundings come again in the same session."""
    if not is_seeded(case) or case.program.optimizer:
        return Evidence(is_non_vacuous=False)
    with Player(backend, case.program) as player:
        first = player.play(*case.history)
        both = player.play(*case.history)
    second = replace(first, answers=both.answers[len(case.history) :])
    return judge_session(backend, both).evidence + require_same_runs(
        backend, second, first, "setting the seed resets the state"
    )


@requirement("rng.malformed-state", needs=STATE, cases=few_roundings, share=0.25)
def test_malformed_state(backend: Target, case: TrainingCase) -> Evidence:
    """A generator state that is empty or cut short is refused, and leaves the session as it was."""
    with Player(backend, case.program) as player:
        for event in case.history:
            transcript, state = player.play(event), player.session.get_generator_state()
            for length in sorted({0, len(state) // 2} - {len(state)}):
                try:
                    player.session.set_generator_state(state[:length])
                except SessionError:
                    continue
                raise Failure(Cause.NOT_REFUSED, f"a state of {len(state)} bytes was accepted when cut to {length}")
    evidence = judge_session(backend, transcript).evidence
    if is_seeded(case):
        evidence += require_same_runs(backend, transcript, play(backend, case), "a refused state changes nothing")
    return evidence


@requirement(
    "rng.resume",
    over=(cases.DROPOUT, cases.ROUNDING, cases.BOTH),
    needs=lambda source: seeded_training(source) | (set() if source == cases.DROPOUT else STATE),
    cases=cases.resumed,
    pinned=cases.dropout_then_product,
)
def test_resume(backend: Target, case: TrainingCase) -> Evidence:
    """A session restored from its checkpoint, seed and generator state goes on as if it had never stopped."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    if not is_seeded(case) or not reproducible_tensors(backend, case.program):
        return evidence.non_vacuous_if(False)
    evidence += require_as_uninterrupted(backend, transcript, "a restored session continues the stream")
    return evidence.non_vacuous_if(any(isinstance(event, Reload) for event in case.history))


@requirement("rng.dropout", over=PRECISIONS, needs={Feature.TRAINING, Feature.SEED}, cases=cases.dropout_training)
def test_dropout(backend: Target, case: TrainingCase) -> Evidence:
    """Dropout gives x * mask / (1 - ratio), and its gradient uses the mask of the forward pass."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    return evidence.non_vacuous_if(any(0 < each.happened.mean() < 1 for each in chance.mask_events(transcript)))


@requirement("rng.dropout-masks", needs=SEEDS, cases=cases.masks)
def test_dropout_masks(backend: Target, case: TrainingCase) -> Evidence:
    """Masks keep elements at the stated rate, independently across elements, nodes, micro-batches and runs."""
    transcript = play(backend, case)
    evidence, masks = judge_session(backend, transcript).evidence, chance.mask_events(transcript)
    evidence += chance.require_rates(masks, "a mask keeps an element with chance 1 - ratio")
    return evidence + chance.require_unrelated(masks, "masks are independent")


def _require_rounding_law(roundings: list[chance.Events]) -> Evidence:
    evidence = chance.require_rates(roundings, "the chance of rounding up is the share of the gap covered")
    return evidence + chance.require_unrelated(roundings, "roundings are independent")


@requirement("rng.rounding-law", needs=ROUNDING, cases=cases.roundings, pinned=cases.one_plus_a_little)
def test_rounding_law(backend: Target, case: TrainingCase) -> Evidence:
    """A result between neighbours a < b becomes b with chance (x - a) / (b - a), independently of every other."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    if not case.program.stochastic_rounding:
        return evidence.non_vacuous_if(False)
    return evidence + _require_rounding_law(chance.rounding_events(transcript))


@requirement("rng.rounding-exact-values", needs=ROUNDING, cases=partial(cases.roundings, exact=True), share=0.5)
def test_rounding_exact_values(backend: Target, case: TrainingCase) -> Evidence:
    """Stochastic rounding never changes a result that float16 can hold."""
    return check_training(backend, case)


@requirement(
    "rng.rounding-repeats", needs=SEEDS | ROUNDING, cases=few_roundings, pinned=cases.one_plus_a_little, share=0.5
)
def test_rounding_repeats(backend: Target, case: TrainingCase) -> Evidence:
    """Roundings differ from run to run and from seed to seed, and the same seed repeats every run."""
    transcript = play(backend, case)
    evidence, others = judge_session(backend, transcript).evidence, _under_other_seeds(backend, case)
    if not others or not case.program.stochastic_rounding:
        return evidence.non_vacuous_if(False)
    evidence += require_same_runs(backend, play(backend, case), transcript, "one seed gives one stream")
    roundings = chance.rounding_events(transcript)
    for other in others:
        evidence += _require_different("roundings", roundings, chance.rounding_events(other))
    return evidence + chance.require_unrelated(roundings, "roundings differ from run to run")


@requirement("rng.rounding-updates", needs={Feature.TRAINING, *ROUNDING}, cases=cases.small_updates, share=0.5)
def test_rounding_updates(backend: Target, case: TrainingCase) -> Evidence:
    """Float16 weights are stored by stochastic rounding, so updates far below their spacing add up on average."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    if not case.program.stochastic_rounding:
        return evidence.non_vacuous_if(False)
    return evidence + _require_rounding_law(list(chance.update_events(transcript)))


@requirement(
    "rng.rounding-training",
    needs={Feature.TRAINING, *ROUNDING},
    cases=partial(cases.random_training, source=cases.BOTH),
)
def test_rounding_training(backend: Target, case: TrainingCase) -> Evidence:
    """Under stochastic rounding every activation, gradient and update is still within one rounding of its value."""
    return check_training(backend, case)


def _judged_run(backend: Target, case: GraphCase) -> tuple[Graph, dict[str, Array]]:
    """Run the case, and check the range of each draw and the nodes that use it. Only statistics count as evidence."""
    graph, outputs = Graph.from_model(case.model), backend.run(case.model, case.inputs)
    judge_graph(graph, case.inputs, outputs, allowing_double_rounding(backend.numerics))
    return graph, outputs


@requirement(
    "rng.random-node",
    over=cases.RANDOM_NODES,
    cases=cases.random_node,
    options=cases.every_option,
    smoke=_COMMON_NODES,
    share=0.5,
)
def test_random_node(backend: Target, case: GraphCase) -> Evidence:
    """A random node has its stated distribution, and every user of its result sees the same draw."""
    graph, outputs = _judged_run(backend, case)
    return chance.require_distributions(graph, case.inputs, outputs, backend.numerics)


@requirement("rng.independent-nodes", over=cases.RANDOM_NODES, cases=cases.twin_nodes, smoke=_COMMON_NODES, share=0.5)
def test_independent_nodes(backend: Target, case: GraphCase) -> Evidence:
    """Random nodes are independent, however alike they are, unless they carry the same `seed`."""
    graph, outputs = _judged_run(backend, case)
    return chance.require_unrelated(chance.node_events(graph, case.inputs, outputs), "random nodes are independent")


@requirement("rng.node-seed", over=cases.RANDOM_NODES, cases=cases.seeded_node, smoke=(), share=0.125)
def test_node_seed(backend: Target, case: GraphCase) -> Evidence:
    """A node's `seed` decides what it draws in the first run after each compile, and another seed draws otherwise."""
    graph = Graph.from_model(case.model)

    def drawn(name: str, step: int) -> list[tuple[Array, chance.Events]]:
        nodes = tuple(
            replace(node, attributes={**node.attributes, "seed": node.get("seed") + step})
            if "seed" in node.attributes
            else node
            for node in graph.nodes
        )
        model = replace(graph, nodes=nodes).to_model(name)  # under a new name it is compiled anew
        _, outputs = _judged_run(backend, GraphCase(model, case.inputs))
        events = chance.node_events(graph, case.inputs, outputs)
        return [(outputs[each.name], each) for each in events if each.name in seeded]

    seeded = {name for node in graph.nodes if "seed" in node.attributes for name in node.outputs}
    evidence, rule = Evidence(), "a node's seed decides its draws"
    runs = drawn("first", 0), drawn("again", 0), drawn("other", 1)
    for (values, events), (repeated, _), (_, others) in zip(*runs, strict=True):
        evidence += require_identical(events.name, repeated, values, rule=rule)
        evidence += chance.require_unrelated([events, others], rule)
    return evidence
