"""Starting weights. Each function takes a shape of (outputs, *kernel, inputs)."""

import math
from collections.abc import Callable

import numpy as np

from nnet_gpu import device
from nnet_gpu.device import Array
from nnet_gpu.random import default_generator, host_generator

__all__ = [
    "Initializer",
    "fan_in_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "orthogonal",
    "xavier_normal",
    "xavier_uniform",
]

Initializer = Callable[[tuple[int, ...]], Array]


def fan_in_uniform(shape: tuple[int, ...]) -> Array:
    """Uniform on ±√(1 / fan in), which is PyTorch's default."""
    return _within(math.sqrt(1 / math.prod(shape[1:])), shape)


def kaiming_uniform(shape: tuple[int, ...]) -> Array:
    """Uniform on ±√(6 / fan in), which keeps the variance through a ReLU (He et al., 2015)."""
    return _within(math.sqrt(6 / math.prod(shape[1:])), shape)


def xavier_uniform(shape: tuple[int, ...]) -> Array:
    """Uniform on ±√(6 / (fan in + fan out)) (Glorot and Bengio, 2010)."""
    return _within(math.sqrt(6 / (math.prod(shape[1:]) + math.prod(shape[:-1]))), shape)


def kaiming_normal(shape: tuple[int, ...]) -> Array:
    """Normal with variance 2 / fan in."""
    return default_generator().normal(shape) * math.sqrt(2 / math.prod(shape[1:]))


def xavier_normal(shape: tuple[int, ...]) -> Array:
    """Normal with variance 2 / (fan in + fan out)."""
    fans = math.prod(shape[1:]) + math.prod(shape[:-1])
    return default_generator().normal(shape) * math.sqrt(2 / fans)


def orthogonal(shape: tuple[int, ...], gain: float = 1.0) -> Array:
    """`gain` times a random matrix of (outputs, all the rest) whose rows, or else whose columns,
    are orthonormal (Saxe et al., 2014).
    """
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(host_generator().normal(size=(max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(np.diag(r))  # QR favours some signs; this makes all equally likely.
    return device.current().xp.asarray((q if rows >= columns else q.T).reshape(shape), np.float32)


def _within(bound: float, shape: tuple[int, ...]) -> Array:
    return default_generator().uniform(-bound, bound, shape)
