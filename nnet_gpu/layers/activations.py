"""The activations as layers. Each keeps its input's shape."""

from nnet_gpu import ops
from nnet_gpu.autograd import Tensor
from nnet_gpu.module import Module


class ReLU(Module):
    """y = max(x, 0). After a Dense or a Conv, their `activation="relu"` saves a kernel."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class LeakyReLU(Module):
    """y = x above 0, and negative_slope · x below."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """y = x above 0, and α (eˣ − 1) below."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class GELU(Module):
    """y = x Φ(x), where Φ is the normal distribution function."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.gelu(x)


class SiLU(Module):
    """y = x / (1 + e⁻ˣ)"""

    def forward(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class Sigmoid(Module):
    """y = 1 / (1 + e⁻ˣ)"""

    def forward(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class Elliott(Module):
    """y = ½ + ½ x / (1 + |x|)"""

    def forward(self, x: Tensor) -> Tensor:
        return ops.elliott(x)


class Tanh(Module):
    """y = tanh x"""

    def forward(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class Softplus(Module):
    """y = ln(1 + eˣ)"""

    def forward(self, x: Tensor) -> Tensor:
        return ops.softplus(x)


class Softmax(Module):
    """y = eˣ / Σ eˣ along an axis."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self.axis)


class LogSoftmax(Module):
    """y = x − ln Σ eˣ along an axis."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)
