"""Starting weights. Each function takes a shape of (outputs, *kernel, inputs)."""

import math
from collections.abc import Callable

from nnet_gpu.device import Array
from nnet_gpu.random import default_generator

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


def _within(bound: float, shape: tuple[int, ...]) -> Array:
    return default_generator().uniform(-bound, bound, shape)
