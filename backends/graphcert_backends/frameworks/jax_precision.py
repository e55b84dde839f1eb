"""Products in FP8 through Flax's `fp8_ops`, and in MX blocks through gfloat."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

import gfloat
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen import fp8_ops
from gfloat import formats

from graphcert import Float8Scaling, Microscaling, Program, Unsupported
from graphcert_backends.frameworks.kernels import Array, Tensor

_TYPES = {"input": jnp.float8_e4m3fn, "weight": jnp.float8_e4m3fn, "gradient": jnp.float8_e5m2}
_ELEMENTS = {"mxfp8": formats.format_info_ocp_e4m3, "mxfp4": formats.format_info_ocp_e2m1}


def products(program: Program, scales: Mapping[str, Tensor]) -> dict[str, Callable[[Tensor, Tensor], Tensor]]:
    """Return a function for each quantised product.

    As in Flax, what the state needs travels as a gradient: that of a delayed scale is its tensor's amax.
    """
    how = program.quantization
    if isinstance(how, Microscaling) and (how.round_up or how.format not in _ELEMENTS):
        raise Unsupported("gfloat has only the MX formats, under the floor rule")
    return {
        result: partial(_product, how, {role: scales.get(f"float8/{result}/{role}/scale") for role in _TYPES})
        for result in program.quantized_products()
    }


def moved_on(program: Program, state: Mapping[str, Tensor], peaks: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the scales and histories after a micro-batch. Flax keeps a history one rotation behind."""
    how, new = program.quantization, {}
    assert isinstance(how, Float8Scaling)
    for result, role in product(program.quantized_products(), _TYPES):
        scale, history = (f"float8/{result}/{role}/{each}" for each in ("scale", "history"))
        filled = fp8_ops.compute_amax_history(peaks[scale], jnp.roll(state[history], 1))
        new[scale] = _scale(how, role, peaks[scale] if how.most_recent else filled.max(), state[scale])
        rotated = fp8_ops.compute_amax_history(jnp.zeros(()), filled)
        new[history] = jnp.where(how.rotates_on_zero | (peaks[scale] > 0), rotated, state[history])
    return new


def _amax(x: Tensor) -> Tensor:
    return jnp.where(jnp.isnan(x), jnp.inf, jnp.abs(x)).max()


def _scale(how: Float8Scaling, role: str, peak: Tensor, old: Tensor) -> Tensor:
    """Compute the FP8 scale for this peak. Flax's own scale is the inverse."""
    top = fp8_ops.get_fp8_max(_TYPES[role], jnp.float32)
    inverse = fp8_ops.compute_scale(peak, jnp.float32(jnp.nan), top, how.margin)
    scale = jnp.ldexp(jnp.float32(0.5), jnp.frexp(top / peak)[1] - how.margin) if how.power_of_two else 1 / inverse
    return jnp.where(jnp.isnan(inverse), old, scale)


def _blocks(how: Microscaling, x: Array) -> Array:
    element, (count, length) = _ELEMENTS[how.format], x.shape
    blocks = np.pad(np.asarray(x, np.float64), [(0, 0), (0, -length % 32)]).reshape(-1, 32)
    scales = np.array([[gfloat.compute_scale_amax(element.emax, each)] for each in blocks])
    with np.errstate(invalid="ignore"):
        rounded: Array = gfloat.round_ndarray(element, blocks / scales, sat=True) * scales
    return rounded.reshape(count, -1)[:, :length].astype(np.float32)


def _rows(how: Float8Scaling | Microscaling, scales: Mapping[str, Tensor], role: str, x: Tensor) -> Tensor:
    """Return the matrix after quantisation, with any blocks along its rows."""
    if isinstance(how, Microscaling):
        return jax.pure_callback(partial(_blocks, how), jax.ShapeDtypeStruct(x.shape, x.dtype), x)
    scale = scales[role] if how.history else _scale(how, role, _amax(x), jnp.float32(1))
    # Or else XLA drops the pair of casts.
    quantized = jax.lax.optimization_barrier(fp8_ops.quantize(x, _TYPES[role], 1 / scale, jnp.float32))
    return fp8_ops.dequantize(quantized, jnp.float32, 1 / scale)


def _forward(how: Float8Scaling | Microscaling, scales: Mapping[str, Tensor], x: Tensor, w: Tensor) -> Tensor:
    return _rows(how, scales, "input", x) @ _rows(how, scales, "weight", w.T).T, (scales, x, w)


def _backward(how: Float8Scaling | Microscaling, kept: Tensor, dy: Tensor) -> Tensor:
    (scales, x, w), rows = kept, partial(_rows, how, kept[0])
    peaks = {role: None if scales[role] is None else _amax(each) for role, each in zip(_TYPES, (x, w, dy), strict=True)}
    return peaks, rows("gradient", dy) @ rows("weight", w).T, rows("input", x.T) @ rows("gradient", dy.T).T


_product = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0,))
_product.defvjp(_forward, _backward)
