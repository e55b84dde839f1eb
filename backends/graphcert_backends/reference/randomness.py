"""The seed behind random operators, and the generator state behind stochastic rounding."""

import struct

import numpy as np

from graphcert import SessionError
from graphcert.toolkit import Array, round_stochastically, store, types

_STATE = struct.Struct("!4sQQ")
_MAGIC = b"SR01"


class Randomness:
    """The seed and the generator state of a session."""

    def __init__(self, stochastic: bool) -> None:
        self._stochastic = stochastic
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        if not 0 <= seed < 2**64:
            raise SessionError(f"a seed has 64 bits, and {seed} does not fit")
        self.seed, self._key, self._roundings = seed, seed, 0

    def for_replica(self, replica: int) -> np.random.Generator:
        return np.random.default_rng([0, replica, self.seed])

    def advance(self) -> None:
        self.seed = int(np.random.default_rng([1, self.seed]).integers(2**64, dtype=np.uint64))

    def round(self, values: Array, type_: types.ElementType) -> Array:
        if not self._stochastic or type_.bits != 16:
            return store(values, type_)
        self._roundings += 1
        uniform = np.random.default_rng([2, self._roundings, self._key]).random(values.shape)
        return store(round_stochastically(values.astype(np.float64), type_, uniform), type_)

    def save(self) -> bytes:
        return _STATE.pack(_MAGIC, self._key, self._roundings)

    def restore(self, state: bytes) -> None:
        if len(state) != _STATE.size or not state.startswith(_MAGIC):
            raise SessionError("this is not a generator state of the reference backend")
        _, self._key, self._roundings = _STATE.unpack(state)
