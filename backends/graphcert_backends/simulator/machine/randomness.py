"""Random bits, as a function of what they are for. Nothing depends on the order in which operators run."""

import struct
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from graphcert import SessionError

_MAGIC = b"SIM1"


@dataclass(frozen=True)
class StreamPosition:
    """The seed at one micro-batch or update, and the `count` of micro-batches and updates since the seed was set."""

    seed: int
    count: int


class RandomUnit:
    """The unit that makes random bits.

    The generator state is the count and the keys: one for each replica, and a last one that all share.
    """

    def __init__(self, replicas: int) -> None:
        self._format = struct.Struct(f"!4sQ{replicas + 1}Q")
        self.seed, self.count, self.keys = 0, 0, [0] * (replicas + 1)
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        if not 0 <= seed < 2**64:
            raise SessionError(f"a seed has 64 bits, and {seed} does not fit")
        self.seed, self.count = seed, 0
        self.keys = np.random.SeedSequence(seed).generate_state(len(self.keys), np.uint64).tolist()

    def tick(self) -> StreamPosition:
        self.count += 1
        return StreamPosition(self.seed, self.count)

    def micro_batch(self) -> StreamPosition:
        moment = self.tick()
        self.seed = (self.seed + 0x9E3779B97F4A7C15) % 2**64  # an odd step visits every seed
        return moment

    def for_operator(self, moment: StreamPosition, replica: int, key: int) -> Generator:
        return np.random.default_rng([1, key, replica, moment.seed])

    def for_rounding(self, moment: StreamPosition, replica: int | None, key: int) -> Generator:
        """Return the bits for rounding. With no replica they are shared by all, so the weights stay the same."""
        return np.random.default_rng([2, key, moment.count, self.keys[-1 if replica is None else replica]])

    def save(self) -> bytes:
        return self._format.pack(_MAGIC, self.count, *self.keys)

    def restore(self, state: bytes) -> None:
        if len(state) != self._format.size or not state.startswith(_MAGIC):
            raise SessionError("this is not a generator state of a simulator with as many replicas")
        _, self.count, *self.keys = self._format.unpack(state)
