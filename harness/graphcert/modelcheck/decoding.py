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


@dataclass
class Decoded:
    """The inputs of the prompt and of each step, and the answers. `ending` says why there are fewer than were asked."""

    sets: list[DataSet]
    answers: list[Arrays] = field(default_factory=list)
    ending: str = ""


def decoded(backend: Target, prompt: DataSet, decoder: Decoder, steps: int, seed: int) -> Decoded:
    """Run a prompt and further steps. One that fails is the last, and gets no answer: judging it says why."""
    model = prompt.case.model

    def run() -> Decoded:
        done, rng = Decoded([replace(prompt, name="prompt")]), np.random.default_rng([seed, 2])
        with contextlib.suppress(Failure, Unsupported):
            for step in range(1, steps + 2):
                done.answers.append(outputs := backend.run(model, inputs := done.sets[-1].case.inputs))
                if step > steps or not outputs.keys() >= set(decoder.caches.values()):
                    break
                inputs = decoder.next_inputs(prompt.case.inputs, inputs, outputs, rng)
                try:
                    values = plain_values(decoder.graph, inputs)
                except Unsuitable as refusal:
                    done.ending = f"step {step} was not run, since {refusal}"
                    break
                case = GraphCase(model, inputs)
                done.sets.append(DataSet(f"step {step}", case, {}, is_made_up=True, values=values))
        return done

    return backend.attempt(run)
