"""Layers that steady training. Each keeps its input's shape."""

import math

import numpy as np

from nnet_gpu import ops
from nnet_gpu.autograd import Tensor
from nnet_gpu.layers.weights import check_sizes
from nnet_gpu.module import Module
from nnet_gpu.variables import Buffer, Parameter


class Dropout(Module):
    """y = 0 with probability p, and else x / (1 − p). In eval mode, y = x."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p is the chance of dropping a value, from 0 to 1, not {p}.")
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return x * (ops.rand(x.shape) >= self.p) / (1 - self.p or 1)


class Normalization(Module):
    def __init__(self, shape: tuple[int, ...], eps: float, affine: bool) -> None:
        check_sizes(self, *shape)
        self.shape, self.eps = shape, eps
        self.weight = Parameter(np.ones(shape, np.float32)) if affine else None
        self.bias = Parameter(np.zeros(shape, np.float32)) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-len(self.shape) :] != self.shape:
            raise ValueError(f"expected an input of shape (…, {', '.join(map(str, self.shape))}).")
        y = self.standardize(x)
        return y if self.weight is None else y * self.weight + self.bias

    def standardize(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class LayerNorm(Normalization):
    """y = (x − mean) / √(variance + ε) · weight + bias, over the last axes of x: (…, *shape)."""

    def __init__(
        self, shape: int | tuple[int, ...], eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__(tuple(np.atleast_1d(shape).tolist()), eps, affine)

    def standardize(self, x: Tensor) -> Tensor:
        return ops.standardize(x, tuple(range(-len(self.shape), 0)), self.eps)


class BatchNorm(Normalization):
    """y = (x − mean) / √(variance + ε) · weight + bias, by channel, for x: (batch, …, channels).

    Training uses the batch's mean and variance, and moves the running ones `momentum` of the way to
    them, the variance unbiased. Eval mode uses the running ones.
    """

    def __init__(
        self, channels: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        super().__init__((channels,), eps, affine)
        self.momentum = momentum
        self.running_mean = Buffer(np.zeros(channels, np.float32))
        self.running_var = Buffer(np.ones(channels, np.float32))

    def standardize(self, x: Tensor) -> Tensor:
        if not self.training:
            return (x - self.running_mean) / ops.sqrt(self.running_var + self.eps)
        if math.prod(x.shape[:-1]) < 2:
            raise ValueError(
                "training expects more than one value for each channel. "
                "Use a larger batch, drop_last=True, or eval mode."
            )
        axes, batch = tuple(range(x.ndim - 1)), x.detach()
        statistics = batch.mean(axes), batch.var(axes, ddof=1)
        for running, new in zip((self.running_mean, self.running_var), statistics, strict=True):
            running.assign(running + self.momentum * (new - running))
        return ops.standardize(x, axes, self.eps)
