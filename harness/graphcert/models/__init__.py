"""Users' ONNX models: reading them within limits, giving them inputs, and cutting pieces out."""
