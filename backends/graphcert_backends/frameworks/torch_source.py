"""A model as Python source in torch's own operators, for the script of a finding."""

import onnx

from graphcert_backends._adapting import Arrays, output_types
from graphcert_backends.frameworks.graph import Graph
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.torch_kernels import TorchKernels

_MOST_ELEMENTS = 100_000  # of constants that are written out
_SOURCE = """from math import inf, nan

import torch
import torch.ao.quantization.fx._decomposed
from torch import device


# The model below, as torch's own operators. It takes the inputs, and then the constants.
{code}


CONSTANTS = [{constants}]
"""


def traced_source(model: onnx.ModelProto, inputs: Arrays, kernels: TorchKernels) -> str | None:
    """Write source that defines `forward` and `CONSTANTS`.

    Return None if the model has a type that NumPy lacks, or constants that are too large to write out.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = Graph.for_inputs(model, inputs)
    given = {name: inputs[name] for name in graph.inputs} | graph.constants
    if any(dtype.isbuiltin != 1 for dtype in (*(x.dtype for x in given.values()), *output_types(model).values())):
        return None

    def outputs(*tensors: Tensor) -> list[Tensor]:
        return graph.results(kernels, dict(zip(given, tensors, strict=True)))

    traced = make_fx(outputs)(*(tensors := [kernels.tensor(x) for x in given.values()]))
    constants, own = tensors[len(graph.inputs) :], {name: x for name, x in vars(traced).items() if "_constant" in name}
    own |= dict(traced.named_buffers())
    if sum(x.numel() for x in (*constants, *own.values())) > _MOST_ELEMENTS:
        return None
    code = traced.code.strip().replace("(self, ", "(", 1).replace("(self)", "()", 1)
    for name in sorted(own, key=len, reverse=True):
        code = code.replace(f"self.{name}", _literal(own[name]))
    return _SOURCE.format(code=code, constants=", ".join(map(_literal, constants)))


def _literal(x: Tensor) -> str:
    return f"torch.tensor({x.tolist()}, dtype={x.dtype}, device={str(x.device)!r}).reshape({list(x.shape)})"
