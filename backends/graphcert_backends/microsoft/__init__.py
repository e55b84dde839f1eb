"""The com.microsoft operators that optimised transformers use, as ONNX functions. Nothing here imports onnxruntime."""

from graphcert_backends.microsoft import attention, embeddings, experts, layers, products

OPERATORS = [each for module in (attention, embeddings, experts, layers, products) for each in module.OPERATORS]
