"""Plain data, protocols and errors. A worker needs nothing else, so imports stay within numpy, onnx and pluggy."""
