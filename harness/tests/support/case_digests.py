"""Print a digest of the cases of each requirement with one of the given prefixes, as JSON."""

import json
import sys
from itertools import chain, islice

from graphcert import Description
from graphcert.interface.codec import digest
from graphcert.suite.catalog import select
from graphcert.tensors.draw import Scope
from harnessing import catalog


def digest_of(requirement, seed=0):
    """Digest the cases of `ci`, or those of `smoke` if they are large. Their models and values count in full."""
    opset = requirement.newest_opset
    if requirement.is_large:
        cases = requirement.scheduled(seed, opset, "smoke", Description())
    else:
        generated = islice(requirement.generated(seed, Scope(opset)), requirement.count("ci") + 1)
        cases = chain(requirement.pinned(opset), generated, requirement.option_cases(opset))
    return digest([digest(case) for case in cases])


if __name__ == "__main__":
    print(json.dumps({each.id: digest_of(each) for each in select(catalog().values(), sys.argv[1:], "ci")}))
