"""The same values in another arrangement."""

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array


class Reshape(Op):
    def __init__(self, shape: int | Sequence[int]) -> None:
        self.shape = shape

    def forward(self, x: Array) -> Array:
        self.before = x.shape
        return x.reshape(self.shape)

    def backward(self, grad: Array) -> Array:
        return grad.reshape(self.before)


class Transpose(Op):
    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def forward(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, grad: Array) -> Array:
        return grad.transpose([self.axes.index(axis) for axis in range(grad.ndim)])


def reshape(x: Any, shape: int | Sequence[int]) -> Tensor:
    return Reshape(shape)(x)


def transpose(x: Any, axes: int | Sequence[int] | None = None) -> Tensor:
    """The axes in the order given, or reversed."""
    x = as_tensor(x)
    return Transpose(normalize_axis_tuple(range(x.ndim)[::-1] if axes is None else axes, x.ndim))(x)
