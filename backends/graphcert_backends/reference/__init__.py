"""The plain implementation: each tensor in its own type, one node after another, with no compiler in between."""

from collections.abc import Callable

import onnx

import graphcert
from graphcert import Description, Feature, Numerics, Program, Unsupported
from graphcert.toolkit import Array, Arrays, CannotJudge, Evaluator, all_from_user, read_model
from graphcert_backends.reference.session import ReferenceSession

_FEATURES = frozenset(
    {
        *(Feature.TRAINING, Feature.ACCUMULATION, Feature.REPLICATION, Feature.INPUT_GRADIENTS),
        *(Feature.HISTOGRAM_SCALING, Feature.BACKOFF_SCALING),
        *(Feature.SEED, Feature.GENERATOR_STATE, Feature.STOCHASTIC_ROUNDING),
        *(Feature.CLIPPING, Feature.COMPENSATION, Feature.FLOAT8, Feature.MICROSCALING),
    }
)


class Reference:
    def describe(self) -> Description:
        return Description(
            version=graphcert.__version__,
            device="cpu",
            opset=onnx.defs.onnx_opset_version(),
            features=_FEATURES,
            numerics=Numerics(accumulator="float32", repeatable=True),
            containers=("sequence", "optional"),
            domains=("*",),
        )

    def compile(self, model: onnx.ModelProto) -> Callable[[Arrays], dict[str, Array]]:
        evaluator = Evaluator()

        def run(inputs: Arrays) -> dict[str, Array]:
            try:
                return evaluator.outputs(read_model(model), all_from_user(inputs, model.graph.input))
            except CannotJudge as gap:
                raise Unsupported(gap) from gap

        return run

    def open(self, program: Program) -> ReferenceSession:
        return ReferenceSession(program)
