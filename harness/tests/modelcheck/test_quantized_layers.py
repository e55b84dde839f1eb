"""`check` keeps a quantised layer whole, on a device that declares that it computes those in integers."""

import numpy as np

from harnessing import checked, saved_model

WEIGHTS = ", ".join(map(str, np.random.default_rng(0).integers(-2, 3, 64)))
LAYERS = " ".join(
    f"a{k} = DequantizeLinear(q{k}, s, z) b{k} = DequantizeLinear(w, t, z) "
    f"c{k} = MatMul(a{k}, b{k}) q{k + 1} = QuantizeLinear(c{k}, s, z)"
    for k in range(6)
)
MODEL = f"""(int8[64, 8] q0) => (int8[64, 8] q6)
    <float s = {{0.5}}, float t = {{0.2371}}, int8 z = {{0}}, int8[8, 8] w = {{{WEIGHTS}}}> {{ {LAYERS} }}"""


def status(options):
    return checked(saved_model(MODEL), f"simulator:isolate=false,{options}")[0]


def test_double_rounding_passes_only_if_it_is_declared():
    assert [status(f"requantization=double,declares={each}").status for each in ("true", "false")] == [0, 1]


def test_a_layer_that_truncates_is_named():
    done = status("requantization=double,fault=requantization-truncates")
    assert (done.status, "MatMul" in done.out) == (1, True)
