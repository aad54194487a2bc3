"""An op with a CUDA kernel of its own, and the NumPy twin that runs in its place on the CPU.

python train_atari.py --model examples/op_with_kernel.py:build
"""

from pathlib import Path

import numpy as np

import nnet_gpu as nn
from nnet_gpu import layers
from nnet_gpu.kernels import Twins, blocks_for, launch, packed

SOURCE = Path(__file__).with_suffix(".cu")


@Twins
def squareplus(x: nn.Array) -> tuple[nn.Array, nn.Array]:
    """y = (x + √(x² + 4)) / 2 (Barron, 2021), and its slope."""
    root = np.sqrt(x * x + 4)
    return (x + root) / 2, (1 + x / root) / 2


@squareplus.on_gpu
def _(x: nn.Array) -> tuple[nn.Array, nn.Array]:
    import cupy

    y, slope = cupy.empty(x.shape, x.dtype), cupy.empty(x.shape, x.dtype)
    arguments = (packed(x), y, slope, np.int64(x.size))
    launch(SOURCE, "squareplus", blocks_for(x.size), arguments, real=x.dtype)
    return y, slope


class Squareplus(nn.Op):
    def forward(self, x: nn.Array) -> nn.Array:
        y, self.slope = squareplus(x)
        return y

    def backward(self, grad: nn.Array) -> nn.Array:
        return grad * self.slope


def build(observation_shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        layers.Conv2D(observation_shape[-1], 16, 8, stride=4, activation=Squareplus()),
        layers.Conv2D(16, 32, 4, stride=2, activation=Squareplus()),
        layers.Flatten(),
        layers.Dense(9 * 9 * 32, 256, activation="relu"),
    )
