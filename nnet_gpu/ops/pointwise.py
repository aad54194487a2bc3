"""Functions of each element alone. The result has the shape of the input."""

import math
from typing import Any

from nnet_gpu.autograd import Op, Tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels import activations as kernels
from nnet_gpu.kernels.launcher import as_floats


class Pointwise(Op):
    """y = f(x). A subclass gives f, and its slope from x and y."""

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def slope(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        self.x = as_floats(x)
        self.y = self.value(self.x)
        return self.y

    def backward(self, grad: Array) -> Array:
        return grad * self.slope(self.x, self.y)


class Exp(Pointwise):
    """y = eˣ"""

    def value(self, x: Array) -> Array:
        return self.xp.exp(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y


class Expm1(Pointwise):
    """y = eˣ − 1, exact near 0"""

    def value(self, x: Array) -> Array:
        return self.xp.expm1(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y + 1


class Log(Pointwise):
    """y = ln x"""

    def value(self, x: Array) -> Array:
        return self.xp.log(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 / x


class Log1p(Pointwise):
    """y = ln(1 + x), exact near 0"""

    def value(self, x: Array) -> Array:
        return self.xp.log1p(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 / (1 + x)


class Square(Pointwise):
    """y = x²"""

    def value(self, x: Array) -> Array:
        return x * x

    def slope(self, x: Array, y: Array) -> Array:
        return 2 * x


class Sqrt(Pointwise):
    """y = √x"""

    def value(self, x: Array) -> Array:
        return self.xp.sqrt(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 0.5 / y


class Abs(Pointwise):
    """y = |x|"""

    def value(self, x: Array) -> Array:
        return self.xp.abs(x)

    def slope(self, x: Array, y: Array) -> Array:
        return self.xp.sign(x)


class Sign(Pointwise):
    """y = −1, 0 or 1"""

    def value(self, x: Array) -> Array:
        return self.xp.sign(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 0


class Floor(Pointwise):
    """y = ⌊x⌋"""

    def value(self, x: Array) -> Array:
        return self.xp.floor(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 0


class Sin(Pointwise):
    """y = sin x"""

    def value(self, x: Array) -> Array:
        return self.xp.sin(x)

    def slope(self, x: Array, y: Array) -> Array:
        return self.xp.cos(x)


class Cos(Pointwise):
    """y = cos x"""

    def value(self, x: Array) -> Array:
        return self.xp.cos(x)

    def slope(self, x: Array, y: Array) -> Array:
        return -self.xp.sin(x)


class Tanh(Pointwise):
    """y = tanh x"""

    def value(self, x: Array) -> Array:
        return self.xp.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y


class Erf(Pointwise):
    """y = 2 / √π · ∫₀ˣ exp(−t²) dt"""

    def value(self, x: Array) -> Array:
        return kernels.erf(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 2 / math.sqrt(math.pi) * self.xp.exp(-x * x)


class Clamp(Pointwise):
    """y = min(max(x, low), high). The gradient passes between the bounds and on them."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def value(self, x: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(x, self.low), self.high)

    def slope(self, x: Array, y: Array) -> Array:
        return (x >= self.low) & (x <= self.high)


exp = Exp()
expm1 = Expm1()
log = Log()
log1p = Log1p()
square = Square()
sqrt = Sqrt()
abs = Abs()
sign = Sign()
floor = Floor()
sin = Sin()
cos = Cos()
tanh = Tanh()
erf = Erf()


def clamp(x: Any, min: float | None = None, max: float | None = None) -> Tensor:
    """`x`, held between two numbers. Either may be left out."""
    low, high = -math.inf if min is None else float(min), math.inf if max is None else float(max)
    if low > high:
        raise ValueError(f"clamp got a min of {low} above its max of {high}. Swap them.")
    return Clamp(low, high)(x)
