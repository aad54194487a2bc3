"""How NumPy turns a convolution into matrix products: a row for each output pixel, its patch."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from nnet_gpu.kernels.geometry import Geometry, outputs_of, padded, taps_of, windows

PATCH_BYTES = 3 << 19
"""Patches are spread out this many at a time, so that the product finds them in the cache."""

SPARSE = 0.1
"""If less of an image than this is not zero, it pays to look for the patches that are all zero."""


def patches_of(x: np.ndarray, geometry: Geometry) -> Iterator[tuple[slice, np.ndarray]]:
    """All the patches, a few images at a time, each time with the rows that they are."""
    view, pixels = _lines(windows(x, geometry)), math.prod(outputs_of(geometry))
    width = math.prod(taps_of(geometry)) * x.shape[-1]
    step = max(PATCH_BYTES // (pixels * width * x.itemsize), 1)
    for start in range(0, len(x), step):
        patches = np.ascontiguousarray(view[start : start + step]).view(x.dtype)
        yield slice(start * pixels, (start + step) * pixels), patches.reshape(-1, width)


def is_sparse(x: np.ndarray) -> bool:
    """As a game's frames are, once their background is taken away. The first image decides."""
    fits_a_word = x.shape[-1] in (1, 2, 4, 8)
    return fits_a_word and int(np.count_nonzero(x[:1] != 0)) < SPARSE * x[:1].size


def nonzero_patches(x: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that are not all zero, and those rows."""
    used = np.not_equal(x, 0, order="C").view(f"u{x.shape[-1]}")  # A pixel's channels in one word.
    used = padded(used, geometry)
    for i, axis in enumerate(geometry, 1):  # One axis at a time takes far fewer passes.
        span, before = (axis.outputs - 1) * axis.stride + 1, (slice(None),) * i
        starts = range(0, axis.reach, axis.dilation)
        taps = [used[*before, start : start + span : axis.stride] for start in starts]
        used = functools.reduce(np.bitwise_or, taps)
    rows = np.flatnonzero(used != 0)
    patches = _lines(windows(x, geometry))[np.unravel_index(rows, used.shape[:-1])]
    width = math.prod(taps_of(geometry)) * x.shape[-1]
    return rows, np.ascontiguousarray(patches).view(x.dtype).reshape(len(rows), width)


def _lines(view: np.ndarray) -> np.ndarray:
    """Where a line of a window lies in one piece, as one item of bytes. That copies much faster."""
    if view.strides[-2:] != (view.shape[-1] * view.itemsize, view.itemsize):
        return view
    line = math.prod(view.shape[-2:])
    return view.reshape(*view.shape[:-2], line).view(f"V{line * view.itemsize}")
