"""What the `runtime` family makes of an adapter's optional methods and declarations."""

import pytest

from harnessing import examine, local


@pytest.mark.parametrize(
    ("name", "options", "requirement", "verdict", "words"),
    [
        ("Reusing", {}, "runtime.results", "fail", "declare reuses_results"),
        ("Reusing", {"declares": "true"}, "runtime.results", "pass", ""),
        ("ReusingReadOnly", {}, "runtime.results", "fail", "declare reuses_results"),
        ("Reusing", {}, "runtime.alive", "pass", ""),
        ("Reusing", {}, "runtime.reloaded[idiom]", "unsupported", "no `save` and `load`"),
        ("Saving", {}, "runtime.reloaded[idiom]", "pass", ""),
        ("Saving", {}, "runtime.restarted", "pass", ""),
        ("SlowToUpload", {}, "runtime.refilled", "fail", "filled again"),
        ("SavingPaths", {}, "runtime.reloaded[idiom]", "fail", "No such file"),
    ],
)
def test_the_verdict_follows_what_the_adapter_has_and_declares(name, options, requirement, verdict, words):
    result = examine(local(name, "runtime_backends", **options), requirement)[requirement]
    assert (result.verdict, words in result.message) == (verdict, True), result.message
