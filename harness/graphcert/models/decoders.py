"""The inputs of a decoder that carries a cache from step to step, which must agree with each other.

A model is a decoder if it returns a cache that it also takes: as operands of an attention, or under names that differ
only in `past` and `present`. In each step:

- Tokens or embeddings: Drawn from the range of the prompt's.
- A mask: As long as the past and the new tokens together. With GroupQueryAttention it is all ones, and there is one
  sequence unless you give `--dim`.
- Positions, and lengths that GroupQueryAttention is fed: Counted on.
- `use_cache_branch`: True once there is a past.

To start in the middle, give the past a length, as in `--dim past_sequence_length=512 --dim sequence_length=1`; it is
then filled with random values. Do that for an attention whose window is longer than the prompt. A step that the model
or the backend cannot take, such as one beyond its table of positions, is not run, and the status is 3. A cache of a
fixed length gets no further steps; give those as data sets.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array, Arrays
from graphcert.ops.graph import Graph, Node
from graphcert.tensors.rounding import store
from graphcert.tensors.types import type_of

GROUP_QUERY = "com.microsoft.GroupQueryAttention"
POSITIONS = re.compile(r"position|(?<![a-z])pos(?![a-z])", re.IGNORECASE)
_PROMPT = 16  # tokens
_PASTS = {GROUP_QUERY: 3, "Attention": 4, "com.microsoft.MultiHeadAttention": 6}  # the first such operand


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _stem(name: str) -> str:
    return re.sub(r"(past|present)(_key_values)?|[\W_]", "", name.lower())


def _attended_caches(graph: Graph) -> dict[str, str]:
    """Find the inputs that an attention takes as its past, each with the output that follows it."""
    return {
        past: present
        for node in graph.nodes
        if node.op in _PASTS
        for past, present in zip(node.inputs[_PASTS[node.op] :], node.outputs[1:3], strict=False)
        if past in graph.inputs and present in graph.outputs
    }


def unreached(graph: Graph, decoder: "Decoder | None", lengths: Mapping[str, int]) -> list[str]:
    """Name what a model with a cache does in use, and is not likely to do on inputs of these lengths."""
    if not decoder:
        return ["no decode step is run, since the cache has a fixed length"] * bool(_attended_caches(graph))
    window = max((node.get("local_window_size", 0) for node in graph.nodes if node.op == GROUP_QUERY), default=0)
    advice = f"the prompt does not fill the attention's window; for that, add --dim {decoder.past}={window}"
    return [advice] * (window > lengths[decoder.past] + lengths.get(str(decoder.new), 0))


@dataclass(frozen=True)
class Decoder:
    """A model whose `caches`, each an input with the output that follows it, grow along the length named `past`.

    Its `tokens` have the new ones along their second axis, whose length is `new`.
    """

    graph: Graph
    caches: Mapping[str, str]
    past: str
    tokens: str
    new: str | int

    @classmethod
    def of(cls, graph: Graph) -> Self | None:
        """Recognise a decoder by its attention, or by the names of its cache. Its inputs' lengths must have names."""
        presents = {_stem(name): name for name in graph.outputs if "present" in name.lower()}
        caches = {
            name: presents[_stem(name)] for name in graph.inputs if "past" in name.lower() and _stem(name) in presents
        }
        caches |= _attended_caches(graph)
        shapes = {name: each.shape or () for name, each in graph.inputs.items()}
        others = [name for name, shape in shapes.items() if name not in caches and len(shape) > 1 and not is_mask(name)]
        others.sort(key=lambda name: ("encoder" in name, not re.search("input_ids|embeds|tokens", name)))
        if not (caches and others):
            return None
        own = min(caches, key=lambda name: "encoder" in name)
        # All exporters put the tokens of a cache on its last axis but one.
        past, new = ("", "", *shapes[own])[-2], shapes[others[0]][1]
        if not (past and isinstance(past, str) and new and past != new):
            return None
        return cls(graph, caches, past, others[0], new)

    @property
    def masks(self) -> list[str]:
        """The masks over all tokens so far."""
        return [name for name, x in self.graph.inputs.items() if is_mask(name) and "encoder" not in name and x.shape]

    @property
    def usual_lengths(self) -> dict[str, int]:
        """The lengths of a first prompt. GroupQueryAttention can go on from a longer past only for one sequence."""
        batch = (self.graph.inputs[self.tokens].shape or ())[:1] if reads_lengths(self.graph) else ()
        return {self.past: 0, str(self.new): _PROMPT} | {str(each): 1 for each in batch}

    def with_total_length(self, dims: Sequence[str]) -> tuple[Graph, list[str]]:
        """Name the length of the masks as the sum that it is, in the graph's inputs and in the user's `dims`."""
        inputs, total, old = dict(self.graph.inputs), f"{self.past} + {self.new}", set()
        for name in self.masks:
            *leading, last = inputs[name].shape or ()
            if isinstance(last, str) and last not in (self.past, self.new):
                inputs[name] = inputs[name]._replace(shape=(*leading, total))
                old.add(last)
        pairs = (text.rpartition("=") for text in dims)
        return replace(self.graph, inputs=inputs), [(total if x in old else x) + sign + n for x, sign, n in pairs]

    def with_other_tokens(self, prompt: Arrays, rng: Generator) -> dict[str, Array]:
        return {**prompt, self.tokens: _like(prompt[self.tokens], prompt[self.tokens].shape, rng)}

    def next_inputs(self, prompt: Arrays, inputs: Arrays, outputs: Arrays, rng: Generator, count: int = 1) -> Arrays:
        """Make the inputs for `count` more tokens, after a run on these `inputs` has given these `outputs`."""
        following, counts = dict(inputs), length_inputs(self.graph)
        count = self.new if isinstance(self.new, int) else count
        for name, x in inputs.items():
            shape = self.graph.inputs[name].shape or ()
            named_axis = shape.index(self.new) if isinstance(self.new, str) and self.new in shape else -1
            axis = 1 if name == self.tokens else named_axis
            if name in self.caches:  # a merged decoder returns its encoder's cache only the first time
                following[name] = outputs[self.caches[name]] if outputs[self.caches[name]].size else x
            elif name in self.masks:
                last = x[..., -1:, :].repeat(count, -2) if x.ndim > 2 and axis >= 0 else x
                following[name] = np.concatenate([last, np.full((*last.shape[:-1], count), x.max(), x.dtype)], -1)
            elif name in counts:
                following[name] = np.asarray(x + count, x.dtype)
            elif POSITIONS.search(name) and x.ndim and not type_of(x).is_float:
                following[name] = (x[..., -1:] + np.arange(1, count + 1)).astype(x.dtype)
            elif "use_cache" in name:
                following[name] = np.ones_like(x)
            elif axis >= 0:
                following[name] = _like(prompt[name], (*x.shape[:axis], count, *x.shape[axis + 1 :]), rng)
        return following


def _like(prompt: Array, shape: tuple[int, ...], rng: Generator) -> Array:
    """Draw further tokens, from the range of those in the prompt, or embeddings from its very values."""
    if type_of(prompt).is_float or prompt.dtype == bool:
        return store(rng.choice(prompt.ravel(), shape), type_of(prompt))
    return rng.integers(prompt.min(), prompt.max(), shape, prompt.dtype, endpoint=True)


def reads_lengths(graph: Graph) -> bool:
    """Tell whether the model's attention takes the lengths of its sequences, so that a mask cannot have gaps."""
    return any(node.op == GROUP_QUERY for node in graph.all_nodes())


def cache_outputs(graph: Graph) -> set[str]:
    """Find the caches that GroupQueryAttention returns. They may have room to spare, whose contents are open."""
    return {name for node in graph.nodes if node.op == GROUP_QUERY for name in node.outputs[1:3]}


def length_inputs(graph: Graph) -> set[str]:
    """Find the inputs that give GroupQueryAttention its lengths directly."""
    return {name for node in graph.nodes if node.op == GROUP_QUERY for name in node.inputs[5:7]} & graph.inputs.keys()


def agreeing_lengths(node: Node, shapes: Sequence[Sequence[Any]], graph: Graph, inputs: Arrays) -> dict[str, Array]:
    """Give the lengths that suit a GroupQueryAttention on these shapes. A cache grows, unless its length is fixed."""
    if node.op != GROUP_QUERY or len(node.outputs) < 2:
        return {}
    new, past = shapes[0][1], next((shape[2] for shape in shapes if len(shape) == 4), 0)
    declared = graph.outputs[node.outputs[1]].shape if node.outputs[1] in graph.outputs else None
    total = past if declared and declared[2:3] == (past,) else past + new
    wanted = zip(node.inputs[5:7], (total - 1, total), strict=False)
    return {name: np.full_like(inputs[name], n) for name, n in wanted if name in inputs}
