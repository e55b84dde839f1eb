"""Which requirements share their packs. That follows from the selection alone, and not from the shard or the jobs."""

from collections.abc import Sequence
from itertools import groupby

from graphcert.suite.requirement import Requirement

_CASES = 512  # in a bundle: so many, since only cases of one opset can share a pack
_STRIDES = 12, 4, 2, 1


def bundles_of(planned: Sequence[Requirement], effort: str) -> list[list[Requirement]]:
    """Group the planned requirements, within each family. One that has programs or large cases stays alone.

    Shards are dealt out in turn, so a bundle takes every twelfth requirement where there are enough. With 2, 3, 4, 6
    or 12 shards, it then lies within one, and no other has to compile its packs too.
    """
    bundles: list[list[Requirement]] = []
    for _, group in groupby(planned, lambda each: each.family):
        family = list(group)
        sizes = {each: each.expected(effort) for each in family if not (each.is_large or each.uses_programs)}
        stride = next(each for each in _STRIDES if each == 1 or each * _CASES <= 2 * sum(sizes.values()))
        filling: dict[int, list[Requirement]] = {}
        for position, requirement in enumerate(family):
            if requirement not in sizes:
                bundles.append([requirement])
                continue
            if not (bundle := filling.get(position % stride)) or sum(map(sizes.__getitem__, bundle)) >= _CASES:
                bundles.append(bundle := [])
                filling[position % stride] = bundle
            bundle.append(requirement)
    return bundles
