"""How a window slides over an image."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

Sizes = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


class Axis(NamedTuple):
    """One spatial axis. Output i and tap t meet input i · stride + t · dilation − before."""

    inputs: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    @property
    def padded(self) -> int:
        return self.before + self.inputs + self.after

    @property
    def outputs(self) -> int:
        return (self.padded - self.reach) // self.stride + 1


Geometry = tuple[Axis, ...]


def slide(
    image: Sequence[int], kernel: Sequence[int], stride: Sizes, padding: Padding, dilation: Sizes
) -> Geometry:
    rank = len(image)
    strides = for_each_axis("stride", stride, rank)
    dilations = for_each_axis("dilation", dilation, rank)
    axes = [Axis(*sizes) for sizes in zip(image, kernel, strides, dilations, strict=True)]
    geometry = tuple(map(_pad, axes, _spread("padding", padding, rank)))
    if any(axis.outputs < 1 for axis in geometry):
        raise ValueError(
            f"a kernel that reaches over {tuple(axis.reach for axis in geometry)} does not fit an "
            f"image of {tuple(axis.padded for axis in geometry)}, padding included. "
            "Use more padding or a smaller kernel."
        )
    return geometry


def for_each_axis(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    values = _spread(name, value, rank)
    if not all(isinstance(each, Integral) and int(each) >= least for each in values):
        raise ValueError(f"{name} must be whole numbers of {least} or more, not {value!r}.")
    return tuple(map(int, values))


def _spread(name: str, value: Any, rank: int) -> Sequence[Any]:
    values = value if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"{name} must be one value, or {rank} of them, not {value!r}.")
    return values


def _pad(axis: Axis, padding: Any) -> Axis:
    if padding == "valid":
        return axis
    if padding == "same":
        last_start = (math.ceil(axis.inputs / axis.stride) - 1) * axis.stride
        total = max(last_start + axis.reach - axis.inputs, 0)
        return axis._replace(before=total // 2, after=total - total // 2)
    before, after = for_each_axis('padding other than "same" or "valid"', padding, 2, least=0)
    return axis._replace(before=before, after=after)
