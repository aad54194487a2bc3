"""Products of stacks of matrices."""

import math
from pathlib import Path

import numpy as np

from nnet_gpu.device import Array, module_of
from nnet_gpu.kernels import gemm
from nnet_gpu.kernels.launcher import Twins, float_type, packed
from nnet_gpu.precisions import rounded

SOURCE = Path(__file__).with_suffix(".cu")


@Twins
def matmul(a: Array, b: Array) -> Array:
    """(…, m, k) and (…, k, n) → (…, m, n)"""
    dtype = float_type(a, b)
    return np.matmul(rounded(a, dtype), rounded(b, dtype), dtype=dtype)


@matmul.on_gpu
def _(a: Array, b: Array) -> Array:
    xp, dtype = module_of(a), float_type(a, b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (packed(xp.broadcast_to(x, stack + x.shape[-2:]), dtype) for x in (a, b))
    size = gemm.Size(a.shape[-2], b.shape[-1], a.shape[-1], math.prod(stack))
    c = xp.empty((*stack, size.m, size.n), dtype)
    gemm.run(SOURCE, size, a, b, c)
    return c
