"""Picking elements out. An element that is picked twice gets both gradients."""

import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nnet_gpu import device
from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels import indexing as kernels


class Index(Op):
    def __init__(self, key: tuple[Any, ...]) -> None:
        self.key = key

    def forward(self, x: Array) -> Array:
        self.shape = x.shape
        return x[self.key]

    def backward(self, grad: Array) -> Array:
        if any(map(device.is_array, self.key)):
            size = math.prod(self.shape)
            places = self.xp.arange(size).reshape(self.shape)[self.key]
            return kernels.scatter_add(grad, places, size).reshape(self.shape)
        x_grad = self.xp.zeros(self.shape, grad.dtype)
        x_grad[self.key] = grad
        return x_grad


class Gather(Op):
    """On arrays folded to three axes: y[i, j, k] = x[i, picks[i, j, k], k]"""

    def __init__(self, picks: Array) -> None:
        self.picks = picks

    def forward(self, x: Array) -> Array:
        self.length = x.shape[1]
        return kernels.gather(x, self.picks)

    def backward(self, grad: Array) -> Array:
        return kernels.gather_grad(grad, self.picks, self.length)


def index(x: Any, key: Any) -> Tensor:
    """x[key], by NumPy's rules."""
    x = as_tensor(x)
    xp = device.module_of(x.data)
    parts = key if isinstance(key, tuple) else (key,)
    return Index(tuple(p if _is_basic(p) else _as_indices(xp, p, "iub") for p in parts))(x)


def gather(x: Any, axis: int, index: Any) -> Tensor:
    """Pick along one axis: for axis 1, y[i, j] = x[i, index[i, j]].

    `index` has the shape of `x`, but for its length along `axis`. An index out of range raises
    on the CPU. A GPU cannot raise, and gives NaN.
    """
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    picks = _as_indices(device.module_of(x.data), index, "iu")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if picks.ndim != x.ndim or (picks.shape[:axis], picks.shape[axis + 1 :]) != (before, after):
        wanted = ", ".join(map(str, (*before, "any", *after)))
        raise ValueError(
            f"gather along axis {axis} of shape {x.shape} needs an index of shape ({wanted}), "
            f"not {picks.shape}."
        )
    outer, inner = math.prod(before), math.prod(after)
    op = Gather(picks.reshape(outer, picks.shape[axis], inner))
    return op(x.reshape(outer, x.shape[axis], inner)).reshape(picks.shape)


def _is_basic(part: Any) -> bool:
    return part is None or part is Ellipsis or isinstance(part, int | np.integer | slice)


def _as_indices(xp: ModuleType, value: Any, kinds: str) -> Array:
    array = device.to_module(xp, value.data if isinstance(value, Tensor) else value)
    if array.dtype.kind in kinds:
        return array
    if array.size == 0:
        return array.astype(np.int64)
    raise TypeError(
        f"an index must hold integers, not {array.dtype}. "
        "Pass an integer array, or Tensor(values, dtype=int)."
    )
