"""The com.microsoft operators that optimised transformers use, as ONNX functions. Nothing here imports onnxruntime.

MatMulNBits has a record among the harness's own operators. All are generated for onnxruntime and OpenVINO, in float32
and float16. A `com.microsoft` node is invalid if its schema or onnxruntime's kernel forbids its types, shapes or
attributes, or the values of its lengths, masks and indices. For example, a head of GroupQueryAttention has a multiple
of 8 elements, and `seqlens_k` is below `total_sequence_length`.

- GroupQueryAttention: A window counts the query's own token. The rows of padding, and the spare room of a cache, may
  hold anything. A quantised or sliding cache, and `query_seqlens`, have no rule.
- MatMulNBits with an `accuracy_level` of 2 to 4: Each element of A may move by one step of float16, of bfloat16, or of
  int8 in blocks of `block_size`. Those bounds are wide, so the result is also held to the noise that this gives. The
  schema names no rounding, so one that truncates passes.
- MoE and QMoE: The router's values are logits, and a tie leaves its token open. Gelu may have either form. QMoE's
  weights are integers in the raw layout, which CUDA's kernel needs `weights_prepacked=0` for. The sparse mixer and
  `router_weights` have no rule.
- The mean that SkipSimplifiedLayerNormalization saves: It is the true mean, or zero.
- MatMulNBits with an empty B: It gives its bias, or zeros.
- EmbedLayerNormalization's mask index: The schema says "position of first 0 in mask, or number of words". If a 1
  follows a 0 those differ, and either passes, as does a number between them. Without a mask, any from 0 to the
  sequence's length does.
"""

from graphcert_backends.microsoft import attention, embeddings, experts, layers, products

OPERATORS = [each for module in (attention, embeddings, experts, layers, products) for each in module.OPERATORS]
