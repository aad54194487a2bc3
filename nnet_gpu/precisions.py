"""How exactly float32 products treat their operands.

Only the factors of a convolution, a dense layer or a matrix product are rounded, as they are read.
Sums, results, weights and optimizers stay float32, and float64 is never rounded.
"""

import contextlib
from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np

Precision = Literal["tf32", "bf16", "fp32"]

_current: Precision = "tf32"


def set_precision(name: Precision) -> None:
    """Choose the bits of mantissa that a product's operands keep.

    "tf32" keeps 10 on tensor cores, and all 23 elsewhere. "fp32" keeps 23 everywhere. "bf16" keeps
    7 everywhere: the CPU and older cards round as tensor cores do, which only slows them.
    """
    global _current
    if name not in get_args(Precision):
        raise ValueError(f"unknown precision {name!r}. Use {', '.join(get_args(Precision))}.")
    _current = name


@contextlib.contextmanager
def precision(name: Precision) -> Iterator[None]:
    """`set_precision` for a block, which should hold the backward pass as well."""
    before = _current
    set_precision(name)
    try:
        yield
    finally:
        set_precision(before)


def current() -> Precision:
    return _current


def rounded(operand: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An operand as a product in `dtype` reads it on the CPU."""
    if _current != "bf16" or dtype != np.float32:
        return operand
    operand = operand.astype(np.float32, copy=False)
    bits = operand.view(np.uint32)
    nearest_or_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(operand), operand, nearest_or_even.view(np.float32))
