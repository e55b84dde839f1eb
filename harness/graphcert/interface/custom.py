"""An operator of a plugin's own domain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy import dtype
    from numpy.random import Generator
    from onnx import FunctionProto, NodeProto, TypeProto


@dataclass(frozen=True)
class CustomOperator:
    """An operator outside ONNX's default domain, defined by an ONNX function.

    - `body` is the function, or a callable `body(node, types)` that makes it for a node and the types of its inputs.
      Those have their shapes, and are None where an input is absent. It raises `ValueError` if the node is invalid, and
      `Unsupported` if the node is one that it does not describe.
    - `examples(rng, dtype)` draws a node, and an array or None for each of its inputs, in one of the `dtypes`. Without
      it the operator is judged wherever it occurs, but never generated. An example that `body` does not take gives the
      verdict `error`.
    - `constants` has the positions of the inputs that must be initializers.
    - A node in another `version` of the domain is not judged.

    The bounds are those of the body, step by step. Where they are loose, a generated node's first result must also be
    near its float64 value. So write it as the kernel computes, with a Cast where that works in another type. `body`
    sees no values. To forbid some, let them put the index of a Gather out of range: the node is then invalid, and the
    message quotes that Gather's name. Forbid all that your kernel does, or a failure may be reduced to a node that no
    backend should take.
    """

    domain: str
    name: str
    body: "FunctionProto | Callable[[NodeProto, Sequence[TypeProto | None]], FunctionProto]"
    version: int = 1
    examples: "Callable[[Generator, dtype[Any]], tuple[NodeProto, Sequence[Any]]] | None" = None
    dtypes: Sequence[str] = ("float32",)
    constants: Sequence[int] = ()

    def __post_init__(self) -> None:
        if self.domain in ("", "ai.onnx"):
            raise ValueError(f"{self.name} needs a domain of its own, and not ONNX's default one")
        if not self.name.isidentifier():
            raise ValueError(f"an operator's name takes letters, digits and '_', not {self.name!r}")
        if not (callable(self.body) or hasattr(self.body, "opset_import")):
            raise TypeError(f"the body of {self.name} must be a FunctionProto, or a callable that returns one")
        object.__setattr__(self, "dtypes", (self.dtypes,) if isinstance(self.dtypes, str) else tuple(self.dtypes))
