"""An op with a backward pass of its own, on raw arrays of either backend.

python train_atari.py --model examples/op_with_backward.py:build --env CartPole-v1
"""

import math

import nnet_gpu as nn
from nnet_gpu import layers


class Snake(nn.Op):
    """y = x + sin² x (Ziyin et al., 2020)"""

    def forward(self, x: nn.Array) -> nn.Array:
        self.x = x
        return x + self.xp.sin(x) ** 2

    def backward(self, grad: nn.Array) -> nn.Array:
        return grad * (1 + self.xp.sin(2 * self.x))


def build(observation_shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        layers.Flatten(),
        layers.Dense(math.prod(observation_shape), 64, activation=Snake()),
        layers.Dense(64, 64, activation=Snake()),
    )
