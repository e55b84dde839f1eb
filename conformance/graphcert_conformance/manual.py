"""The manual's list of requirements: `python -m graphcert_conformance.manual > docs/requirements.md`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from graphcert.results.records import rule_id
from graphcert.suite.catalog import load_requirements
from graphcert.suite.requirement import Requirement

_LISTED = 7  # parameters, beyond which they are only counted
_OPENING = """# Requirements

This page is generated from the suite. An id is `family.rule[parameters]`, and any prefix of one selects with `--only`.
`graphcert requirements` lists every id. A rule that needs `sessions` is unsupported on the lowered route. Some
parameters need more features than the rule itself."""


def _row(rule: Sequence[Requirement]) -> str:
    names = list(dict.fromkeys(rule_id(each.id) for each in rule))
    parameters = [each.id.partition("[")[2].removesuffix("]") for each in rule]
    name = f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
    listed = ", ".join(parameters) if len(rule) <= _LISTED else f"{len(rule)}, such as {parameters[1]}"
    needs = ", ".join(sorted(frozenset.intersection(*(each.needs for each in rule))))
    return f"| {name} | {rule[0].rule} | {listed} | {needs} |"


def page() -> Iterator[str]:
    yield _OPENING
    for family, members in groupby(load_requirements([__package__]).values(), lambda each: each.family):
        yield f"\n## {family}\n\n| Rule | States | Parameters | Needs |\n|---|---|---|---|"
        yield from (_row(list(rule)) for _, rule in groupby(members, lambda each: each.rule))


if __name__ == "__main__":
    print("\n".join(page()))
