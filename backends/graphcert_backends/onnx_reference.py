"""onnx's own ReferenceEvaluator. It is tested like any compiler, and plays no part in judging."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphcert import Description, Numerics, Unsupported


class OnnxReference:
    def describe(self) -> Description:
        # ml_dtypes, on which it rests, reaches bfloat16 by way of float32.
        numerics = Numerics(casts_via_float32=True, repeatable=True)
        return Description(
            version=onnx.__version__, device="cpu", opset=onnx.defs.onnx_opset_version(), numerics=numerics
        )

    def compile(self, model: onnx.ModelProto) -> Callable[[dict[str, Any]], dict[str, Any]]:
        try:
            evaluator = ReferenceEvaluator(model)
        except NotImplementedError as error:
            raise Unsupported(error) from error

        def run(inputs: dict[str, Any]) -> dict[str, Any]:
            try:
                with np.errstate(all="ignore"):
                    return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
            except NotImplementedError as error:
                raise Unsupported(error) from error

        return run
