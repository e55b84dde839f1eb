"""JAX, with everything compiled by XLA."""

import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
import onnx

from graphcert import Description, Feature, Numerics, Program, SetupError
from graphcert_backends._adapting import Arrays, Compiled, Switchable, briefly, fed_names
from graphcert_backends._devices import lease_names
from graphcert_backends.frameworks.graph import OPSETS, Graph, for_each_shape
from graphcert_backends.frameworks.jax_kernels import JaxKernels
from graphcert_backends.frameworks.jax_session import JaxSession
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.operators import DECLARED
from graphcert_backends.frameworks.session import FEATURES, LastCompiled
from graphcert_backends.stablehlo import on_the_cpu

_CPU_DEVICES = 4
_SCRIPT = """
import jax
from jax.extend import backend

jax.config.update("jax_enable_x64", True)
# The model below, as StableHLO.
PROGRAM = {program}


def build(model):
    client = backend.get_backend({platform!r})
    options = backend.get_compile_options(1, 1, env_options_overrides={options!r})
    program = client.compile_and_load(PROGRAM, client.devices()[:1], options)

    def run(inputs):
        return list(map(np.asarray, program.execute([jax.device_put(x, client.devices()[0]) for x in inputs.values()])))

    return run
"""


class Jax(Switchable):
    """The adapter for XLA, through JAX.

    `device` is a platform, such as `cpu`, `cuda` or `tpu`. Replicas go on its devices in turn. `plugin` is the
    library of a PJRT plugin that no installed package registers, and `device` then its name.
    """

    # XLA's other passes expand or lay out what its code generators cannot take as it is.
    PASSES = (
        *("batch-dot-simplification", "simplify-conditional", "conditional-to-select", "algsimp", "simplify-sorts"),
        *("tree_reduction_rewriter", "while-loop-invariant-code-motion", "while-loop-constant-sinking"),
        *("simplify-while-loops", "reshape-mover", "constant_folding", "topk-rewriter", "transpose-folding", "cse"),
        *("dot-library-rewriter", "fusion"),
    )

    def __init__(self, device: str = "cpu", plugin: str = "") -> None:
        if plugin:
            _register(device, plugin)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or each worker takes 75% of a GPU's memory
        jax.config.update("jax_enable_x64", True)  # or 64-bit types are silently narrowed
        jax.config.update("jax_default_matmul_precision", "highest")  # or accelerators round the operands
        jax.config.update("jax_num_cpu_devices", _CPU_DEVICES)
        try:
            self._devices = jax.devices(device)
        except RuntimeError as error:
            raise SetupError(f"jax has no device {device!r}: {' '.join(str(error).split())}") from None
        self._last = LastCompiled()
        kind = self._devices[0].platform
        if kind != "cpu":  # or the backend would be its own baseline
            self.compile_baseline = on_the_cpu
        if kind == "gpu":
            kind = "rocm" if "rocm" in self._devices[0].client.platform_version.lower() else "cuda"
        names = lease_names(kind, *(each.local_hardware_id for each in self._devices))
        self._named = dict(zip(names, self._devices, strict=False))

    def use(self, devices: Sequence[str]) -> None:
        leased = [self._named[name] for name in devices]
        if leased and leased != self._devices:
            self._devices, self._last = leased, LastCompiled()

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
            public_options=("device",),
            device=first.platform if on_cpu else f"{first.platform} ({first.device_kind})",
            opset=OPSETS[-1],
            features=FEATURES | extras | ({Feature.REPLICATION} if len(self._devices) > 1 else set()),
            numerics=numerics,
            **DECLARED,
            devices=list(self._named),
        )

    def disable(self, passes: Sequence[str]) -> None:
        super().disable(passes)
        self._last = LastCompiled()

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        return for_each_shape(model, lambda graph: self._runner(graph, fired))

    def _runner(self, graph: Graph, fired: set[str] | None) -> Compiled:
        runs, compiled = count(graph.seed), None

        def run(inputs: Arrays) -> Arrays:
            nonlocal compiled
            seed = next(runs)
            compiled = compiled or self._compiled(self._jitted(graph).lower(inputs, seed), fired)
            return dict(zip(graph.outputs, map(np.asarray, compiled(inputs, seed)), strict=True))

        return run

    def open(self, program: Program) -> JaxSession:
        return JaxSession(program, self._devices, self._last, self._options())

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        graph, names = Graph.for_inputs(model, inputs), fed_names(model)
        jitted = self._jitted(graph)
        by_position = jax.jit(lambda *xs: jitted(dict(zip(names, xs, strict=True)), graph.seed), keep_unused=True)
        program = by_position.lower(*(inputs[name] for name in names)).as_text()
        return _SCRIPT.format(
            program=f"r'''\n{program}'''", platform=self._devices[0].platform, options=self._options()
        )

    def _jitted(self, graph: Graph) -> Any:
        def outputs(inputs: dict[str, Tensor], seed: Tensor) -> list[Tensor]:
            constants = jax.tree.map(jax.numpy.asarray, graph.constants)
            return graph.results(JaxKernels(jax.random.key(seed)), constants | inputs)

        return jax.jit(outputs, out_shardings=jax.sharding.SingleDeviceSharding(self._devices[0]))

    def _compiled(self, lowered: Any, fired: set[str] | None) -> Any:
        """Compile, and add to `fired` each pass that changed the module. XLA dumps the module after each of those."""
        if fired is None:
            return lowered.compile(self._options())
        with TemporaryDirectory() as folder:
            compiled = lowered.compile(self._options() | {"xla_dump_to": folder, "xla_dump_hlo_pass_re": ".*"})
            dumped = (name for path in Path(folder).iterdir() for name in re.findall(r"\.after_([^.]+)\.", path.name))
            fired.update(name for name in dumped if name in self.PASSES)
        return compiled

    def _options(self) -> dict[str, str]:
        return {"xla_disable_hlo_passes": ",".join(self.disabled)} if self.disabled else {}


def _register(name: str, library: str) -> None:
    from jax._src import xla_bridge

    if name == "cpu" or not Path(library).is_file():
        raise SetupError("plugin= needs the file of a PJRT library, and device= with a name for its platform")
    try:
        xla_bridge.register_plugin(name, library_path=library)
    except RuntimeError as error:
        raise SetupError(f"{library} is no PJRT plugin: {briefly(error)}") from error
