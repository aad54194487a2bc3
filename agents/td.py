"""The arithmetic between the Q-values and their gradient, in two launches where ops take nine."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnet_gpu import Array, Tensor
from nnet_gpu.autograd import FusedLoss, as_tensor
from nnet_gpu.device import module_of
from nnet_gpu.kernels.launcher import Twins, blocks_for, float_type, launch, packed

SOURCE = Path(__file__).with_suffix(".cu")


class TDLoss(NamedTuple):
    """Only the loss has a gradient. The others are (batch,)."""

    loss: Tensor
    q_taken: Tensor
    errors: Tensor


def value_of_best(values: Tensor, chooser: Tensor) -> Tensor:
    """values[i, argmax chooser[i]], from two of (batch, actions). It has no gradient."""
    if values.ndim != 2 or values.shape != chooser.shape:
        raise ValueError(
            f"expected two of shape (batch, actions), not {values.shape} and {chooser.shape}."
        )
    return Tensor.wrap(pick_best(values.data, chooser.data))


def td_loss(
    q: Tensor,
    actions: Tensor,
    returns: Tensor,
    discounts: Tensor,
    next_values: Tensor,
    *,
    loss: str = "huber",
    delta: float = 1.0,
    reduction: str = "mean",
    weights: Tensor | None = None,
) -> TDLoss:
    """The loss on the errors q[i, actions[i]] − (returns + discounts · next_values)[i].

    `q` is (batch, actions), and it alone gets a gradient. The others are (batch,). The loss is that
    of `losses.huber` or `losses.mse`, with `weights` as the `sample_weight`.
    """
    next_values = as_tensor(next_values)
    columns = [actions, returns, discounts, next_values, *([] if weights is None else [weights])]
    if q.ndim != 2 or any(column.shape != q.shape[:1] for column in columns):
        raise ValueError(
            f"Q-values of shape {q.shape} need one action, return, discount and next value for "
            f"each row, not shapes {', '.join(str(column.shape) for column in columns)}."
        )
    delta, scale = {"huber": (delta, 1), "mse": (math.inf, 2)}[loss]
    count = {"mean": len(q), "sum": 1}[reduction]
    notes = module_of(q.data).empty((2, len(q)), float_type(q.data))
    op = TemporalDifference([column.data for column in columns], delta, scale / count, notes)
    return TDLoss(op(q), Tensor.wrap(notes[0]), Tensor.wrap(notes[1]))


class TemporalDifference(FusedLoss):
    """`scale` times the sum of the errors' Huber losses.

    It leaves the Q-values of the actions, and their errors, in the two rows of `notes`.
    """

    def __init__(self, columns: list[Array], delta: float, scale: float, notes: Array) -> None:
        self.columns, self.delta, self.scale, self.notes = columns, delta, scale, notes

    def forward(self, q: Array) -> Array:
        total, self.slope = td_huber(q, self.columns, self.delta, self.scale, self.notes)
        return total

    def backward(self, grad: Array) -> Array:
        return self.scaled_slope(grad)


@Twins
def pick_best(values: Array, chooser: Array) -> Array:
    return values[np.arange(len(values)), chooser.argmax(axis=1)]


@Twins
def td_huber(
    q: Array, columns: list[Array], delta: float, scale: float, notes: Array
) -> tuple[Array, Array]:
    actions, returns, discounts, next_values, *weights = columns
    taken = np.arange(len(q)), actions
    notes[0] = q[taken]
    notes[1] = errors = notes[0] - (returns + discounts * next_values)
    clipped = np.minimum(np.maximum(errors, -delta), delta)
    slopes = scale * clipped
    if weights:
        slopes *= weights[0]
    q_grad = np.zeros(q.shape, notes.dtype)
    q_grad[taken] = slopes
    return (slopes @ (errors - clipped / 2)).astype(notes.dtype), q_grad


@pick_best.on_gpu
def _(values: Array, chooser: Array) -> Array:
    dtype = float_type(values, chooser)
    best = module_of(values).empty(len(values), dtype)
    args = (packed(values, dtype), packed(chooser, dtype), best, np.int32(len(best)))
    launch(SOURCE, "pick_best", blocks_for(len(best)), args, real=dtype, ACTIONS=values.shape[1])
    return best


@td_huber.on_gpu
def _(
    q: Array, columns: list[Array], delta: float, scale: float, notes: Array
) -> tuple[Array, Array]:
    xp, dtype = module_of(q), notes.dtype
    total, q_grad = xp.empty((), dtype), xp.empty(q.shape, dtype)
    returns, discounts, next_values, *weights = (packed(column, dtype) for column in columns[1:])
    inputs = (packed(q, dtype), packed(columns[0], np.int32), returns, discounts, next_values)
    numbers = (dtype.type(delta), dtype.type(scale), np.int32(len(q)))
    args = (*inputs, *(weights or [None]), total, notes, q_grad, *numbers)
    launch(SOURCE, "td_huber", 1, args, real=dtype, ACTIONS=q.shape[1])
    return total, q_grad
