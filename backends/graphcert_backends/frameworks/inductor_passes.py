"""Inductor's passes: disabling them, and seeing which ones change a graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

_GRAPH_PASSES = (
    *("remove_noop_ops", "constant_fold_uniform_value", "pass_pattern", "reorder_for_locality"),
    "reinplace_inplaceable_ops",
)
# What happens after the graph passes, with the settings that leave it out.
_SETTINGS: dict[str, dict[str, Any]] = {
    "cast-elision": {"emulate_precision_casts": True},
    "layout-optimization": {"layout_optimization": False},
    "padding": {"comprehensive_padding": False},
    "fusion": {"max_fusion_size": 1, "epilogue_fusion": False},
    "vectorization": {"cpp.simdlen": 1},
    "buffer-reuse": {"allow_buffer_reuse": False, "inplace_buffers": False},
}
PASSES = (*_GRAPH_PASSES, *_SETTINGS)


def options_without(passes: Sequence[str]) -> dict[str, Any]:
    """Return the options for `torch.compile` that disable these passes."""
    options = {key: value for name in passes for key, value in _SETTINGS.get(name, {}).items()}
    # Inductor looks for a pass's name in this text, and numbers its passes of patterns.
    named = [f"{name}{suffix}" for name in passes if name in _GRAPH_PASSES for suffix in ("_0", "_1", "_2")]
    return options | ({"disabled_passes": ",".join(named)} if named else {})


@contextmanager
def watching(fired: set[str]) -> Iterator[None]:
    """Add to `fired` the passes that change a graph while it is compiled.

    Of the later stages, only fusion, padding and vectorization leave a trace.
    """
    from torch._inductor import config, metrics
    from torch._inductor.scheduler import Scheduler
    from torch.fx.passes.graph_transform_observer import GraphTransformObserver

    def compared(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def applied(observer: Any, run_pass: Any) -> Any:
            before, result = str(observer.gm.graph), apply(observer, run_pass)
            if str(observer.gm.graph) != before:
                fired.add(observer.passname.rstrip("_0123456789"))
            return result

        return applied

    metrics.reset()
    with ExitStack() as stack:
        stack.enter_context(config.patch(force_disable_caches=True))  # or no pass runs on a graph that it has seen
        for name in ("apply_gm_pass", "apply_graph_pass"):
            stack.enter_context(
                patch.object(GraphTransformObserver, name, compared(getattr(GraphTransformObserver, name)))
            )
        fuse = stack.enter_context(
            patch.object(Scheduler, "fuse_two_nodes", autospec=True, side_effect=Scheduler.fuse_two_nodes)
        )
        yield
    counts = {
        "fusion": fuse.call_count,
        "padding": metrics.num_comprehensive_padding,
        "vectorization": metrics.generated_cpp_vec_kernel_count,
    }
    fired.update(name for name, count in counts.items() if count)
