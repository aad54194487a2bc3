"""Layers that multiply by weights and add a bias."""

import math
from numbers import Integral

from nnet_gpu import ops
from nnet_gpu.autograd import Tensor
from nnet_gpu.init import Initializer, fan_in_uniform, kaiming_uniform
from nnet_gpu.kernels.geometry import Padding, Sizes, for_each_axis
from nnet_gpu.module import Module
from nnet_gpu.ops.products import check_activation
from nnet_gpu.random import default_generator
from nnet_gpu.variables import Parameter


class Affine(Module):
    """Unless `init` is given, weights start as Kaiming's before a ReLU, and else as PyTorch's."""

    def __init__(
        self, shape: tuple[int, ...], bias: bool, activation: str | None, init: Initializer | None
    ) -> None:
        if not all(isinstance(size, Integral) and size > 0 for size in shape):
            raise ValueError(
                f"the sizes of a {type(self).__name__} must be whole numbers above 0, "
                f"but its weights would have shape {shape}."
            )
        self.activation = check_activation(activation)
        init = init or (kaiming_uniform if activation == "relu" else fan_in_uniform)
        self.weight = Parameter(init(shape))
        self.bias = None
        if bias:
            bound = 1 / math.sqrt(math.prod(shape[1:]))
            start = default_generator().uniform(-bound, bound, shape[:1])
            self.bias = Parameter(start, dtype=self.weight.dtype)


class Dense(Affine):
    """y = activation(x Wᵀ + b)

    (…, inputs) → (…, outputs), with W: (outputs, inputs).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        activation: str | None = None,
        init: Initializer | None = None,
    ) -> None:
        super().__init__((outputs, inputs), bias, activation, init)

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias, self.activation)


class Conv2D(Affine):
    """y = activation(x ⋆ W + b), as in `ops.conv2d`.

    (batch, height, width, channels) → (batch, height′, width′, filters), with
    size′ = ⌊(size + padding on both sides − dilation · (kernel size − 1) − 1) / stride⌋ + 1.
    """

    def __init__(
        self,
        channels: int,
        filters: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        *,
        bias: bool = True,
        activation: str | None = None,
        init: Initializer | None = None,
    ) -> None:
        kernel = for_each_axis("kernel_size", kernel_size, 2)
        super().__init__((filters, *kernel, channels), bias, activation, init)
        self.stride = for_each_axis("stride", stride, 2)
        self.dilation = for_each_axis("dilation", dilation, 2)
        self.padding = padding

    def forward(self, x: Tensor) -> Tensor:
        return ops.conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.activation
        )
