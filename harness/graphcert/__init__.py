"""graphcert: a conformance suite and test harness for ONNX graph compilers.

This module holds the names that an adapter needs. They load on first use, because pytest imports this package in
every run, whether or not the run uses it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from graphcert.interface.backend import Session as Session
    from graphcert.interface.custom import CustomOperator as CustomOperator
    from graphcert.interface.description import Description as Description
    from graphcert.interface.description import Feature as Feature
    from graphcert.interface.errors import SessionError as SessionError
    from graphcert.interface.errors import SetupError as SetupError
    from graphcert.interface.errors import Unsupported as Unsupported
    from graphcert.interface.hooks import Registration as Registration
    from graphcert.interface.hooks import hookimpl as hookimpl
    from graphcert.interface.numerics import Numerics as Numerics
    from graphcert.interface.optimizer import Hyperparameter as Hyperparameter
    from graphcert.interface.optimizer import Optimizer as Optimizer
    from graphcert.interface.precision import ClipNorm as ClipNorm
    from graphcert.interface.precision import Float8Scaling as Float8Scaling
    from graphcert.interface.precision import Microscaling as Microscaling
    from graphcert.interface.program import BackoffScaling as BackoffScaling
    from graphcert.interface.program import HistogramScaling as HistogramScaling
    from graphcert.interface.program import Observe as Observe
    from graphcert.interface.program import Program as Program

_HOMES = {
    "BackoffScaling": "program",
    "ClipNorm": "precision",
    "CustomOperator": "custom",
    "Description": "description",
    "Feature": "description",
    "Float8Scaling": "precision",
    "HistogramScaling": "program",
    "Hyperparameter": "optimizer",
    "Microscaling": "precision",
    "Numerics": "numerics",
    "Observe": "program",
    "Optimizer": "optimizer",
    "Program": "program",
    "Registration": "hooks",
    "Session": "backend",
    "SessionError": "errors",
    "SetupError": "errors",
    "Unsupported": "errors",
    "hookimpl": "hooks",
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'graphcert' has no attribute {name!r}")
        return getattr(import_module(f"graphcert.interface.{_HOMES[name]}"), name)
