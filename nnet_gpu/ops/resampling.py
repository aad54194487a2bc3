"""Smaller and larger images, of shape (batch, *size, channels) with one to three spatial axes."""

import functools
from typing import Any

from nnet_gpu import device
from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels import pooling as kernels
from nnet_gpu.kernels.geometry import Geometry, Padding, Sizes, for_each_axis, slide
from nnet_gpu.kernels.launcher import float_type
from nnet_gpu.ops.products import linear
from nnet_gpu.ops.shapes import broadcast_to, expand_dims


class Pool(Op):
    def __init__(self, geometry: Geometry, maximum: bool) -> None:
        self.geometry, self.maximum = geometry, maximum

    def forward(self, x: Array) -> Array:
        y, self.winners = kernels.pool(x, self.geometry, self.maximum)
        return y

    def backward(self, grad: Array) -> Array:
        return kernels.pool_grad(grad, self.winners, self.geometry)


def pool(
    rank: int,
    maximum: bool,
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
) -> Tensor:
    """y[n, i, c] = the maximum, or the mean, over taps t of x[n, i · stride + t, c]

    The stride is by default the kernel size. Padding never wins a maximum, and counts as zeros in a
    mean. The first maximum of a window gets all its gradient.
    """
    x = as_tensor(x)
    if x.ndim != rank + 2:
        raise ValueError(f"expected (batch, {rank} spatial axes, channels), not {x.shape}.")
    kernel = for_each_axis("kernel_size", kernel_size, rank)
    geometry = slide(x.shape[1:-1], kernel, kernel if stride is None else stride, padding, 1)
    if any(max(axis.before, axis.after) >= axis.taps for axis in geometry):
        raise ValueError(
            f"padding of {padding} leaves a window empty. Keep it below the kernel size."
        )
    return Pool(geometry, maximum)(x)


def _pool_for(rank: int, maximum: bool) -> functools.partial[Tensor]:
    function = functools.partial(pool, rank, maximum)
    function.__doc__ = pool.__doc__
    return function


max_pool1d, max_pool2d, max_pool3d = (_pool_for(rank, maximum=True) for rank in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_pool_for(rank, maximum=False) for rank in (1, 2, 3))


def upsample(x: Any, scale: Sizes = 2, mode: str = "nearest") -> Tensor:
    """Each size times a whole number: y[n, i, c] = x[n, ⌊i / scale⌋, c].

    The mode "linear" (bilinear, on two axes) interpolates at (i + ½) / scale − ½.
    """
    x = as_tensor(x)
    if mode not in ("nearest", "linear", "bilinear", "trilinear"):
        raise ValueError(f'mode must be "nearest" or "linear", not {mode!r}.')
    if x.ndim < 3:
        raise ValueError(f"expected (batch, *size, channels), not {x.shape}.")
    for axis, factor in enumerate(for_each_axis("scale", scale, x.ndim - 2), start=1):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if mode == "nearest":
            x = broadcast_to(expand_dims(x, axis + 1), (*before, size, factor, *after))
            x = x.reshape(*before, size * factor, *after)
        else:
            x = linear(x.swapaxes(axis, -1), _interpolation(x, size, factor)).swapaxes(axis, -1)
    return x


def _interpolation(like: Tensor, size: int, factor: int) -> Tensor:
    """(size · factor, size): each row weighs the two inputs on either side of its output."""
    xp, dtype = device.module_of(like.data), float_type(like)
    places = (xp.arange(size * factor, dtype=dtype) + 0.5) / factor - 0.5
    places = xp.minimum(xp.maximum(places, 0), size - 1)
    return Tensor.wrap(xp.maximum(1 - xp.abs(places[:, None] - xp.arange(size, dtype=dtype)), 0))
