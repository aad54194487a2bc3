"""Functions of each element alone. Those of two operands broadcast as NumPy does."""

import math
from typing import Any

import numpy as np

from nnet_gpu.autograd import Op, Tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels.activations import relu_grad


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes along which an operand of `shape` was repeated."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return grad.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


class Binary(Op):
    """y = f(a, b). A subclass gives f, and the gradient of each operand before broadcasting."""

    def value(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def a_grad(self, grad: Array) -> Array:
        raise NotImplementedError

    def b_grad(self, grad: Array) -> Array:
        raise NotImplementedError

    def forward(self, a: Array, b: Array) -> Array:
        self.a, self.b = a, b
        return self.value(a, b)

    def backward(self, grad: Array) -> tuple[Array | None, Array | None]:
        return (
            unbroadcast(self.a_grad(grad), self.a.shape) if self.needs_grad[0] else None,
            unbroadcast(self.b_grad(grad), self.b.shape) if self.needs_grad[1] else None,
        )


class Add(Binary):
    """y = a + b"""

    def value(self, a: Array, b: Array) -> Array:
        return a + b

    def a_grad(self, grad: Array) -> Array:
        return grad

    def b_grad(self, grad: Array) -> Array:
        return grad


class Subtract(Binary):
    """y = a − b"""

    def value(self, a: Array, b: Array) -> Array:
        return a - b

    def a_grad(self, grad: Array) -> Array:
        return grad

    def b_grad(self, grad: Array) -> Array:
        return -grad


class Multiply(Binary):
    """y = a · b"""

    def value(self, a: Array, b: Array) -> Array:
        return a * b

    def a_grad(self, grad: Array) -> Array:
        return grad * self.b

    def b_grad(self, grad: Array) -> Array:
        return grad * self.a


class Divide(Binary):
    """y = a / b"""

    def value(self, a: Array, b: Array) -> Array:
        return a / b

    def a_grad(self, grad: Array) -> Array:
        return grad / self.b

    def b_grad(self, grad: Array) -> Array:
        return -(grad / self.b) * (self.a / self.b)


class Power(Binary):
    """y = aᵇ"""

    def value(self, a: Array, b: Array) -> Array:
        return a**b

    # At b = 0 and at a = 0 the slope is 0, where the plain formulas give 0 · ∞.

    def a_grad(self, grad: Array) -> Array:
        return grad * self.b * self.a ** (self.b - 1 + (self.b == 0))

    def b_grad(self, grad: Array) -> Array:
        return grad * self.a**self.b * self.xp.log(self.a + (self.a == 0))


class Exp(Op):
    """y = eˣ"""

    def forward(self, x: Array) -> Array:
        self.y = self.xp.exp(x)
        return self.y

    def backward(self, grad: Array) -> Array:
        return grad * self.y


class Log(Op):
    """y = ln x"""

    def forward(self, x: Array) -> Array:
        self.x = x
        return self.xp.log(x)

    def backward(self, grad: Array) -> Array:
        return grad / self.x


class Sqrt(Op):
    """y = √x"""

    def forward(self, x: Array) -> Array:
        self.y = self.xp.sqrt(x)
        return self.y

    def backward(self, grad: Array) -> Array:
        return grad / (2 * self.y)


class Abs(Op):
    """y = |x|"""

    def forward(self, x: Array) -> Array:
        self.x = x
        return self.xp.abs(x)

    def backward(self, grad: Array) -> Array:
        return grad * self.xp.sign(self.x)


class Relu(Op):
    """y = max(x, 0). NaN stays NaN, so that a run that has diverged shows it."""

    def forward(self, x: Array) -> Array:
        self.y = self.xp.maximum(x, 0)
        return self.y

    def backward(self, grad: Array) -> Array:
        return relu_grad(grad, self.y)


class Clamp(Op):
    """y = min(max(x, low), high). The gradient passes between the bounds and on them."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def forward(self, x: Array) -> Array:
        self.x = x
        return self.xp.minimum(self.xp.maximum(x, self.low), self.high)

    def backward(self, grad: Array) -> Array:
        return self.xp.where((self.x >= self.low) & (self.x <= self.high), grad, np.float32(0))


add = Add()
subtract = Subtract()
multiply = Multiply()
divide = Divide()
power = Power()
exp = Exp()
log = Log()
sqrt = Sqrt()
abs = Abs()
relu = Relu()


def clamp(x: Any, min: float | None = None, max: float | None = None) -> Tensor:
    """`x`, held between two numbers. Either may be left out."""
    low, high = -math.inf if min is None else float(min), math.inf if max is None else float(max)
    if low > high:
        raise ValueError(f"clamp got a min of {low} above its max of {high}. Swap them.")
    return Clamp(low, high)(x)
