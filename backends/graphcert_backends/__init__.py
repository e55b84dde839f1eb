"""The built-in backends. They register like any other plugin, and nothing here imports a compiler."""

from graphcert import Registration, hookimpl


def _extra(name: str) -> str:
    return f'pip install {name}   (or, in graphcert\'s checkout: pip install ".[{name}]")'


@hookimpl
def graphcert_backends() -> list[Registration]:
    return [
        Registration(
            "reference",
            "reference",
            "graphcert_backends.reference:Reference",
            summary="The plain implementation in NumPy, with native sessions.",
        ),
        Registration(
            "onnxruntime",
            "hardware",
            "graphcert_backends.onnxruntime:OnnxRuntime",
            install=_extra("onnxruntime"),
            requires=("onnxruntime",),
            summary="Options: provider, optimization.",
        ),
        Registration(
            "onnx-reference",
            "reference",
            "graphcert_backends.onnx_reference:OnnxReference",
            summary="onnx's own ReferenceEvaluator, as a backend under test.",
        ),
        Registration(
            "onnx-backend",
            "hardware",
            "graphcert_backends.onnx_backend:OnnxBackend",
            summary="Any module with the onnx.backend interface. Options: module, device, opset.",
        ),
        Registration(
            "local",
            "hardware",
            "graphcert_backends.local:load",
            summary="An adapter that is not installed. Options: factory=file.py:name, and the adapter's own.",
        ),
    ]
