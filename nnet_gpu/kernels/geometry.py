"""How a window slides over an image."""

import itertools
import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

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


def unslide(
    outputs: Sequence[int],
    kernel: Sequence[int],
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    output_padding: Sizes,
) -> Geometry:
    """The geometry that ends in `outputs`. A stride lets several image sizes end there, and
    `output_padding` says how much larger than the smallest to take.
    """
    rank = len(outputs)
    extras = for_each_axis("output_padding", output_padding, rank, least=0)
    strides = for_each_axis("stride", stride, rank)
    dilations = for_each_axis("dilation", dilation, rank)
    image = []
    for i, sides in enumerate(_spread("padding", padding, rank)):
        axis = _pad(Axis(outputs[i] * strides[i], kernel[i], strides[i], dilations[i]), sides)
        smallest = (outputs[i] - 1) * axis.stride + axis.reach - axis.before - axis.after
        image.append((axis.inputs if sides == "same" else smallest) + extras[i])
    geometry = slide(image, kernel, stride, padding, dilation) if min(image) > 0 else ()
    if outputs_of(geometry) != list(outputs):
        raise ValueError(
            f"a transposed convolution of {tuple(outputs)} cannot give {tuple(image)}. "
            "Use less padding, and an output_padding below the stride."
        )
    return geometry


def outputs_of(geometry: Geometry) -> list[int]:
    return [axis.outputs for axis in geometry]


def taps_of(geometry: Geometry) -> list[int]:
    return [axis.taps for axis in geometry]


def axis_constants(geometry: Geometry) -> dict[str, tuple[int, ...]]:
    """For geometry.cuh."""
    three_axes = (Axis(inputs=1, taps=1),) * (3 - len(geometry)) + geometry
    return {
        f"AXIS_{letter}": (a.inputs, a.taps, a.stride, a.dilation, a.before, a.outputs)
        for letter, a in zip("ZYX", three_axes, strict=True)
    }


def windows(x: np.ndarray, geometry: Geometry, fill: float = 0) -> np.ndarray:
    """(images, *inputs, channels), padded with `fill` → (images, *outputs, *taps, channels)"""
    return _view_as_windows(padded(x, geometry, fill), geometry)


def padded(x: np.ndarray, geometry: Geometry, fill: float = 0) -> np.ndarray:
    if not any(axis.before or axis.after for axis in geometry):
        return x
    sides = [(0, 0), *((axis.before, axis.after) for axis in geometry), (0, 0)]
    return np.pad(x, sides, constant_values=fill)


def add_windows(
    values_at: Callable[[tuple[slice, ...]], np.ndarray], geometry: Geometry
) -> np.ndarray:
    """The way back from `windows`: each input gets the sum of its places in them.

    `values_at` gives (images, *outputs, *taps, channels) for a block of the taps. It is asked for
    blocks within which no two windows overlap, so that each is added in one go.
    """
    blocks = []
    for axis in geometry:
        width = math.ceil(axis.stride / axis.dilation)
        blocks.append([slice(tap, tap + width) for tap in range(0, axis.taps, width)])
    first, *others = itertools.product(*blocks)
    values = values_at(first)
    shape = (len(values), *(axis.padded for axis in geometry), values.shape[-1])
    sums = np.zeros(shape, values.dtype)
    places: Any = _view_as_windows(sums, geometry)
    places[..., *first, :] = values
    for taps in others:
        place = places[..., *taps, :]
        place += values_at(taps)
    return sums[:, *(slice(axis.before, axis.before + axis.inputs) for axis in geometry)]


def _view_as_windows(x: np.ndarray, geometry: Geometry) -> np.ndarray:
    image, *spatial, channel = x.strides
    steps = list(zip(spatial, geometry, strict=True))
    strides = [step * axis.stride for step, axis in steps]
    strides += [step * axis.dilation for step, axis in steps]
    shape = (len(x), *outputs_of(geometry), *taps_of(geometry), x.shape[-1])
    return as_strided(x, shape, (image, *strides, channel))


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
