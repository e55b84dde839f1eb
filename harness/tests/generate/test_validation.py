"""What ONNX's text forbids is never generated, even where runtimes and its checker let it pass."""

import numpy as np
import pytest

from graphcert.generate.validation import validated
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.graph import Graph
from harnessing import checked, model, saved_model

X = np.float32([[1, 2], [3, 4]])
# With `k` in place of the operand, each has a value that the text allows and one that it does not.
NODES = {
    "Range(k, three, one)": (np.int64(0), np.int64([0])),
    "Clip(x, k)": (np.float32(2), np.float32([2])),
    "Pad(x, pads, k)": (np.float32(2), np.float32([2])),
    "Trilu(x, k)": (np.int64(1), np.int64([1])),
    "CumSum(x, k)": (np.int64(1), np.int64([1])),
    "ScatterND(x, k, x)": (np.int64([[1], [0]]), np.int64([[1], [-1]])),
    "ScatterElements(x, k, x)": (np.int64([[1, 0], [0, 1]]), np.int64([[1, 0], [1, 1]])),
}


def text(node, k):
    declared = f"{'float' if k.dtype == np.float32 else 'int64'}{list(k.shape) if k.ndim else ''}"
    result = "int64[n]" if node.startswith("Range") else "float[m, n]"
    constants = "int64 three = {3}, int64 one = {1}, int64[4] pads = {1, 0, 0, 1}"
    return f"(float[2, 2] x, {declared} k) => ({result} y) <{constants}> {{ y = {node} }}"


@pytest.mark.parametrize("node", NODES)
def test_an_edit_may_not_break_the_text(node):
    allowed, forbidden = NODES[node]
    assert validated(Graph.from_model(model(text(node, allowed))), {"x": X, "k": allowed}).is_defined
    with pytest.raises(InvalidGraph):
        validated(Graph.from_model(model(text(node, forbidden))), {"x": X, "k": forbidden})


def test_a_users_model_that_breaks_it_is_still_judged():
    path = saved_model("(float[4] x) => (float[4] y) <float[1] k = {0.5}> { y = Clip(x, k) }")
    assert checked(path, "reference:isolate=false")[0].status == 0
