"""What makes a Tensor feel like an array: its attributes, and `ops` as operators and methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

import nnet_gpu  # The ops are built on Tensor, so they are looked up only when called.
from nnet_gpu import device

if TYPE_CHECKING:
    from nnet_gpu.autograd import Tensor

Axes = int | tuple[int, ...] | None


class Operators:
    data: device.Array
    requires_grad: bool

    # Makes `array * tensor` come to __rmul__, where NumPy would loop over the tensor.
    __array_ufunc__ = None
    __hash__ = object.__hash__

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def item(self) -> Any:
        return nnet_gpu.to_numpy(self).item()

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        return bool(nnet_gpu.to_numpy(self))

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Tensor]:
        # CuPy wraps an index that is out of range, so Python's fallback might never stop.
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(nnet_gpu.to_numpy(self), dtype)

    def __repr__(self) -> str:
        values = np.array2string(device.to_host(self.data), separator=", ")
        tracked = ", requires_grad=True" if self.requires_grad else ""
        return f"{type(self).__name__}({values}, dtype={self.dtype}{tracked})"

    def __add__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.add(self, other)

    def __radd__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.add(other, self)

    def __sub__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.subtract(self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.subtract(other, self)

    def __mul__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.multiply(self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.multiply(other, self)

    def __truediv__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.divide(other, self)

    def __pow__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.power(self, other)

    def __rpow__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.power(other, self)

    def __matmul__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.matmul(other, self)

    def __neg__(self) -> Tensor:
        return nnet_gpu.ops.multiply(self, -1)

    def __abs__(self) -> Tensor:
        return nnet_gpu.ops.abs(self)

    def __lt__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.less(self, other)

    def __le__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.less_equal(self, other)

    def __gt__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.greater(self, other)

    def __ge__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.greater_equal(self, other)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return nnet_gpu.ops.equal(self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return nnet_gpu.ops.not_equal(self, other)

    def __and__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.logical_and(self, other)

    def __or__(self, other: Any) -> Tensor:
        return nnet_gpu.ops.logical_or(self, other)

    def __invert__(self) -> Tensor:
        return nnet_gpu.ops.logical_not(self)

    def __getitem__(self, key: Any) -> Tensor:
        return nnet_gpu.ops.index(self, key)

    def gather(self, axis: int, index: Any) -> Tensor:
        return nnet_gpu.ops.gather(self, axis, index)

    def clamp(self, min: float | None = None, max: float | None = None) -> Tensor:
        return nnet_gpu.ops.clamp(self, min, max)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return nnet_gpu.ops.sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return nnet_gpu.ops.mean(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return nnet_gpu.ops.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return nnet_gpu.ops.min(self, axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return nnet_gpu.ops.argmax(self, axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Tensor:
        return nnet_gpu.ops.var(self, axis, keepdims, ddof)

    def std(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Tensor:
        return nnet_gpu.ops.std(self, axis, keepdims, ddof)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return nnet_gpu.ops.argmin(self, axis, keepdims)

    def astype(self, dtype: Any) -> Tensor:
        return nnet_gpu.ops.astype(self, dtype)

    def squeeze(self, axis: Axes = None) -> Tensor:
        return nnet_gpu.ops.squeeze(self, axis)

    def swapaxes(self, first: int, second: int) -> Tensor:
        return nnet_gpu.ops.swapaxes(self, first, second)

    def reshape(self, *shape: Any) -> Tensor:
        return nnet_gpu.ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        return nnet_gpu.ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Tensor:
        return nnet_gpu.ops.transpose(self)
