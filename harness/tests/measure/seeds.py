"""Whole families, on as many cases as `smoke` takes, under many seeds: `seeds.py SPEC FIRST LAST PREFIX...`."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

from graphcert.suite.catalog import select
from harnessing import catalog, examination, started


def main(spec, first, last, *prefixes):
    troubles = 0
    with started(spec) as backend:
        for seed in range(int(first), int(last) + 1):
            counts = Counter()
            for requirement in select(catalog().values(), prefixes, "ci"):
                # Pinned cases are the same under every seed, but an operator's are what tells that it is unsupported.
                if seed > 0 and requirement.family != "op" and not requirement.id.startswith("cast.refusal"):
                    requirement = replace(requirement, _pinned=lambda *_: ())
                result = examination(requirement, backend, "smoke", seed, reduce=False).run().result
                counts.update({str(result.verdict): 1, "cases": result.cases})
                if result.verdict not in ("pass", "unsupported"):
                    troubles += 1
                    print(f"  {result.id}: {result.verdict}: {result.message} {result.traceback}")
            print(spec, f"seed {seed}:", dict(counts), flush=True)
    return bool(troubles)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
