"""The statistical checks pass fair draws, and catch the effects that the `rng` family says they do."""

import numpy as np
import pytest

from graphcert.oracle.statistics import require_distribution, require_independent, require_rate
from graphcert.testing import Failure


@pytest.fixture(params=range(5))
def generator(request):
    return np.random.default_rng(request.param)


def test_rate(generator):
    assert require_rate("mask", generator.random(16384) < 0.6, 0.6, "rule").decided == 16384
    with pytest.raises(Failure, match="the rate is"):
        require_rate("mask", generator.random(16384) < 0.64, 0.6, "rule")


def test_distribution(generator):
    samples, resolution = generator.random(32768), np.zeros(32768)
    assert require_distribution("u", samples, lambda x: np.clip(x, 0, 1), resolution).decided
    with pytest.raises(Failure, match="from their distribution"):
        require_distribution("u", samples * 0.97, lambda x: np.clip(x, 0, 1), resolution)


def test_a_stream_that_repeats_a_part_of_another_at_any_shift(generator):
    surprises = (generator.random(16384) < 0.5) - 0.5
    assert require_independent("masks", surprises, "rule").decided
    surprises[9001:11049] = surprises[7:2055]
    with pytest.raises(Failure, match="draws 8994 apart"):
        require_independent("masks", surprises, "rule")
