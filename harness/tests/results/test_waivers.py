"""Waivers cover the failure that they name, and no other."""

import codecs
import shutil
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from graphcert import SetupError
from graphcert.results.records import Occurrence
from graphcert.results.waiver_file import read_waivers
from graphcert.results.waivers import Waiver, for_hunt, matches
from harnessing import catalog, command, examination, in_process, local, started

TO_INT8, TO_UINT8 = "cast.float-to-int[float32-int8]", "cast.float-to-int[float32-uint8]"
SAMPLE = """format = 1

[[waiver]]
requirement = "op.Abs[float32]"
signature = "crash: *"
versions = ">=1.2,<2"
reason = "Known"

[[waiver]]
requirement = ["op.Neg[*]"]
signature = "timeout: Neg [float]"
versions = "1.*"
reason = "Café"
expires = 2031-02-03
"""


def waiver(*signatures, **changes):
    fields = {"source": "file", "requirements": [TO_INT8], "versions": ["*"], "reason": "known"} | changes
    return Waiver(signatures=signatures, **fields)


def examined(does, *waivers, gather=False, effort="smoke"):
    with started(local("Miscasting", does=does, isolate="false")) as backend:
        return examination(catalog()[TO_INT8], backend, effort, 0, waivers=waivers, gather=gather).run()


def test_a_waived_requirement_runs_on_and_keeps_its_finding():
    failed = examined("floor").result
    outcome = examined("floor", waiver(*failed.signatures))
    assert (failed.verdict, outcome.result.verdict) == ("fail", "waived")
    assert outcome.result.cases > failed.cases
    assert f"{outcome.result.findings[0]}/model.onnx" in outcome.files


@pytest.mark.parametrize("does", ["zero", "floor+zero", "floor+throw"])
def test_a_different_failure_still_fails_even_beside_the_waived_one(does):
    known = examined("floor", gather=True, effort="ci").result.signatures
    result = examined(does, waiver(*known), effort="ci").result
    assert result.verdict == "fail"
    assert result.signatures[0] not in known


def test_a_written_file_turns_the_run_green_until_it_lapses():
    def run(does, *options):
        spec = local("Miscasting", does=does)
        return command("run", "--backend", spec, "--only", TO_INT8, "--only", TO_UINT8, *options)

    assert run("floor", "--write-waivers", "w.toml").status == 1
    done = run("floor", "--waivers", "w.toml")
    assert (done.status, done.verdicts()[TO_INT8]["verdict"], done.verdicts()[TO_UINT8]["verdict"]) == (
        0,
        "waived",
        "pass",
    )
    assert "STALE" not in done.out

    shutil.copy("w.toml", "x.toml")
    done = run("nothing", "--waivers", "w.toml", "--waivers", "x.toml")
    assert (done.status, done.out.count("STALE waiver"), "w.toml, line 4), and 1 more" in done.out) == (0, 1, True)

    Path("w.toml").write_text(Path("w.toml").read_text() + "expires = 2020-01-01\n")
    done = run("floor", "--waivers", "w.toml")
    assert (done.status, done.results()["runs"][0]["lapsed_waivers"][0]["state"]) == (1, "expired")


def test_an_existing_file_is_never_replaced():
    Path("w.toml").write_text("mine")
    done = in_process("run", "--write-waivers", "w.toml")
    assert (done.status, "it exists" in done.err, Path("w.toml").read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("wanted", "version", "applies"),
    [(">=1.2,<2", "1.10.0-55-g9f3", True), (">=1.2,<2", "2.0", False), ("<2", "beta", False), ("r12*", "r12b", True)],
)
def test_versions(wanted, version, applies):
    assert (waiver(versions=[wanted]).lapse(version) is None) == applies


@pytest.mark.parametrize(("type_", "count"), [("int4", 1), ("float32", 0)])
def test_in_a_hunt_a_waiver_for_a_narrow_type_covers_no_other(type_, count):
    signature = "wrong-value (gross): Transpose [integer]"
    waiver = Waiver(source="", requirements=["op.Transpose[int4]"], signatures=[signature], reason="")
    assert len(for_hunt([waiver], "hunt.finding[Transpose]", Occurrence(signature=signature, types=[type_]))) == count


def test_only_the_star_is_special():
    assert matches("op.*[float32]", "op.Abs[float32]")
    assert not any(matches(pattern, "op.Abs[f]") for pattern in ("op.Abs", "op.Abs[ef]", "op.?bs[f]", "op.Abs[f*f]"))


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("2031-02-03", '"2031-02-03"').encode(),
        SAMPLE.replace("2031-02-03", "2031-02-03T10:00:00Z").encode(),
    ],
)
def test_files_as_people_save_them(saved):
    Path("w.toml").write_bytes(saved)
    second = read_waivers(Path("w.toml"))[1]
    assert (second.source, second.reason, second.expires) == ("w.toml, line 9", "Café", "2031-02-03")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('reason = "Café"', 'reson = "x"', "line 13: unknown key 'reson'; did you mean 'reason'"),
        ('reason = "Café"\n', "", "line 9: this waiver has no reason"),
        ("2031-02-03", '"03/02/2031"', "line 14: expires must be a date as YYYY-MM-DD"),
        ('"1.*"', "1.20", "line 12: versions must be some text in quotes"),
        (">=1.2,<2", "=>1.2", "line 6: versions must be like"),
        ("[[waiver]]", "[[waivers]]", "line 3: unknown key 'waivers'; did you mean 'waiver'"),
        ('"Known"', "Known", "line 7"),
        ("format = 1", "format = 2", "has format 2"),
    ],
)
def test_mistakes_name_the_line_and_the_cause(old, new, message):
    Path("w.toml").write_text(SAMPLE.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(SetupError, match=message):
        read_waivers(Path("w.toml"))


def test_any_damage_gives_waivers_or_a_clear_error():
    @seed(0)
    @settings(max_examples=150, database=None, deadline=None)
    @given(st.integers(0, len(SAMPLE)), st.integers(0, 30), st.text("\"'[]{}=.,\n*1a-", max_size=6))
    def read(start, length, inserted):
        Path("w.toml").write_text(SAMPLE[:start] + inserted + SAMPLE[start + length :], encoding="utf-8")
        try:
            assert all(each.reason and each.signatures and each.versions for each in read_waivers(Path("w.toml")))
        except SetupError as error:
            assert "w.toml" in str(error)  # noqa: PT017

    read()
