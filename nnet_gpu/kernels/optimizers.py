"""An optimizer's step on flat buffers: `collect` the gradients, then `update` by a rule."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnet_gpu.device import Array, module_of
from nnet_gpu.kernels.launcher import BLOCK, VECTOR_BYTES, Twins, blocks_for, launch, packed

COLLECT_SOURCE = Path(__file__).with_name("collect.cu")
UPDATE_SOURCE = Path(__file__).with_suffix(".cu")

GRADS_A_LAUNCH = 16
WEIGHTS_A_THREAD = 8
CPU_CHUNK = 1 << 15
"""Weights that NumPy updates at a time: few enough to stay in the cache between its passes."""


class Rule(Protocol):
    @property
    def moments(self) -> int:
        """How many numbers it keeps for each weight."""

    def change(self, grad: np.ndarray, moments: np.ndarray, lr: float, steps: int) -> np.ndarray:
        """Update the moments in place, and return what to take from the weights."""

    def constants(self) -> dict[str, Any]:
        """What selects and sets its twin in optimizers.cu."""


@dataclass(frozen=True)
class SgdRule:
    momentum: float

    @property
    def moments(self) -> int:
        return 1 if self.momentum else 0

    def change(self, grad: np.ndarray, moments: np.ndarray, lr: float, steps: int) -> np.ndarray:
        if not self.momentum:
            return lr * grad
        velocity = moments[0]
        velocity *= self.momentum
        velocity += grad
        return lr * velocity

    def constants(self) -> dict[str, Any]:
        return {"SGD_RULE": "", "MOMENTUM": self.momentum}


@dataclass(frozen=True)
class RmsPropRule:
    alpha: float
    eps: float
    centered: bool
    eps_inside_root: bool

    @property
    def moments(self) -> int:
        return 2 if self.centered else 1

    def change(self, grad: np.ndarray, moments: np.ndarray, lr: float, steps: int) -> np.ndarray:
        variance = _average_in(moments[0], grad * grad, self.alpha)
        if self.centered:
            # Under a steady gradient, rounding can take the difference below zero.
            variance = np.maximum(variance - _average_in(moments[1], grad, self.alpha) ** 2, 0)
        if self.eps_inside_root:
            return lr * grad / np.sqrt(variance + self.eps)
        return lr * grad / (np.sqrt(variance) + self.eps)

    def constants(self) -> dict[str, Any]:
        return {
            "RMSPROP_RULE": "",
            "ALPHA": self.alpha,
            "EPS": self.eps,
            "CENTERED": self.centered,
            "EPS_INSIDE_ROOT": self.eps_inside_root,
        }


@dataclass(frozen=True)
class AdamRule:
    beta1: float
    beta2: float
    eps: float
    moments = 2

    def change(self, grad: np.ndarray, moments: np.ndarray, lr: float, steps: int) -> np.ndarray:
        mean = _average_in(moments[0], grad, self.beta1)
        square = _average_in(moments[1], grad * grad, self.beta2)
        rate, root = lr / (1 - self.beta1**steps), math.sqrt(1 - self.beta2**steps)
        return rate * root * mean / (np.sqrt(square) + self.eps * root)

    def constants(self) -> dict[str, Any]:
        return {
            "ADAM_RULE": "",
            "BETA1": self.beta1,
            "BETA2": self.beta2,
            "LOG_BETA1": math.log(max(self.beta1, 1e-300)),
            "LOG_BETA2": math.log(max(self.beta2, 1e-300)),
            "EPS": self.eps,
        }


def _average_in(average: np.ndarray, value: np.ndarray, decay: float) -> np.ndarray:
    average *= decay
    average += (1 - decay) * value
    return average


def lay_out(sizes: list[int]) -> list[slice]:
    """Places in a flat buffer, each aligned for the widest load."""
    gap = VECTOR_BYTES // np.dtype(np.float32).itemsize
    starts = itertools.accumulate((size + -size % gap for size in sizes), initial=0)
    return [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]


@Twins
def collect(
    flat: Array, grads: list[Array | None], places: list[slice], max_value: float, steps: Array
) -> Array:
    """Copy the clipped gradients in, and count the step. Returns sums that add up to the norm²."""
    for grad, place in zip(grads, places, strict=True):
        flat[place] = 0 if grad is None else grad.reshape(-1)
    if max_value < math.inf:
        np.clip(flat, -max_value, max_value, out=flat)
    steps += 1
    return np.array([flat @ flat])


@Twins
def update(
    weights: Array,
    grads: Array,
    moments: Array,
    squares: Array,
    steps: Array,
    lr: Array,
    rule: Rule,
    max_norm: float,
) -> None:
    norm = math.sqrt(squares.sum())
    for start in range(0, len(weights), CPU_CHUNK):
        chunk = slice(start, start + CPU_CHUNK)
        grad = grads[chunk] * (max_norm / norm) if norm > max_norm else grads[chunk]
        weights[chunk] -= rule.change(grad, moments[:, chunk], float(lr), int(steps))


@collect.on_gpu
def _(
    flat: Array, grads: list[Array | None], places: list[slice], max_value: float, steps: Array
) -> Array:
    # About 512 sums at most, since every block of `update` reads them all.
    chunk = BLOCK * max(16, blocks_for(flat.size, 512 * BLOCK))
    sizes = [place.stop - place.start for place in places]
    firsts = list(itertools.accumulate((blocks_for(size, chunk) for size in sizes), initial=0))
    squares = module_of(flat).empty(firsts[-1], flat.dtype)
    for start in range(0, len(grads), GRADS_A_LAUNCH):
        stop = min(start + GRADS_A_LAUNCH, len(grads))
        pointers = [None if grad is None else packed(grad) for grad in grads[start:stop]]
        pointers += [None] * (GRADS_A_LAUNCH - len(pointers))
        counter = steps if start == 0 else None
        launch(
            COLLECT_SOURCE,
            "collect",
            firsts[stop] - firsts[start],
            (*pointers, flat, squares[firsts[start] :], counter, flat.dtype.type(max_value)),
            real=flat.dtype,
            COUNT=stop - start,
            CHUNK=chunk,
            STARTS=tuple(place.start for place in places[start:stop]),
            SIZES=tuple(sizes[start:stop]),
            FIRST_BLOCKS=tuple(first - firsts[start] for first in firsts[start:stop]),
        )
    return squares


@update.on_gpu
def _(
    weights: Array,
    grads: Array,
    moments: Array,
    squares: Array,
    steps: Array,
    lr: Array,
    rule: Rule,
    max_norm: float,
) -> None:
    launch(
        UPDATE_SOURCE,
        "update",
        blocks_for(weights.size, BLOCK * WEIGHTS_A_THREAD),
        (weights, grads, moments, squares, steps, lr, weights.dtype.type(max_norm)),
        real=weights.dtype,
        SIZE=weights.size,
        EACH=WEIGHTS_A_THREAD,
        SQUARES=squares.size,
        MOMENTS=rule.moments,
        **rule.constants(),
    )
