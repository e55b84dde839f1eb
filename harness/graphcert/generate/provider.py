"""Hypothesis's own source of choices, made repeatable. This is the one module that uses its internals.

It keeps Hypothesis's edge cases, but not the literals that it collects from imported modules, by which one seed would
give other cases on another install.
"""

import random
from typing import Any

from hypothesis.internal.conjecture import providers
from hypothesis.internal.conjecture.choice import choice_permitted
from hypothesis.internal.conjecture.data import ConjectureData

NAME = "graphcert"


class RepeatableProvider(providers.HypothesisProvider):
    """Hypothesis's provider, without the literals that differ from one install or xdist worker to the next."""

    def _maybe_draw_constant(self, choice_type: Any, constraints: Any, *, p: float = 0.05) -> Any:
        assert self._random is not None
        if self._random.random() > p:
            return None
        known = providers.GLOBAL_CONSTANTS.set_for_type(choice_type)
        permitted = [constant for constant in known if choice_permitted(constant, constraints)]
        return self._random.choice(permitted) if permitted else None


def require_working() -> None:
    """Register the provider. Raise `AttributeError` or `TypeError` if Hypothesis no longer draws as we expect."""
    if not hasattr(providers.HypothesisProvider, "_maybe_draw_constant"):
        raise AttributeError("its provider has no _maybe_draw_constant")
    data = ConjectureData(random=random.Random(0), provider=RepeatableProvider)
    for _ in range(32):  # enough to reach a constant
        data.draw_float()
    providers.AVAILABLE_PROVIDERS[NAME] = f"{__name__}.{RepeatableProvider.__name__}"
