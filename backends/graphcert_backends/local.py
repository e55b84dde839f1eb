"""An adapter that is not installed, named on the command line."""

from graphcert.toolkit import Elsewhere


def load(factory: str, **options: str) -> Elsewhere:
    return Elsewhere(factory, options)
