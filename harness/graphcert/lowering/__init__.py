"""A training step as a plain ONNX graph, so that a compiler that only runs inference can take the training suite."""
