"""Convolutions, dense products and matrix products."""

import math
from typing import Any

import numpy as np

from nnet_gpu import streams
from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels import convolution
from nnet_gpu.kernels import matmul as matmul_kernels
from nnet_gpu.kernels.activations import relu_grad
from nnet_gpu.kernels.geometry import Geometry, Padding, Sizes, slide
from nnet_gpu.ops.elementwise import unbroadcast


class Convolution(Op):
    """y = activation(x ⋆ w + b), over any number of spatial axes. With none it is a dense layer.

    The bias and the ReLU belong to this op so that the product's kernel can apply them.
    """

    def __init__(self, geometry: Geometry, activation: str | None) -> None:
        self.geometry, self.relu = geometry, check_activation(activation) == "relu"

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Array:
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"the bias must have shape {weight.shape[:1]}, not {bias.shape}.")
        self.x, self.weight = x, weight
        self.y = convolution.forward(x, weight, bias, self.geometry, self.relu)
        return self.y

    def backward(self, grad: Array) -> tuple[Any, Any, Any]:
        if self.relu:
            grad = relu_grad(grad, self.y)
        x_grad = weight_grad = bias_grad = None
        if any(self.needs_grad[1:]):
            # Only the optimizer waits for these, so the backward pass goes on beside them.
            branch = streams.fork(convolution.weight_grads, grad, self.x, self.geometry)
            weight_grad, bias_grad = branch.split()
        if self.needs_grad[0]:
            x_grad = convolution.input_grad(grad, self.weight, self.geometry)
        return x_grad, weight_grad, bias_grad


class Matmul(Op):
    """y = a b, for stacks of matrices that broadcast."""

    def forward(self, a: Array, b: Array) -> Array:
        self.a, self.b = a, b
        return matmul_kernels.matmul(a, b)

    def backward(self, grad: Array) -> tuple[Array | None, Array | None]:
        a, b, product = self.a, self.b, matmul_kernels.matmul
        return (
            unbroadcast(product(grad, b.swapaxes(-1, -2)), a.shape) if self.needs_grad[0] else None,
            unbroadcast(product(a.swapaxes(-1, -2), grad), b.shape) if self.needs_grad[1] else None,
        )


def check_activation(activation: str | None) -> str | None:
    if activation not in (None, "relu"):
        raise ValueError(
            f'activation must be "relu" or None, not {activation!r}. Apply any other afterwards.'
        )
    return activation


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    activation: str | None = None,
) -> Tensor:
    """y[n, i, j, f] = b[f] + Σ x[n, i·stride + u·dilation, j·stride + v·dilation, c] w[f, u, v, c]

    x: (batch, height, width, channels), padded with zeros; weight: (filters, height, width,
    channels). `padding` is a number, one for each axis, a (before, after) pair for each axis,
    "valid", or "same", which gives ⌈size / stride⌉ outputs and puts an odd zero at the end.
    """
    x, weight = as_tensor(x), as_tensor(weight)
    if x.ndim != 4 or weight.ndim != 4 or x.shape[3] != weight.shape[3]:
        raise ValueError(
            f"conv2d got images of shape {x.shape} and weights of shape {weight.shape}. It needs "
            "(batch, height, width, channels) and (filters, height, width, channels), with the "
            "same number of channels."
        )
    geometry = slide(x.shape[1:3], weight.shape[1:3], stride, padding, dilation)
    return Convolution(geometry, activation)(x, weight, bias)


def linear(x: Any, weight: Any, bias: Any = None, activation: str | None = None) -> Tensor:
    """y = x wᵀ + b, with x: (…, inputs) and weight: (outputs, inputs)."""
    x, weight = as_tensor(x), as_tensor(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"a dense product got an input of shape {x.shape} and weights of shape {weight.shape}. "
            "It needs (…, inputs) and (outputs, inputs), with the same number of inputs."
        )
    product = Convolution((), activation)
    if x.ndim == 2:
        return product(x, weight, bias)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return product(rows, weight, bias).reshape((*x.shape[:-1], len(weight)))


def matmul(a: Any, b: Any) -> Tensor:
    """a @ b, by NumPy's rules."""
    a, b = as_tensor(a), as_tensor(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(
            f"cannot multiply shapes {a.shape} and {b.shape}: "
            "the first must have as many columns as the second has rows."
        )
    if b.ndim == 1:
        return matmul(a, b[:, np.newaxis])[..., 0]
    if a.ndim == 1:
        return matmul(a[np.newaxis], b)[..., 0, :]
    return Matmul()(a, b)
