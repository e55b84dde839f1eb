"""Quantised products through torchao, and Kahan's sum through optimi."""

from typing import Any

import optimi
import torch
from torch.nn import functional
from torchao.float8.float8_training_tensor import LinearMMConfig, hp_tensor_and_scale_to_float8
from torchao.float8.float8_utils import amax_to_scale
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, f32_to_f4_unpacked
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

from graphcert import Float8Scaling, Microscaling, Unsupported
from graphcert_backends.frameworks.kernels import Tensor


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """A product of matrices whose gradients pass straight through the quantisation."""

    @staticmethod
    def forward(context: Any, how: Float8Scaling | Microscaling, x: Tensor, w: Tensor) -> Tensor:
        context.how = how
        context.save_for_backward(x, w)
        return _rows(how, x) @ _rows(how, w.T).T

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[None, Tensor, Tensor]:
        how, (x, w) = context.how, context.saved_tensors
        return None, _rows(how, dy, True) @ _rows(how, w).T, _rows(how, x.T) @ _rows(how, dy.T, True).T


def product(how: Float8Scaling | Microscaling, x: Tensor, w: Tensor) -> Tensor:
    if isinstance(how, Float8Scaling) and how.history:
        raise Unsupported("torchao has no delayed scaling")
    return _Product.apply(how, x, w)


def _rows(how: Float8Scaling | Microscaling, x: Tensor, is_gradient: bool = False) -> Tensor:
    """Return the matrix after quantisation, with any blocks along its rows."""
    if isinstance(how, Float8Scaling):
        dtype = torch.float8_e5m2 if is_gradient else torch.float8_e4m3fn
        peak = x.abs().max().float().clamp(min=2.0**-100)
        lift = 2.0**61 if peak < 1e-12 else 1.0  # over torchao's own least amax
        scale = amax_to_scale(peak * lift, dtype, how.power_of_two) * lift * 2.0**-how.margin
        scale = scale if x.isfinite().all() else torch.ones_like(scale)  # torchao's own would be 0
        return hp_tensor_and_scale_to_float8(x, scale, dtype, LinearMMConfig()).to_original_precision()
    length, size = x.shape[1], 16 if how.format == "nvfp4" else 32
    padded = functional.pad(x, (0, -length % size)).contiguous()
    if how.format == "nvfp4":
        return _nvfp4(padded, size)[:, :length] if x.any() else x  # of zeros, torchao makes NaN
    dtype = torch.float8_e4m3fn if how.format == "mxfp8" else torch.float4_e2m1fn_x2
    rule = ScaleCalculationMode.RCEIL if how.round_up else ScaleCalculationMode.FLOOR
    return MXTensor.to_mx(padded, dtype, size, rule).dequantize(torch.float32)[:, :length]


def _nvfp4(x: Tensor, size: int) -> Tensor:
    """Quantise through torchao, but redo the blocks whose scale it raises to 2^-6, the least normal E4M3."""
    unit, blocks = per_tensor_amax_to_scale(x.abs().max()), x.reshape(-1, size).float()
    usual = NVFP4Tensor.to_nvfp4(x, size, unit).dequantize(torch.float32).reshape(blocks.shape)
    scales = (blocks.abs().amax(1, keepdim=True) / 6 / unit).to(torch.float8_e4m3fn).float()
    codes = f32_to_f4_unpacked((blocks / unit / scales.where(scales > 0, 1)).clamp(-6, 6))
    return torch.where(scales < 2.0**-6, f4_unpacked_to_f32(codes) * scales * unit, usual).reshape(x.shape)


def compensated(weight: Tensor, rest: Tensor, updated: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next 16-bit weight and its compensation. optimi's SGD, at a rate of 1, steps to `updated`."""
    parameter = weight.clone()
    parameter.grad = (weight.float() - updated).to(weight.dtype)
    optim = optimi.SGD([parameter], lr=1, momentum=0, kahan_sum=True, foreach=False)
    optim.state[parameter] = {"exp_avg": None, "kahan_comp": rest.clone()}
    optim.step()
    return parameter, optim.state[parameter]["kahan_comp"]
