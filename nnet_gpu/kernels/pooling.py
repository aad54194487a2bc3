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
    values = windows(as_floats(x), geometry, -np.inf if maximum else 0)
    values = values.reshape(
        len(x), *outputs_of(geometry), math.prod(taps_of(geometry)), x.shape[-1]
    )
    return (
        (values.max(axis=-2), values.argmax(axis=-2)) if maximum else (values.mean(axis=-2), None)
    )


@Twins
def pool_grad(grad: Array, winners: Array | None, geometry: Geometry) -> Array:
    taps = math.prod(taps_of(geometry))
    if winners is None:
        shares = np.repeat(grad[..., np.newaxis, :] / taps, taps, axis=-2)
    else:
        won = winners[..., np.newaxis, :] == np.arange(taps)[:, np.newaxis]
        shares = np.where(won, grad[..., np.newaxis, :], 0)
    return add_windows(
        shares.reshape(*grad.shape[:-1], *taps_of(geometry), grad.shape[-1]), geometry
    )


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
