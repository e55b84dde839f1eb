"""The com.microsoft operators that optimised transformers use, as ONNX functions. Nothing here imports onnxruntime."""

from graphcert_backends.microsoft import attention, layers, products

OPERATORS = [*attention.OPERATORS, *layers.OPERATORS, *products.OPERATORS]
