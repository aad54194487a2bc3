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
)
from nnet_gpu.kernels.launcher import Twins, float_type, packed
from nnet_gpu.kernels.patches import is_sparse, nonzero_patches, patches_of
from nnet_gpu.precisions import rounded

SOURCE = Path(__file__).with_suffix(".cu")


@Twins
def forward(
    x: Array,
    weight: Array,
    bias: Array | None,
    geometry: Geometry,
    relu: bool,
    kept: list | None = None,
) -> Array:
    """NumPy may leave patches in `kept`, so that `weight_grads` need not find them again."""
    dtype = float_type(x, weight, bias)
    x, weight = rounded(x, dtype), rounded(weight, dtype)
    if not geometry:
        return _finish(np.matmul(x, weight.T, dtype=dtype), bias, relu)
    y = np.empty((len(x), *outputs_of(geometry), len(weight)), dtype)
    pixels, filters = _pixels(y), _rows(weight).T
    if is_sparse(x):
        # What a patch of zeros gives is worked out too, since 0 · ∞ is not 0.
        zeros = np.zeros((y.shape[-2], len(filters)), dtype)
        y[...] = _finish(zeros @ filters, bias, relu)
        rows, patches = nonzero_patches(x, geometry)
        pixels[rows] = _finish(np.matmul(patches, filters, dtype=dtype), bias, relu)
        if kept is not None:
            kept.append((rows, patches))
    else:
        for part, patches in patches_of(x, geometry):
            _finish(np.matmul(patches, filters, out=pixels[part], dtype=dtype), bias, relu)
    return y


@Twins
def weight_grads(
    grad: Array, x: Array, geometry: Geometry, kept: list | None = None
) -> tuple[Array, Array]:
    """The gradients of the weights and of the bias."""
    grad, x = rounded(grad, grad.dtype), rounded(x, grad.dtype)
    if not geometry:
        return grad.T @ x, np.add.reduce(grad)
    weight_grad = np.zeros((grad.shape[-1], *taps_of(geometry), x.shape[-1]), grad.dtype)
    pixels = _pixels(grad)
    for rows, patches in kept or patches_of(x, geometry):
        _rows(weight_grad)[...] += pixels[rows].T @ patches
    # Far quicker than a sum down so many short rows.
    return weight_grad, np.ones(len(pixels), pixels.dtype) @ pixels


@Twins
def input_grad(grad: Array, weight: Array, geometry: Geometry, gate: Array | None = None) -> Array:
    """With a `gate`, the gradient is kept only where that is above 0, as a ReLU would have it."""
    grad, weight = rounded(grad, grad.dtype), rounded(weight, grad.dtype)

    def grads_at(taps: tuple[slice, ...]) -> np.ndarray:
        part = weight[:, *taps]
        return (_pixels(grad) @ _rows(part)).reshape(grad.shape[:-1] + part.shape[1:])

    x_grad = add_windows(grads_at, geometry) if geometry else grad @ weight
    if gate is not None:
        x_grad *= gate > 0
    return x_grad


def _finish(y: np.ndarray, bias: np.ndarray | None, relu: bool) -> np.ndarray:
    if bias is not None:
        y += bias
    if relu:
        np.maximum(y, np.zeros(y.shape[-1], y.dtype), out=y)  # Twice as fast as with a lone 0.
    return y


def _pixels(images: np.ndarray) -> np.ndarray:
    return images.reshape(-1, images.shape[-1])


def _rows(weight: np.ndarray) -> np.ndarray:
    return weight.reshape(len(weight), -1)


@forward.on_gpu
def _(
    x: Array,
    weight: Array,
    bias: Array | None,
    geometry: Geometry,
    relu: bool,
    kept: list | None = None,
) -> Array:
    dtype = float_type(x, weight, bias)
    y = module_of(x).empty((len(x), *outputs_of(geometry), len(weight)), dtype)
    size = gemm.Size(math.prod(y.shape[:-1]), len(weight), math.prod(weight.shape[1:]))
    bias = None if bias is None else packed(bias, dtype)
    constants = _constants("Forward", weight, geometry, relu)
    gemm.run(SOURCE, size, packed(x, dtype), packed(weight, dtype), y, bias, **constants)
    return y


@weight_grads.on_gpu
def _(grad: Array, x: Array, geometry: Geometry, kept: list | None = None) -> tuple[Array, Array]:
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
def _(grad: Array, weight: Array, geometry: Geometry, gate: Array | None = None) -> Array:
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
    weight, gate = packed(weight, grad.dtype), None if gate is None else packed(gate, grad.dtype)
    gemm.run(SOURCE, size, packed(grad), weight, x_grad, gate=gate, **constants)
    return x_grad


def _constants(name: str, weight: Array, geometry: Geometry, relu: bool = False) -> dict[str, Any]:
    sizes = {"FILTERS": len(weight), "CHANNELS": weight.shape[-1]}
    return {"PASS": name, "RELU": relu} | sizes | axis_constants(geometry)
