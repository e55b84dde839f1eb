"""What is known of the sizes that a failure needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from graphcert.generate.large.recipe import Sized, Sizes, in_symbols, sized
from graphcert.interface.cases import GraphCase
from graphcert.reduce.smaller_sizes import SizeSearch

_SMALL = 8


@dataclass
class Sizing:
    """The `sizes` at which a large case is known to fail, and those `edges` among them at which one less passes.

    A failure that `varies` came out in two ways on the same case.
    """

    sizes: Sizes = field(default_factory=dict)
    edges: Sizes = field(default_factory=dict)
    varies: bool = False

    @property
    def is_large(self) -> bool:
        """True if the case has not been seen to fail at sizes that the other families reach."""
        return any(size > _SMALL for size in self.sizes.values())

    def lessen(self, origin: Sized, fails: Callable[[Sizes], bool | None], keeps_runs: bool) -> None:
        """Find smaller sizes that fail. Runs and nodes go first, while the data is rich enough to fail at once."""
        recipe, sizes, search = origin.variant.recipe, origin.sizes, SizeSearch(origin.sizes, fails)
        if not search.fails_at({name: min(size, sizes[name]) for name, size in recipe.small.items()}):
            names = sorted(sizes, key=lambda name: -sizes[name])
            names = [name for name in names if not (name == "runs" and keeps_runs)]
            search.lessen([name for name in names if name in recipe.fixed])
            search.lessen(names)
        self.sizes, self.edges = search.sizes, search.edges()

    def note_cut(self, before: GraphCase, after: GraphCase) -> None:
        """Record a cut that has halved the longest axis: the failure then needs a rare value and not a size."""
        if 2 * _longest_axis(after) <= _longest_axis(before) and not self.sizes.keys() & {"runs", "nodes", "operands"}:
            self.sizes, self.edges = {"its longest axis": _longest_axis(after)}, {}

    def notes(self, case: GraphCase) -> Iterator[str]:
        # Runs and nodes may have been taken out since, one by one.
        kept = {"runs": len(case.runs) == self.sizes.get("runs"), "nodes": bool(sized(case))}
        sizes = {name: size for name, size in self.sizes.items() if kept.get(name, True)}
        edges = [name for name in sizes if name in self.edges and not self.varies]
        said = "; ".join(f"right at {name} = {sizes[name] - 1}, wrong at {sizes[name]}" for name in edges)
        others = in_symbols({name: size for name, size in sizes.items() if name not in edges})
        yield f"It is {said}{others and f' (with {others})'}." if said else f"It is wrong with {others}."
        if self.varies:
            yield "It changes from run to run, as with a race or memory that was never written."


def _longest_axis(case: GraphCase) -> int:
    shapes = (*(x.shape for x in case.inputs.values()), *(tensor.dims for tensor in case.model.graph.initializer))
    return max((length for shape in shapes for length in shape), default=0)
