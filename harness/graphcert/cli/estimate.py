"""Telling at the start of a run how long it will take."""

from collections.abc import Iterator, Sequence

from graphcert.driver.self_check import seconds_for_a_model
from graphcert.suite.certification import Certification

_WORTH_TELLING = 10  # seconds
_OWN_SECONDS = 0.01  # to draw and judge one model
_SLOW = 0.2  # seconds for a compile, from which packs are worth a try


def estimates(certification: Certification, pending: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Estimate each started backend's time: by the folder's last run if that did the same, or else by one compile."""
    settings, earlier = certification.settings, certification.earlier
    alike = earlier.runs if earlier and earlier.effort == settings.effort else []
    assert certification.folder is not None
    for run in certification.folder.results.runs if settings.jobs or not settings.host else ():
        label = certification.label_of(run)
        names, jobs = [name for each, name in pending if each == label], settings.jobs or 1
        known = {x.id: x.seconds for each in alike if each.backend == run.backend for x in each.results}
        if known.keys() >= set(names):
            seconds = sum(known[name] for name in names) / jobs
            words = f"about {_duration(seconds)}, going by the last run"
        else:
            models = sum(certification.catalog[name].expected(settings.effort) for name in names)
            one = seconds_for_a_model(certification.target(label))
            alone = len(names) * (run.pack > 1 and settings.effort != "smoke")
            seconds = (models * (one / run.pack + _OWN_SECONDS) + alone * one) / jobs
            words = f"about {models:,} models: at least {_duration(seconds)}"
            words += f", at {one:.2g} s a compile. pack=32 may cut that" * (one >= _SLOW and run.pack == 1)
        if seconds >= _WORTH_TELLING:
            yield f"{label}: {len(names):,} requirements, {words}."


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
