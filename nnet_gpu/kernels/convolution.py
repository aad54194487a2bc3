"""A convolution over any number of spatial axes, and its gradients.

x: (images, *inputs, channels); weight: (filters, *taps, channels); y: (images, *outputs, filters).
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from nnet_gpu.device import Array, module_of
from nnet_gpu.kernels import gemm
from nnet_gpu.kernels.geometry import (
    Geometry,
    add_windows,
    axis_constants,
    outputs_of,
    taps_of,
    windows,
)
from nnet_gpu.kernels.launcher import Twins, float_type, packed

SOURCE = Path(__file__).with_suffix(".cu")


@Twins
def forward(x: Array, weight: Array, bias: Array | None, geometry: Geometry, relu: bool) -> Array:
    y = np.matmul(_patches(x, geometry), _rows(weight).T, dtype=float_type(x, weight, bias))
    if bias is not None:
        y += bias
    if relu:
        np.maximum(y, 0, out=y)
    return y.reshape(len(x), *outputs_of(geometry), len(weight))


@Twins
def weight_grads(grad: Array, x: Array, geometry: Geometry) -> tuple[Array, Array]:
    """The gradients of the weights and of the bias."""
    pixels = grad.reshape(-1, grad.shape[-1])
    weight_grad = pixels.T @ _patches(x, geometry)
    bias_grad = np.ones(len(pixels), pixels.dtype) @ pixels  # Far quicker than a sum down columns.
    return weight_grad.reshape(grad.shape[-1], *taps_of(geometry), x.shape[-1]), bias_grad


@Twins
def input_grad(grad: Array, weight: Array, geometry: Geometry) -> Array:
    patch_grads = grad.reshape(-1, len(weight)) @ _rows(weight)
    if not geometry:
        return patch_grads
    shape = (len(grad), *outputs_of(geometry), *weight.shape[1:])
    return add_windows(patch_grads.reshape(shape), geometry)


def _patches(x: np.ndarray, geometry: Geometry) -> np.ndarray:
    """One row for each output pixel, holding all that its window covers."""
    if not geometry:
        return x
    return windows(x, geometry).reshape(-1, math.prod(taps_of(geometry)) * x.shape[-1])


def _rows(weight: np.ndarray) -> np.ndarray:
    return weight.reshape(len(weight), -1)


@forward.on_gpu
def _(x: Array, weight: Array, bias: Array | None, geometry: Geometry, relu: bool) -> Array:
    dtype = float_type(x, weight, bias)
    y = module_of(x).empty((len(x), *outputs_of(geometry), len(weight)), dtype)
    size = gemm.Size(math.prod(y.shape[:-1]), len(weight), math.prod(weight.shape[1:]))
    bias = None if bias is None else packed(bias, dtype)
    constants = _constants("Forward", weight, geometry, relu)
    gemm.run(SOURCE, size, packed(x, dtype), packed(weight, dtype), y, bias, **constants)
    return y


@weight_grads.on_gpu
def _(grad: Array, x: Array, geometry: Geometry) -> tuple[Array, Array]:
    xp, dtype, filters = module_of(x), grad.dtype, grad.shape[-1]
    weight_grad = xp.empty((filters, *taps_of(geometry), x.shape[-1]), dtype)
    bias_grad = xp.empty(filters, dtype)
    size = gemm.Size(filters, math.prod(weight_grad.shape[1:]) + 1, math.prod(grad.shape[:-1]))
    constants = _constants("WeightGrad", weight_grad, geometry)
    gemm.run(
        SOURCE, size, packed(grad), packed(x, dtype), weight_grad, None, bias_grad, **constants
    )
    return weight_grad, bias_grad


@input_grad.on_gpu
def _(grad: Array, weight: Array, geometry: Geometry) -> Array:
    channels = weight.shape[-1]
    shape = (len(grad), *(axis.inputs for axis in geometry), channels)
    x_grad = module_of(grad).empty(shape, grad.dtype)
    tap_gaps = [axis.stride // math.gcd(axis.stride, axis.dilation) for axis in geometry]
    taps_a_phase = [math.ceil(a.taps / gap) for a, gap in zip(geometry, tap_gaps, strict=True)]
    size = gemm.Size(
        m=len(grad) * math.prod(math.ceil(axis.inputs / axis.stride) for axis in geometry),
        n=channels,
        k=len(weight) * math.prod(taps_a_phase),
        slices=math.prod(axis.stride for axis in geometry),
    )
    constants = _constants("InputGrad", weight, geometry)
    gemm.run(SOURCE, size, packed(grad), packed(weight, grad.dtype), x_grad, **constants)
    return x_grad


def _constants(name: str, weight: Array, geometry: Geometry, relu: bool = False) -> dict[str, Any]:
    sizes = {"FILTERS": len(weight), "CHANNELS": weight.shape[-1]}
    return {"PASS": name, "RELU": relu} | sizes | axis_constants(geometry)
