"""The same values in another arrangement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array
from nnet_gpu.operators import Axes
from nnet_gpu.ops.arithmetic import unbroadcast


class Reshape(Op):
    may_be_view = True

    def __init__(self, shape: int | Sequence[int]) -> None:
        self.shape = shape

    def forward(self, x: Array) -> Array:
        self.before = x.shape
        return x.reshape(self.shape)

    def backward(self, grad: Array) -> Array:
        return grad.reshape(self.before)


class Transpose(Op):
    may_be_view = True

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def forward(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, grad: Array) -> Array:
        return grad.transpose([self.axes.index(axis) for axis in range(grad.ndim)])


class BroadcastTo(Op):
    may_be_view = True

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def forward(self, x: Array) -> Array:
        self.before = x.shape
        return self.xp.broadcast_to(x, self.shape)

    def backward(self, grad: Array) -> Array:
        return unbroadcast(grad, self.before)


class Convert(Op):
    may_be_view = True

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    def forward(self, x: Array) -> Array:
        return x.astype(self.dtype, copy=False)

    def backward(self, grad: Array) -> Array:
        return grad  # The backward pass gives each gradient its tensor's dtype.


def reshape(x: Any, shape: int | Sequence[int]) -> Tensor:
    """The elements in the same order. One size may be −1, for what is left."""
    return Reshape(shape)(x)


def transpose(x: Any, axes: int | Sequence[int] | None = None) -> Tensor:
    """The axes in the order given, or reversed."""
    x = as_tensor(x)
    return Transpose(normalize_axis_tuple(range(x.ndim)[::-1] if axes is None else axes, x.ndim))(x)


def swapaxes(x: Any, first: int, second: int) -> Tensor:
    """Two axes exchanged."""
    axes = list(range(as_tensor(x).ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(x, axes)


def squeeze(x: Any, axis: Axes = None) -> Tensor:
    """Without these axes of size 1, or without all such."""
    return reshape(x, _shaped_like(x).squeeze(axis).shape)


def expand_dims(x: Any, axis: int | tuple[int, ...]) -> Tensor:
    """With new axes of size 1 at these places."""
    return reshape(x, np.expand_dims(_shaped_like(x), axis).shape)


def broadcast_to(x: Any, shape: Sequence[int]) -> Tensor:
    """Repeated along its axes of size 1, and along new ones in front."""
    return BroadcastTo(shape)(x)


def astype(x: Any, dtype: Any) -> Tensor:
    """The values as `dtype`. Only floats keep a gradient."""
    return Convert(dtype)(x)


def _shaped_like(x: Any) -> np.ndarray:
    """An array that takes no memory, on which NumPy can work a shape out."""
    return np.broadcast_to(0, as_tensor(x).shape)
