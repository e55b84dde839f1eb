"""The backward pass of each operator that exported CNNs and transformers use."""

from graphcert import Feature
from graphcert.driver.checks import check_training
from graphcert.driver.target import Target
from graphcert.ops.schema import newest_opset
from graphcert.suite.requirement import requirement
from graphcert.tensors.types import FLOAT16, FLOAT32
from graphcert.testing import Evidence, TrainingCase
from graphcert_conformance.cases import gradient as cases


@requirement(
    "gradient.operator",
    over=[(name, type_) for name in cases.DIFFERENTIATED for type_ in (FLOAT32, FLOAT16)],
    smoke={"LayerNormalization-float32", "MaxPool-float32", "SoftmaxCrossEntropyLoss-float32"},
    needs={Feature.TRAINING},
    cases=cases.around_node,
    share=0.375,
    newest_opset=min(newest_opset(), 23),
)
def test_operator(backend: Target, case: TrainingCase) -> Evidence:
    """Each float operand of the operator gets its gradient, whatever the attributes."""
    return check_training(backend, case)


@requirement(
    "gradient.transformer",
    over=("float32", "master"),
    smoke=(),
    needs={Feature.TRAINING},
    cases=cases.transformer,
    share=0.25,
    newest_opset=min(newest_opset(), 23),
)
def test_transformer(backend: Target, case: TrainingCase) -> Evidence:
    """A small transformer gets every gradient and update right."""
    return check_training(backend, case)


@requirement("gradient.inputs", smoke=(), needs={Feature.INPUT_GRADIENTS}, cases=cases.of_inputs, share=0.25)
def test_inputs(backend: Target, case: TrainingCase) -> Evidence:
    """A program that trains no weights gives the gradients of its inputs."""
    return check_training(backend, case)
