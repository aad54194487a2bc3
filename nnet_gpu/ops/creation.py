"""New tensors, made on the device, so that a captured function may make them."""

from typing import Any

import numpy as np

from nnet_gpu import device
from nnet_gpu.autograd import Tensor
from nnet_gpu.random import default_generator


def zeros(shape: int | tuple[int, ...], dtype: Any = np.float32) -> Tensor:
    """All 0."""
    return Tensor.wrap(device.current().xp.zeros(shape, dtype))


def ones(shape: int | tuple[int, ...], dtype: Any = np.float32) -> Tensor:
    """All 1."""
    return Tensor.wrap(device.current().xp.ones(shape, dtype))


def arange(*bounds: float, dtype: Any = None) -> Tensor:
    """As NumPy's, from (stop), (start, stop) or (start, stop, step), but float32 for fractions."""
    if dtype is None and any(isinstance(bound, float) for bound in bounds):
        dtype = np.float32
    return Tensor.wrap(device.current().xp.arange(*bounds, dtype=dtype))


def rand(shape: int | tuple[int, ...]) -> Tensor:
    """Uniform on [0, 1), and fresh on each replay of a graph."""
    return Tensor.wrap(default_generator().uniform(0, 1, np.broadcast_shapes(shape)))


def randn(shape: int | tuple[int, ...]) -> Tensor:
    """Normal with mean 0 and variance 1, and fresh on each replay of a graph."""
    return Tensor.wrap(default_generator().normal(np.broadcast_shapes(shape)))
