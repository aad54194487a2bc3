"""Layers with no weights."""

import math

from nnet_gpu import ops
from nnet_gpu.autograd import Tensor
from nnet_gpu.module import Module


class Flatten(Module):
    """(batch, …) → (batch, features)"""

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), math.prod(x.shape[1:]))


class ReLU(Module):
    """y = max(x, 0). After a Dense or a Conv2D, their `activation="relu"` saves a kernel."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x)
