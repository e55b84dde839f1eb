"""Which nodes the statistical checks hold to a rate."""

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.ops.graph import Graph
from graphcert.testing import Failure
from graphcert_conformance.chance import require_distributions
from harnessing import model


def test_a_mask_that_keeps_everything_is_wrong_only_in_training_mode():
    def judge(training):
        text = (
            f"(float[99] x) => (bool[99] m) <float r = {{0.5}}, bool t = {{{training}}}> {{ y, m = Dropout(x, r, t) }}"
        )
        require_distributions(
            Graph.from_model(model(text)), {"x": np.ones(99, np.float32)}, {"m": np.ones(99, bool)}, Numerics()
        )

    judge(0)
    with pytest.raises(Failure):
        judge(1)
