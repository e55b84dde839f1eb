"""JAX, with everything compiled by XLA."""

from collections.abc import Callable
from importlib.util import find_spec
from itertools import count

import jax
import numpy as np
import onnx

from graphcert import Description, Feature, Numerics, Program, SetupError
from graphcert_backends.frameworks.graph import OPSETS, Graph
from graphcert_backends.frameworks.jax_kernels import JaxKernels
from graphcert_backends.frameworks.jax_session import JaxSession
from graphcert_backends.frameworks.kernels import Array, Tensor
from graphcert_backends.frameworks.session import LastCompiled

_CPU_DEVICES = 4
_FEATURES = {
    *(Feature.TRAINING, Feature.ACCUMULATION, Feature.HISTOGRAM_SCALING, Feature.BACKOFF_SCALING),
    *(Feature.SEED, Feature.RECOMPUTATION, Feature.CLIPPING, Feature.INPUT_GRADIENTS),
}


class Jax:
    """The adapter for XLA, through JAX.

    `device` is a platform, such as `cpu`, `cuda` or `tpu`. Replicas go on its devices in turn.
    """

    def __init__(self, device: str = "cpu") -> None:
        jax.config.update("jax_enable_x64", True)  # or 64-bit types are silently narrowed
        jax.config.update("jax_default_matmul_precision", "highest")  # or accelerators round the operands
        jax.config.update("jax_num_cpu_devices", _CPU_DEVICES)
        try:
            self._devices = jax.devices(device)
        except RuntimeError as error:
            raise SetupError(f"jax has no device {device!r}: {' '.join(str(error).split())}") from None
        self._last = LastCompiled()

    def describe(self) -> Description:
        first = self._devices[0]
        on_cpu = first.platform == "cpu"
        # XLA flushes subnormals by design, and on the CPU it narrows a float64 in two steps.
        numerics = Numerics(
            flushes_subnormals=True, casts_via_float32=on_cpu, transform_convolution=not on_cpu, repeatable=on_cpu
        )
        extras = {Feature.FLOAT8, Feature.MICROSCALING} if all(map(find_spec, ("flax", "gfloat"))) else set()
        return Description(
            version=jax.__version__,
            device=first.platform if on_cpu else f"{first.platform} ({first.device_kind})",
            opset=OPSETS[-1],
            features=_FEATURES | extras | ({Feature.REPLICATION} if len(self._devices) > 1 else set()),
            numerics=numerics,
        )

    def compile(self, model: onnx.ModelProto) -> Callable[[dict[str, Array]], dict[str, Array]]:
        graph = Graph(model)
        runs = count(graph.seed)

        def outputs(inputs: dict[str, Tensor], seed: Tensor) -> dict[str, Tensor]:
            constants = jax.tree.map(jax.numpy.asarray, graph.constants)
            values = graph.evaluate(JaxKernels(jax.random.key(seed)), constants | inputs, {})
            return {name: values[name] for name in graph.outputs}

        jitted = jax.jit(outputs, out_shardings=jax.sharding.SingleDeviceSharding(self._devices[0]))
        return lambda inputs: {name: np.asarray(value) for name, value in jitted(inputs, next(runs)).items()}

    def open(self, program: Program) -> JaxSession:
        return JaxSession(program, self._devices, self._last)
