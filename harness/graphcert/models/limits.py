"""How large a model from outside may be. Each limit is checked before the memory is taken.

A model or finding is refused with status 2 beyond one of these limits, before the node in question is computed:

- One file, but for external weights; an unpacked `.npz`; the weights for `--train` and `hunt --from`: 2 GB.
- A tensor: 2^31 elements.
- A generated input, or a result that cannot be computed in blocks: 2^26 elements.
- All tensors in memory at one time: 2^28 elements.
- Subgraphs and functions within each other: 24 deep.
- Nodes, with functions expanded: 1,000,000.
- Trips of a Loop, Scan or SequenceMap, times those of the loops around it: 65,536.

The limits hold inside branches, loops and functions too. A model is also refused if a node would take more than half of
the machine's memory, or of its cgroup's.

Some work does take memory in proportion:

- Reading a file that holds its weights itself: Twice its size, for a moment.
- A node that is defined by a formula, such as GroupQueryAttention on a long prompt, or MoE: 200 bytes for each element
  of its largest inner tensor.
- The six perturbed runs: 170 bytes for each live element. Where that does not fit, an output is decided only by the run
  that was judged node by node.
- Comparing with stored outputs, or with another backend: 50 bytes for each element of an output.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto

from graphcert.interface.arrays import Arrays
from graphcert.interface.errors import SetupError
from graphcert.interface.room import require_disk, require_room
from graphcert.interface.weights import MOST_BYTES, all_tensors
from graphcert.models.cutting import label
from graphcert.ops.graph import Node, subgraphs

MOST_JUDGED = 2**31  # elements in one tensor
MOST_ELEMENTS = 2**28  # in all computed tensors that are in memory at one time
MOST_AT_ONCE = 2**26  # in a generated input, or a result of a node that cannot be taken apart
MOST_NESTING = 24
MOST_NODES = 1_000_000
MOST_REPEATS = 2**16  # the trips of a loop, times those of the loops around it


def require_few_bytes(count: int, source: Path) -> None:
    if count > MOST_BYTES:
        raise SetupError(f"{source} holds {count / 1e9:,.1f} GB, and the limit is {MOST_BYTES / 1e9:g} GB")


def require_modest_model(model: ModelProto, source: Path, is_mapped: bool) -> None:
    """Check a model's limits. Call this before external data is loaded or ONNX's checker expands any function."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > MOST_NESTING:
            raise SetupError(f"{source} nests subgraphs and functions more than {MOST_NESTING} deep")
        return sum(
            called((node.domain, node.op_type, node.overload), depth)
            + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            for node in nodes
        )

    @cache
    def called(key: tuple[str, str, str], depth: int) -> int:
        return max(count(functions[key].node, depth + 1), 1) if key in functions else 1

    if (nodes := count(model.graph.node, 0)) > MOST_NODES:
        raise SetupError(f"{source} has {nodes:,} nodes once functions are expanded, and the limit is {MOST_NODES:,}")
    size = sum(_stored_bytes(tensor, source.parent) for tensor in all_tensors(model))
    if is_mapped:
        require_disk(size, f"a copy of the weights of {source}")
    else:
        require_few_bytes(size, source)


def require_modest_results(node: Node, forms: Arrays, held: int, at_once: int) -> None:
    """Check that results of these `forms` fit the limits, if `at_once` elements are computed beside the `held` ones."""
    for result in forms.values():
        what = f"{label(node)} would have shape {list(result.shape)}"
        if result.size > MOST_JUDGED:
            raise SetupError(f"{what}, and the limit is {MOST_JUDGED:,} elements")
        if (count := min(result.size, at_once)) > MOST_AT_ONCE:
            raise SetupError(f"{what}, and the limit is {MOST_AT_ONCE:,} elements where a node cannot be taken apart")
        if held + count > MOST_ELEMENTS:
            raise SetupError(
                f"with {label(node)}, the live tensors come to more than the limit of {MOST_ELEMENTS:,} elements"
            )
        require_room(8 * held + 24 * count, f"computing {label(node)} of shape {list(result.shape)}")
        if count < result.size:
            require_disk(3 * result.nbytes, f"{label(node)}, of shape {list(result.shape)},")


def _stored_bytes(tensor: TensorProto, folder: Path) -> int:
    if tensor.data_location != TensorProto.EXTERNAL:
        return len(tensor.raw_data)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if length := int(entries.get("length", 0)):
        return abs(length)
    path = folder / entries.get("location", "")
    return max(path.stat().st_size - int(entries.get("offset", 0)), 0) if path.is_file() else 0
