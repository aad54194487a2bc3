"""Differentiable functions. Each takes tensors, arrays or numbers, and returns a Tensor."""

from nnet_gpu.ops.elementwise import (
    abs,
    add,
    clamp,
    divide,
    exp,
    log,
    multiply,
    power,
    relu,
    sqrt,
    subtract,
)
from nnet_gpu.ops.indexing import gather, index
from nnet_gpu.ops.products import conv2d, linear, matmul
from nnet_gpu.ops.reductions import argmax, max, mean, min, sum
from nnet_gpu.ops.shapes import reshape, transpose

__all__ = [
    "abs",
    "add",
    "argmax",
    "clamp",
    "conv2d",
    "divide",
    "exp",
    "gather",
    "index",
    "linear",
    "log",
    "matmul",
    "max",
    "mean",
    "min",
    "multiply",
    "power",
    "relu",
    "reshape",
    "sqrt",
    "subtract",
    "sum",
    "transpose",
]
