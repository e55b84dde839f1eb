"""Products, norms and attention."""

from collections.abc import Sequence

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table, along, dtype_coded, require_float, widened


def _gemm(k: Kernels, node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
    require_float(k, node, a)
    a, b, alpha = a.T if node.get("transA") else a, b.T if node.get("transB") else b, node.get("alpha", 1.0)
    return alpha * (a @ b) if c is None else k.gemm(a, b, c, alpha, node.get("beta", 1.0))


def _batch_norm(
    k: Kernels, node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, ...]:
    epsilon, values = node.real("epsilon", 1e-5), widened(k, x)
    if x.ndim < 2 or not node.get("spatial", 1) or (node.opset < 14 and len(node.outputs) > 1):
        raise Unsupported("this form of BatchNormalization is not implemented")
    if not node.get("training_mode"):
        scale, bias, mean, variance = (along(1, x, widened(k, part)) for part in (scale, bias, mean, variance))
        return (k.cast((values - mean) / k.xp.sqrt(variance + epsilon) * scale + bias, x.dtype),)
    # torch's own running variance is the unbiased one, and ONNX's is not.
    axes, kept = (0, *range(2, x.ndim)), node.real("momentum", 0.9)
    moments = ((mean, k.xp.mean(values, axes)), (variance, k.xp.var(values, axes, correction=0)))
    running = [k.cast(kept * widened(k, old) + (1 - kept) * new, old.dtype) for old, new in moments]
    return k.batch_norm(x, scale, bias, epsilon), *running


def _fits_a_row(shape: Sequence[int], *parameters: Tensor) -> bool:
    """Tell whether a norm's parameters have the shape of what it normalises, as the frameworks' own take them."""
    return all(each is None or tuple(each.shape) == tuple(shape) for each in parameters)


def _layer_norm(k: Kernels, node: Node, x: Tensor, scale: Tensor, bias: Tensor = None) -> Tensor:
    row, epsilon = x.shape[node.get("axis", -1) :], node.real("epsilon", 1e-5)
    if _fits_a_row(row, scale, bias):
        y = k.layer_norm(x, len(row), scale, bias, epsilon)
    else:
        y = k.layer_norm(x, len(row), k.full(row, 1, x.dtype), None, epsilon) * scale
        y = y if bias is None else y + bias
    if len(node.outputs) == 1:
        return y
    wide, axes = k.cast(x, dtype_coded(k, node.get("stash_type"), k.xp.float32)), tuple(range(-len(row), 0))
    variance = k.xp.var(wide, axes, correction=0, keepdims=True)
    return y, k.xp.mean(wide, axes, keepdims=True), 1 / k.xp.sqrt(variance + epsilon)


def _rms_norm(k: Kernels, node: Node, x: Tensor, scale: Tensor) -> Tensor:
    row, epsilon = x.shape[node.get("axis", -1) :], node.real("epsilon", 1e-5)
    if _fits_a_row(row, scale) and scale.dtype == x.dtype:
        return k.rms_norm(x, len(row), scale, epsilon)
    return k.cast(k.rms_norm(x, len(row), k.full(row, 1, x.dtype), epsilon), scale.dtype) * scale


def _group_norm(k: Kernels, node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    if scale.shape[0] != x.shape[1]:
        raise Unsupported("a scale for each group is not implemented")
    return k.group_norm(x, node.get("num_groups", x.shape[1]), scale, bias, node.real("epsilon", 1e-5))


def _attention(
    k: Kernels, node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Tensor = None, *absent: None
) -> Tensor:
    if is_flat := query.ndim == 3:
        query, key, value = (
            k.permute(x.reshape(*x.shape[:2], node.get(heads), x.shape[2] // node.get(heads)), (0, 2, 1, 3))
            for x, heads in ((query, "q_num_heads"), (key, "kv_num_heads"), (value, "kv_num_heads"))
        )
    if mask is not None:
        mask = k.xp.broadcast_to(mask, (*query.shape[:3], key.shape[2]))
    y = k.attention(query, key, value, mask, bool(node.get("is_causal")), node.get("scale"))
    return k.permute(y, (0, 2, 1, 3)).reshape(y.shape[0], y.shape[2], y.shape[1] * y.shape[3]) if is_flat else y


def needs_its_body(node: Node, shapes: Sequence[Sequence[int] | None], types: Sequence[int]) -> bool:
    """Tell whether a node must be replaced by ONNX's function body, since the framework's operator lacks its form."""
    if node.op != "Attention":
        return False
    is_plain = node.attributes.keys() <= {"is_causal", "scale", "q_num_heads", "kv_num_heads"}
    is_plain &= not any((*node.inputs[4:], *node.outputs[1:])) and not (node.get("is_causal") and any(node.inputs[3:]))
    return not (is_plain and shapes[0] and shapes[1] == shapes[2] and len(set(filter(None, types))) == 1)


def _einsum(k: Kernels, node: Node, *operands: Tensor) -> Tensor:
    wide = [each if k.is_float(each) else k.cast(each, k.xp.int64) for each in operands]  # as torch sums integers
    return k.cast(k.xp.einsum(node.get("equation").decode().replace(" ", ""), *wide), operands[0].dtype)


OPERATORS: Table = {
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "MatMul": lambda k, node, a, b: a @ b,
    "RMSNormalization": _rms_norm,
}
