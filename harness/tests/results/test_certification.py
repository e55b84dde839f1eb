"""Claims, and result folders that are split, joined, compared and verified."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from graphcert.interface.registry import Registry
from graphcert.results.records import BackendRecord, Claimed, Result, Results, digest_of
from graphcert.results.status import claim_statuses, exit_status
from harnessing import Finished, catalog, command, explain_waivers, in_process, local

SPEC = local("Miscasting", does="floor", label="npu")
BROKEN = "cast.float-to-int[float32-int8]"
RUN = ("run", "--backend", SPEC, "--claim", "int8@1")


def stored(folder):
    results = Finished.results(folder)
    return results["digest"], [(r["id"], r["verdict"], r["cases"]) for run in results["runs"] for r in run["results"]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A failed run, the waivers for it, and the run that earns the claim with them."""
    folder = tmp_path_factory.mktemp("runs")
    assert command(*RUN, "--write-waivers", "w.toml", "--out", "failed", cwd=folder).status == 1
    explain_waivers(folder / "w.toml")
    assert command(*RUN, "--waivers", "w.toml", "--out", "earned", cwd=folder).status == 0
    return folder


def edited(source, change, file="results.json"):
    shutil.rmtree("copy", ignore_errors=True)
    path = shutil.copytree(source, Path("copy")) / file
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))
    return "copy"


def result(data, name=BROKEN):
    return next(each for each in data["runs"][0]["results"] if each["id"] == name)


def test_released_claims_name_real_requirements_and_never_change():
    claims = [claim for claim in Registry().claims() if not claim.follows_declaration]
    assert {name for claim in claims for name in claim.requirements} <= set(catalog())
    required = {c.name: {*c.requirements} - {*c.conditional} for c in claims if not c.native}
    assert [name for name, ids in required.items() if any("sessions" in catalog()[r].needs for r in ids)] == []
    released = [c for c in claims if c.version == 1 and not c.is_strict]
    assert digest_of([(c.name, c.native, sorted(c.requirements)) for c in released])[:12] == "58ec2c465d3c"


@pytest.mark.parametrize(
    ("verdicts", "changes", "state", "status"),
    [
        ("pass waived", {}, "holds", 0),
        ("pass unsupported", {}, "fails", 1),
        ("pass undecided", {}, "fails", 1),
        ("pass", {}, "incomplete", 3),
        ("pass error", {}, "incomplete", 3),
        ("pass pass", {"features": []}, "fails", 1),
        ("pass pass", {"isolated": False}, "fails", 1),
    ],
)
def test_a_claim_holds_only_if_every_member_is_met(verdicts, changes, state, status):
    results = [
        Result(id=name, verdict=each, route="native") for name, each in zip("ab", verdicts.split(), strict=False)
    ]
    claim = Claimed(name="rng", version=1, native=True, requirements=["a", "b"])
    fields = {"features": ["sessions"], "claims": [claim], "results": results} | changes
    run = BackendRecord(backend="npu", kind="hardware", version="1", **fields)
    assert (claim_statuses(run)[0].state, exit_status(Results(seed=0, effort="ci", complete=True, runs=[run]))) == (
        state,
        status,
    )


@pytest.mark.parametrize(
    ("verdict", "state", "words"),
    [
        ("unsupported", "holds", "without 1 unsupported"),
        ("undecided", "holds", "1 undecided"),
        ("fail", "fails", "b (fail)"),
    ],
)
def test_a_conditional_member_counts_only_where_it_is_decided_and_is_never_hidden(verdict, state, words):
    results = [Result(id="a", verdict="pass", route="direct"), Result(id="b", verdict=verdict, route="direct")]
    claim = Claimed(name="core", version=3, native=False, requirements=["a", "b"], conditional=["b"])
    (status,) = claim_statuses(
        BackendRecord(backend="npu", kind="hardware", version="1", claims=[claim], results=results)
    )
    assert (status.state, words in status.explanation) == (state, True)


def test_a_backend_cannot_shed_a_conditional_member_by_refusing_it():
    refused = Result(id="b", verdict="unsupported", route="direct", unsupported_cases=1, refusal_signatures=["no"])
    claim = Claimed(name="core", version=3, native=False, requirements=["b"], conditional=["b"], is_strict=True)
    run = BackendRecord(backend="npu", kind="hardware", version="1", claims=[claim], results=[refused])
    assert [(each.state, each.unmet) for each in claim_statuses(run)] == [("fails", {"b": "unsupported"})]


def test_the_certificate_states_its_terms(runs):
    certificate = json.loads((runs / "earned/certificate.json").read_text())
    (run,) = certificate["runs"]
    (claim,) = run["claims"]
    assert (claim["name"], claim["state"], BROKEN in claim["waived"]) == ("int8", "holds", True)
    assert (certificate["seed"], certificate["effort"], certificate["digest"]) == (
        0,
        "smoke",
        stored(runs / "earned")[0],
    )
    assert run["numerics"]["float_to_int"] == "toward-zero"
    assert run["waivers"][0]["reason"].startswith("Known")
    assert [in_process("verify", runs / name).status for name in ("earned", "failed")] == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data["runs"][0]["results"].pop(), "has no result"),
        (lambda data: result(data).update(verdict="pass"), "is marked pass, but records a failure"),
        (lambda data: result(data).update(verdict="pass", cause=None, findings=[], waivers=[]), "has changed since"),
        (lambda data: data["runs"][0]["claims"][0]["requirements"].pop(), "differs from its definition"),
        (lambda data: data.update(effort="certify"), "has changed since"),
        (lambda data: shutil.rmtree(Path("copy", result(data)["findings"][0])), "has lost its finding"),
        (lambda data: Path("copy", result(data)["findings"][0], "model.onnx").write_text(""), "model.onnx has changed"),
        (lambda data: Path("copy/certificate.json").unlink(), "there is no certificate.json"),
    ],
)
def test_verify_rejects_what_was_touched(runs, change, message):
    done = in_process("verify", edited(runs / "earned", change))
    assert (done.status, message in done.out) == (1, True)


def test_verify_rejects_an_edited_certificate_but_not_reformatted_results(runs):
    def promote(data):
        data["runs"][0]["claims"][0]["state"] = "holds"

    assert "does not follow" in in_process("verify", edited(runs / "failed", promote, "certificate.json")).out
    assert in_process("verify", edited(runs / "earned", lambda data: None)).status == 0


@pytest.mark.parametrize(
    ("change", "status", "text"),
    [
        (lambda data: None, 0, "No change"),
        (lambda data: result(data).update(verdict="pass"), 0, "Fixed"),
        (lambda data: result(data).update(verdict="fail"), 1, "New failure"),
        (lambda data: result(data, "cast.stream[int8]").update(verdict="unsupported"), 1, "Lost support"),
        (lambda data: data["runs"][0]["results"].pop(), 1, "Lost support"),
        (lambda data: (data["runs"][0]["results"].pop(), data.update(complete=False)), 3, "No verdict"),
    ],
)
def test_diff_gates_on_what_got_worse(runs, change, status, text):
    done = in_process("diff", runs / "earned", edited(runs / "earned", change))
    assert (done.status, text in done.out) == (status, True)


def test_diff_tells_an_old_failure_from_another_in_its_place(runs):
    assert in_process("diff", runs / "failed", runs / "failed").status == 0
    other = edited(runs / "failed", lambda data: result(data).update(signatures=["crash: Cast"]))
    assert in_process("diff", runs / "failed", other).status == 1


def test_shards_merge_into_the_whole_run_and_nothing_less(runs):
    for shard in (1, 2, 3):
        assert command(*RUN, "--waivers", runs / "w.toml", "--shard", f"{shard}/3", "--out", shard).status == 0
    assert in_process("merge", 3, 1, 2, "--out", "all").status == 0
    assert (stored("all"), in_process("verify", "all").status) == (stored(runs / "earned"), 0)

    assert in_process("merge", 1, 3, "--out", "some").status == 3
    assert [in_process("verify", folder).status for folder in ("some", 1)] == [3, 3]
    for change, message in [
        (lambda data: data.update(seed=1), "the seed is 0 in one and 1 in the other"),
        (lambda data: data.update(suite="other"), "the suite is"),
        (lambda data: data["runs"][0].update(version="2"), "has version"),
        (lambda data: data["runs"][0]["results"][0].update(cases=99), "does not verify"),
    ]:
        done = in_process("merge", 1, edited("2", change), "--out", "none")
        assert (done.status, message in done.err) == (2, True)
    assert "they overlap" in in_process("merge", 1, "all", "--out", "none").err
    assert not Path("none").exists()


def test_two_processes_give_the_same_verdicts_and_digest(runs):
    assert command(*RUN, "--waivers", runs / "w.toml", "-n", 2, "--out", "out").status == 0
    assert (stored("out"), in_process("verify", "out").status) == (stored(runs / "earned"), 0)


def test_workers_on_another_host_do_too_and_send_back_their_findings(runs, lab):
    host = "lab:workers=2," + ",".join(f"{key}={value}" for key, value in lab.options.items())
    done = command(*RUN, "--waivers", runs / "w.toml", "--host", host, "--out", "out")
    assert (done.status, done.err) == (0, "")
    assert (stored("out"), in_process("verify", "out").status) == (stored(runs / "earned"), 0)
    assert (lab.folder / "log").read_text().count("Accepted publickey") == 2


def test_resuming_runs_only_what_is_missing_and_only_in_the_same_run(runs):
    def interrupt(data):
        data.update(complete=False)
        data["runs"][0]["results"][3:] = []
        data["runs"][0]["results"][0]["message"] = "kept"

    arguments = (*RUN, "--waivers", runs / "w.toml", "--resume", "--out", edited(runs / "earned", interrupt))
    done = in_process(*arguments, "--seed", 1)
    assert (done.status, "cannot be resumed" in done.err) == (2, True)
    assert command(*arguments).status == 0
    assert stored("copy") == stored(runs / "earned")
    assert Finished.results("copy")["runs"][0]["results"][0]["message"] == "kept"


def test_no_damage_to_results_gives_a_traceback(runs):
    values = st.sampled_from([None, -1, 1e308, "", "../x", "\ud800", [], [0, 0], ["findings/../.."], {}, True])

    @seed(0)
    @settings(max_examples=25, database=None, deadline=None)
    @given(st.data())
    def damage(data):
        def change(tree):
            place = data.draw(st.sampled_from([tree, tree["runs"][0], result(tree), result(tree)["waivers"][0]]))
            place[data.draw(st.sampled_from(sorted(place)))] = data.draw(values)

        copy = edited(runs / "earned", change)
        for arguments in (["verify"], ["report"], ["diff", runs / "earned"], ["merge", "--out", "merged"]):
            assert "Traceback" not in in_process(*arguments, copy).err

    damage()
