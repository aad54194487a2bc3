"""An optimizer's step on flat buffers: `collect` the gradients, then `update` by a rule."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnet_gpu.device import Array, module_of
from nnet_gpu.kernels import threads
from nnet_gpu.kernels.formula import Formula, Value
from nnet_gpu.kernels.launcher import BLOCK, VECTOR_BYTES, Twins, blocks_for, launch, packed

COLLECT_SOURCE = Path(__file__).with_name("collect.cu")
UPDATE_SOURCE = Path(__file__).with_suffix(".cu")

GRADS_A_LAUNCH = 16
WEIGHTS_A_THREAD = 8
CPU_CHUNK = 1 << 17
"""Weights that NumPy updates at a time: few enough to stay in the cache between its passes."""


Rule = Callable[[Value, Value, Any, "Step"], Value]
"""(weight, gradient, moments, step) → the new weight. It assigns to moments[i] as it likes."""


class Step(NamedTuple):
    """What a rule knows of the step that it is taking."""

    number: Value
    """1 for the first."""
    lr: Value
    layer_norm: Value
    """The norm of the gradient of the weight's own parameter, if the optimizer asked for it."""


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
    grad_norm: Array,
    steps: Array,
    lr: Array,
    layer_norms: Array | None,
    rule: Rule,
    max_norm: float,
) -> None:
    grad_norm[...] = norm = math.sqrt(squares.sum())
    scale = max_norm / norm if norm > max_norm else 1

    def update_chunk(chunk: slice) -> None:
        grad = grads[chunk] if scale == 1 else scale * grads[chunk]
        layer_norm = None if layer_norms is None else scale * layer_norms[chunk]
        step = Step(float(steps), float(lr), layer_norm)
        weights[chunk] = rule(weights[chunk], grad, _Rows(moments[:, chunk]), step)

    threads.share(update_chunk, len(weights), CPU_CHUNK)


class _Rows:
    """The moments as a rule sees them on a GPU: what it has read does not change under it."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    def __getitem__(self, i: int) -> np.ndarray:
        return self.rows[i].copy()

    def __setitem__(self, i: int, value: Value) -> None:
        self.rows[i] = value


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
    grad_norm: Array,
    steps: Array,
    lr: Array,
    layer_norms: Array | None,
    rule: Rule,
    max_norm: float,
) -> None:
    formula = Formula()
    symbols = [formula.for_each(f"moment[turn][{i}]") for i in range(len(moments))]
    new_weight = rule(
        formula.for_each("weight[turn]"),
        formula.for_each("(scale * grad[turn])"),
        symbols,
        Step(formula.shared("number"), formula.shared("rate"), formula.for_each("layer_norm")),
    )
    for i, symbol in enumerate(symbols):
        formula.assign(f"moments[{i}LL * SIZE + i]", symbol)
    formula.assign("weights[i]", new_weight)
    limit = weights.dtype.type(max_norm)
    launch(
        UPDATE_SOURCE,
        "update",
        blocks_for(weights.size, BLOCK * WEIGHTS_A_THREAD),
        (weights, grads, moments, squares, grad_norm, steps, lr, layer_norms, limit),
        real=weights.dtype,
        SIZE=weights.size,
        EACH=WEIGHTS_A_THREAD,
        SQUARES=squares.size,
        MOMENTS=len(moments),
        **formula.constants(),
    )
