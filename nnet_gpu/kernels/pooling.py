"""The maximum or the mean of each window, and their gradients."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from nnet_gpu.device import Array, module_of
from nnet_gpu.kernels.geometry import (
    Geometry,
    add_windows,
    axis_constants,
    outputs_of,
    taps_of,
    windows,
)
from nnet_gpu.kernels.launcher import (
    Twins,
    as_floats,
    blocks_for,
    float_type,
    launch,
    offset_type,
    packed,
)

SOURCE = Path(__file__).with_suffix(".cu")


@Twins
def pool(x: Array, geometry: Geometry, maximum: bool) -> tuple[Array, Array | None]:
    """The result and, for a maximum, the tap at which each window first has it."""
    view = windows(as_floats(x), geometry, -np.inf if maximum else 0)
    first, *others = (view[..., *tap, :] for tap in np.ndindex(*taps_of(geometry)))
    y = first.copy()
    if not maximum:
        for values in others:
            y += values
        return y / (1 + len(others)), None
    winners = np.zeros(y.shape, np.min_scalar_type(len(others)))
    for tap, values in enumerate(others, 1):
        wins = (values > y) | np.isnan(values)
        # Taps count up, so the larger number is the later winner. This beats a masked assignment.
        np.maximum(winners, wins * winners.dtype.type(tap), out=winners)
        np.maximum(y, values, out=y)
    return y, winners


@Twins
def pool_grad(grad: Array, winners: Array | None, geometry: Geometry) -> Array:
    count, spread = math.prod(taps_of(geometry)), (..., *[np.newaxis] * len(geometry), slice(None))
    numbers = np.arange(count, dtype=np.min_scalar_type(count)).reshape(*taps_of(geometry), 1)

    def shares_at(taps: tuple[slice, ...]) -> np.ndarray:
        if winners is None:
            return grad[spread] / count
        return np.where(winners[spread] == numbers[taps], grad[spread], 0)

    return add_windows(shares_at, geometry)


@pool.on_gpu
def _(x: Array, geometry: Geometry, maximum: bool) -> tuple[Array, Array | None]:
    xp, shape = module_of(x), (len(x), *outputs_of(geometry), x.shape[-1])
    y, winners = xp.empty(shape, float_type(x)), xp.empty(shape, np.int32) if maximum else None
    args = (packed(x, y.dtype), y, winners, np.int64(y.size))
    launch(SOURCE, "pool", blocks_for(y.size), args, **_constants(x, y, geometry, maximum))
    return y, winners


@pool_grad.on_gpu
def _(grad: Array, winners: Array | None, geometry: Geometry) -> Array:
    shape = (len(grad), *(axis.inputs for axis in geometry), grad.shape[-1])
    x_grad = module_of(grad).empty(shape, grad.dtype)
    args = (packed(grad), winners, x_grad, np.int64(x_grad.size))
    constants = _constants(x_grad, grad, geometry, maximum=winners is not None)
    launch(SOURCE, "pool_grad", blocks_for(x_grad.size), args, **constants)
    return x_grad


def _constants(x: Array, y: Array, geometry: Geometry, maximum: bool) -> dict[str, Any]:
    types = {"real": y.dtype, "offset_t": offset_type(max(x.size, y.size))}
    return types | {"CHANNELS": y.shape[-1], "MAXIMUM": maximum} | axis_constants(geometry)
