"""Picking elements out. An element that is picked twice gets both gradients."""

import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nnet_gpu import device, tracing
from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels import indexing as kernels


class Index(Op):
    may_be_view = True

    def __init__(self, key: tuple[Any, ...]) -> None:
        self.key = key

    def forward(self, x: Array) -> Array:
        self.shape = x.shape
        return x[self.key]

    def backward(self, grad: Array) -> Array:
        if any(map(device.is_array, self.key)):
            # Axes past the key's reach are picked whole, so they go back as rows.
            reach = _reach(self.key, len(self.shape))
            size, width = math.prod(self.shape[:reach]), math.prod(self.shape[reach:])
            places = self.xp.arange(size).reshape(self.shape[:reach])[self.key].reshape(-1)
            rows = grad.reshape(len(places), width)
            return kernels.scatter_add(rows, places, size).reshape(self.shape)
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


def _reach(key: tuple[Any, ...], ndim: int) -> int:
    if any(part is Ellipsis for part in key):
        return ndim
    masks = [part for part in key if getattr(part, "dtype", "") == "bool"]
    counted = sum(part is not None and not isinstance(part, bool) for part in key)
    return counted + sum(mask.ndim - 1 for mask in masks)


def _is_basic(part: Any) -> bool:
    return part is None or part is Ellipsis or isinstance(part, int | np.integer | slice)


def _as_indices(xp: ModuleType, value: Any, kinds: str) -> Array:
    if not isinstance(value, Tensor):
        tracing.note("new tensor", None, value)
    array = device.to_module(xp, value.data if isinstance(value, Tensor) else value)
    if array.dtype == bool:  # CuPy counts a mask on the host, to learn the result's shape.
        tracing.note("to host", value)
    if array.dtype.kind in kinds:
        return array
    if array.size == 0:
        return array.astype(np.int64)
    raise TypeError(
        f"an index must hold integers, not {array.dtype}. "
        "Pass an integer array, or Tensor(values, dtype=int)."
    )


def as_labels(x: Tensor, count: int) -> Tensor:
    """Whole numbers below `count` as integers, for they may have come as a tensor of float32.

    They are checked only on the CPU, since looking at them would make a GPU wait.
    """
    if not device.on_gpu(x.data):
        values = np.asarray(x.data)
        if len(wrong := values[(values < 0) | (values >= count) | (values != np.floor(values))]):
            raise ValueError(f"expected whole numbers from 0 to {count - 1}, not {wrong[0]:g}.")
    return x.astype(np.int64)
