"""Running a decoder step by step on one compiled model, each step on the cache that the last one returned."""

import contextlib
from dataclasses import dataclass, field, replace

import numpy as np

from graphcert.driver.target import Target
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import Failure
from graphcert.models.decoders import Decoder
from graphcert.models.testdata import DataSet
from graphcert.models.values import Unsuitable, plain_values

_CHUNK = 3  # tokens at once on a past, as in speculative decoding
RUNS_AFTER_STEPS = 2  # the second prompt, and the run that resumes the first


@dataclass
class Decoded:
    """The inputs of the prompt and of each step, and the answers. `ending` says why there are fewer than were asked."""

    sets: list[DataSet]
    answers: list[Arrays] = field(default_factory=list)
    ending: str = ""


def decoded(backend: Target, prompt: DataSet, decoder: Decoder, steps: int, seed: int) -> Decoded:
    """Run a prompt and further steps, then a second prompt, and then go on from the first prompt's cache again.

    A run that fails is the last, and gets no answer: judging it says why.
    """
    model, first = prompt.case.model, prompt.case.inputs

    def run() -> Decoded:
        done, rng = Decoded([replace(prompt, name="prompt")]), np.random.default_rng([seed, 2])

        def add(name: str, *choices: Arrays) -> bool:
            """Run the first of these inputs that suit the model, and tell whether any did."""
            for inputs in choices:
                try:
                    values = plain_values(decoder.graph, inputs)
                except Unsuitable as refusal:
                    reason = str(refusal)
                    continue
                try:
                    done.sets.append(DataSet(name, GraphCase(model, inputs), {}, is_made_up=True, values=values))
                    done.answers.append(backend.run(model, inputs))
                    return True
                except Unsupported as refusal:
                    del done.sets[-1]
                    reason = f"the backend refused it: {refusal}"
                    break
            done.ending = f"{name} was not run, since {reason}"
            return False

        with contextlib.suppress(Failure, Unsupported):
            done.answers.append(backend.run(model, first))
            if not first[decoder.tokens].size:  # further tokens are drawn from the prompt's
                return replace(done, ending="no step was run, since the prompt is empty")
            for step in range(1, steps + 1):
                if not done.answers[-1].keys() >= set(decoder.caches.values()):
                    return done
                if not add(
                    f"step {step}", decoder.next_inputs(first, done.sets[-1].case.inputs, done.answers[-1], rng)
                ):
                    return done
            if add("second prompt", decoder.with_other_tokens(first, rng)):
                add("resumed", *(decoder.next_inputs(first, first, done.answers[0], rng, n) for n in (_CHUNK, 1)))
        return done

    return backend.attempt(run)
