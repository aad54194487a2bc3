"""What batch and layer normalization share."""

from typing import Any

from nnet_gpu.autograd import Op, Tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels.launcher import as_floats
from nnet_gpu.operators import Axes


class Standardize(Op):
    def __init__(self, axis: Axes, eps: float) -> None:
        self.axis, self.eps = axis, eps

    def mean(self, values: Array) -> Array:
        return values.mean(axis=self.axis, keepdims=True)

    def forward(self, x: Array) -> Array:
        x = as_floats(x)
        centred = x - self.mean(x)
        self.deviation = self.xp.sqrt(self.mean(centred * centred) + self.eps)
        self.y = centred / self.deviation
        return self.y

    def backward(self, grad: Array) -> Array:
        # Shifting or scaling x changes nothing, so those parts of the gradient are taken out.
        return (grad - self.mean(grad) - self.y * self.mean(grad * self.y)) / self.deviation


def standardize(x: Any, axis: Axes = -1, eps: float = 1e-5) -> Tensor:
    """(x − mean x) / √(var x + ε), with the mean and the variance taken over `axis`."""
    return Standardize(axis, eps)(x)
