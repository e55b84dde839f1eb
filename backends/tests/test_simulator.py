"""The simulator's options do what they say, and its machine has the limits that it claims."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphcert import Observe, Optimizer, Unsupported
from graphcert.generate import programs
from graphcert.generate.networks import Layers
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import INT8
from graphcert_backends.simulator import Simulator, picture
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.faults import FAULTS
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.machine.device import MachineError
from graphcert_conformance.cases import mixed_mode, pipelining, provenance, replication
from harnessing import examine, in_process, not_passed


def code_size(module):
    return len(module.ops) + sum(len(function.nodes) for function in module.functions)


def draw():
    return Draw.seeded(0, 21)


def prepared(program, **options):
    session = Simulator(**options).open(program)
    session.prepare()
    return session


def deep_program(**options):
    layers = Layers(draw(), "float16")
    x = layers.input((256, 4))
    for _ in range(12):
        x = layers.activation(layers.dropout(layers.gemm(x, 4), 0.1).op("Tanh"))
    return programs.bare_program(layers.with_loss(layers.identity_loss(x)), Optimizer("adam"), **options)


def trained(program):
    session = prepared(program)
    session.run(programs.batches(np.random.default_rng(0), program).inputs)
    return session


def test_outlining_shrinks_the_program_and_changes_no_bit():
    plain, outlined = (trained(deep_program(outlining=flag, stochastic_rounding=True)) for flag in (False, True))
    assert code_size(outlined.machine.module) < code_size(plain.machine.module) / 2
    assert outlined.checkpoint() == plain.checkpoint()


def test_recomputation_lowers_peak_memory_and_changes_no_bit():
    def peak(recomputation):
        program = deep_program(recomputation=recomputation, stochastic_rounding=True)
        session = trained(replace(program, observe={}))
        return session.machine.devices[0][0].peak, session.checkpoint()

    (kept, expected), (recomputed, actual) = peak(False), peak(True)
    assert recomputed < 0.75 * kept
    assert actual == expected


def test_constant_hyperparameters_are_folded_away():
    constant, *_ = cases = list(mixed_mode.each_variable_in_turn(draw(), "float32"))
    modules = [prepared(case.program).machine.module for case in (constant, cases[2])]
    assert [{name.rpartition("/")[2] for name in m.homes if name.startswith("hyper/")} for m in modules] == [
        set(),
        {"alpha"},
    ]
    assert code_size(modules[0]) < code_size(modules[1])


def test_the_int8_scenario_copies_and_stashes_int8():
    _, case = pipelining.three_stages_on_two_devices(draw(), INT8)
    session = prepared(case.program)
    session.run(case.history[0].inputs)
    module, (first, second) = session.machine.module, session.machine.devices[0]
    assert [(op.source, op.device) for op in module.ops if op.node.op == "copy" and op.reads == ["bytes"]] == [(0, 1)]
    assert second["bytes[0]"].dtype == np.int8
    assert module.rings[0, "x"] == 5
    np.testing.assert_array_equal(
        [first[f"x[{slot}]"] for slot in range(5)], case.history[0].inputs["x"][0, :, 0], strict=True
    )


def test_reading_a_tensor_on_another_device_is_an_error():
    def without_copies(module):
        module.ops = [op for op in module.ops if op.node.op != "copy"]

    case, _ = pipelining.three_stages_on_two_devices(draw(), INT8)
    design = Design({**Design().passes, "sabotage": without_copies})
    session = design.open(case.program, Hardware(2, 1 << 20, False, False))
    session.prepare()
    with pytest.raises(MachineError, match="bytes is not on device 1"):
        session.run(case.history[0].inputs)


def test_what_does_not_fit_the_machine_is_refused_at_prepare():
    case, _ = pipelining.three_stages_on_two_devices(draw(), INT8)
    with pytest.raises(Unsupported, match="needs 4 devices"):
        prepared(replace(case.program, replicas=2), devices=3)
    with pytest.raises(Unsupported, match="take 5 micro-batches"):
        prepared(replace(case.program, accumulation=4))
    layers = Layers(draw(), "float32")
    large = programs.inference_program(layers.finish(-layers.input([200_000])))
    assert prepared(large, memory=2)
    with pytest.raises(Unsupported, match="would need 1600000 bytes"):
        prepared(large, memory=1)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, [np.inf, 2.0**-20]), ({"saturate": True, "flush": True}, [65504, 0])]
)
def test_saturating_and_flushing(options, expected):
    layers = Layers(draw(), "float16")
    x = layers.input([2])
    run = Simulator(**options).compile(layers.finish((x * x).named("y")).model)
    assert run({"x": np.float16([300, 2.0**-10])})["y"].tolist() == expected


def test_the_pinned_figures():
    for case in replication.l1_of_the_input(draw()):
        x, scale = case.history[0].inputs["x"], case.program.optimizer.loss_scale.value
        gradient = prepared(case.program).run({"x": x})["gradient/x"]
        np.testing.assert_allclose(gradient, 0.00625 * np.sign(x) * scale, rtol=1e-6)
    sessions = [
        json.loads(json.dumps(prepared(case.program).provenance()))
        for case in provenance.three_mixes_of_constancy(draw(), "outlined")
    ]
    parents = [records[r["parents"][0]]["name"] for records in sessions for r in records if r["operator"] == "update"]
    assert parents == ["adaptive"] * 24


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_the_two_sides_of_the_large_batch_rule_are_the_same_mathematics(reduction):
    case = replication.per_sample(Draw(lambda low, high: low, 21), reduction)
    weights = [
        prepared(replace(each.program, observe={"w0": Observe("final")})).run(each.history[0].inputs)["w0"][0]
        for each in (case, replication.as_one_batch(case))
    ]
    np.testing.assert_allclose(*weights, rtol=1e-5)
    assert (weights[0] != case.program.state()["w0"]).all()


def test_the_picture_in_the_manual_is_current():
    assert (Path(__file__).parents[2] / "docs/pipeline.svg").read_text().strip() == picture.example()


@pytest.mark.parametrize("options", ["devices=16", "saturate=true,flush=true"])
@pytest.mark.thorough
def test_the_simulator_passes_the_multi_device_families(options):
    assert (
        not_passed(examine(f"simulator:{options},isolate=false", "replication", "pipelining", "provenance", seed=3))
        == {}
    )


def test_the_table_of_faults():
    """CI runs the whole table as a step of its own."""
    done = in_process("faults", "--json", "--on", "pack=32", "stash-one-slot-short", "early-seed-lost")
    assert (done.status, len(FAULTS) >= 50) == (0, True)
    assert json.loads(done.out)["caught_by"]["early-seed-lost"] == {"rng.seed-before-prepare[dropout]": "not-refused"}


def test_a_fault_that_survives_is_reported(monkeypatch):
    monkeypatch.setitem(FAULTS, "harmless", replace(FAULTS["copies-have-no-name"], design=Design()))
    done = in_process("faults", "harmless", "--effort", "smoke")
    assert (done.status, "SURVIVED" in done.out) == (1, True)
