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

    body
        The function, or a callable that makes it for a node and the types of its inputs. Those have their shapes, and
        are None where an input is absent. It raises `ValueError` if the node is invalid, and `Unsupported` if the node
        is one that it does not describe.
    examples
        Draws a node and a value for each of its inputs, in one of the `dtypes`. Without it the operator is judged
        wherever it occurs, but never generated.
    constants
        The positions of the inputs that must be initializers.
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
