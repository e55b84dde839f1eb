"""What the `jax` and `torch` backends are made of.

They are the independent check on the training semantics, so they use only graphcert's public names, and take
everything else from ONNX's specification and `docs/training.md`.
"""
