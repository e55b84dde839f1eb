"""The smallest sizes at which a large case still fails."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from graphcert.generate.large.recipe import Sizes


class SizeSearch:
    """A search over named sizes, from ones that fail. `fails` gives None once it may no longer be asked."""

    def __init__(self, sizes: Sizes, fails: Callable[[Sizes], bool | None]) -> None:
        self.sizes, self._ask = dict(sizes), fails
        self._known: dict[tuple[int, ...], bool | None] = {tuple(self.sizes.values()): True}

    def fails_at(self, changed: Sizes) -> bool:
        """Tell whether the case fails with these sizes changed. If so, the search goes on from there."""
        sizes = self.sizes | dict(changed)
        if (key := tuple(sizes.values())) not in self._known:
            self._known[key] = self._ask(sizes)
        if self._known[key]:
            self.sizes = sizes
        return bool(self._known[key])

    def lessen(self, names: Sequence[str]) -> None:
        """Reduce the named sizes. Those that do not matter go to 1 first, which makes every later step cheap."""
        before = None
        while before != self.sizes:
            before = self.sizes
            for name in names:
                self.fails_at({name: 1})
            for name in names:
                self._lessen(name)

    def edges(self) -> dict[str, int]:
        """Return the sizes that were seen to pass when one less, with all others as they are."""
        lesser = {name: tuple((self.sizes | {name: size - 1}).values()) for name, size in self.sizes.items()}
        return {name: self.sizes[name] for name, key in lesser.items() if self._known.get(key) is False}

    def _lessen(self, name: str) -> None:
        """Reduce one size, high bits first, since a bug in the last, partial tile needs the low bits."""
        size = self.sizes[name]
        if size == 1 or name in self.edges():
            return
        alike = sorted({size % 2**bits + 2**bits for bits in range(size.bit_length())})
        at = bisect_left(alike, True, key=lambda each: self.fails_at({name: each}))
        passing = alike[at - 1] if at else 1
        if self.fails_at({name: self.sizes[name] - 1 or 1}):
            while self.sizes[name] - passing > 1:
                if not self.fails_at({name: (middle := _roundest(passing + 1, self.sizes[name] - 1))}):
                    passing = middle


def _roundest(low: int, high: int) -> int:
    """Return the number with most factors of two in the middle half of the range. Kernels switch at such sizes."""
    margin = (high - low) // 4
    low, high = low + margin, high - margin
    return next(at for bits in range(high.bit_length(), -1, -1) if (at := high >> bits << bits) >= low)
