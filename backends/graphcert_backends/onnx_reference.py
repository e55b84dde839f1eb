"""onnx's own ReferenceEvaluator. It is tested like any compiler, and plays no part in judging."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphcert import Description, Numerics
from graphcert_backends._adapting import Arrays, Compiled, refusals

_SCRIPT = """
from onnx.reference import ReferenceEvaluator


def build(model):
    evaluator = ReferenceEvaluator(model)
    return lambda inputs: evaluator.run(None, inputs)
"""


class OnnxReference:
    def describe(self) -> Description:
        # ml_dtypes, on which it rests, reaches bfloat16 by way of float32.
        numerics = Numerics(casts_via_float32=True, repeatable=True)
        return Description(
            version=onnx.__version__,
            device="cpu",
            opset=onnx.defs.onnx_opset_version(),
            numerics=numerics,
            containers=("sequence",),
            domains=("ai.onnx.preview.training",),
        )

    def compile(self, model: onnx.ModelProto) -> Compiled:
        with refusals():
            evaluator = ReferenceEvaluator(model)

        def run(inputs: Arrays) -> Arrays:
            with refusals(), np.errstate(all="ignore"):
                outputs = evaluator.run(None, inputs)
            return dict(zip(evaluator.output_names, outputs, strict=True))

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        return _SCRIPT
