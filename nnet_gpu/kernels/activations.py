"""Gradients of activations."""

from pathlib import Path

import numpy as np

from nnet_gpu.device import Array, module_of
from nnet_gpu.kernels.launcher import Twins, blocks_for, launch, packed

SOURCE = Path(__file__).with_suffix(".cu")


@Twins
def relu_grad(grad: Array, y: Array) -> Array:
    return grad * (y > 0)


@relu_grad.on_gpu
def _(grad: Array, y: Array) -> Array:
    x_grad = module_of(y).empty(y.shape, y.dtype)
    args = (packed(grad, y.dtype), packed(y), x_grad, np.int64(y.size))
    launch(SOURCE, "relu_grad", blocks_for(y.size), args, real=y.dtype)
    return x_grad
