"""Losses. `reduction` is "mean", "sum" or "none"."""

import math
from typing import Any

from nnet_gpu.autograd import Op, Tensor, as_tensor
from nnet_gpu.device import Array
from nnet_gpu.kernels import losses as kernels

__all__ = ["huber", "mse"]


def huber(prediction: Any, target: Any, delta: float = 1.0, reduction: str = "mean") -> Tensor:
    """½ e² where |e| ≤ δ, and δ (|e| − ½ δ) beyond, with e = prediction − target.

    Its gradient is the error clipped to ±δ.
    """
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta}.")
    return Huber(delta, 1.0, reduction)(as_tensor(prediction), as_tensor(target))


def mse(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """e², with e = prediction − target."""
    return Huber(math.inf, 2.0, reduction)(as_tensor(prediction), as_tensor(target))


class Huber(Op):
    """`scale` times the Huber loss. One kernel gives both the loss and its slope."""

    def __init__(self, delta: float, scale: float, reduction: str) -> None:
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
        self.delta, self.scale, self.reduction = delta, scale, reduction

    def forward(self, prediction: Array, target: Array) -> Array:
        if prediction.shape != target.shape:
            raise ValueError(
                f"the prediction has shape {prediction.shape} and the target {target.shape}. "
                "Reshape one to match: broadcasting would compare every pair."
            )
        scale = self.scale / max(prediction.size, 1) if self.reduction == "mean" else self.scale
        each, total, self.slope = kernels.huber(prediction, target, self.delta, scale)
        return each if self.reduction == "none" else total

    def backward(self, grad: Array) -> tuple[Array, Array | None]:
        prediction_grad = grad * self.slope
        return prediction_grad, -prediction_grad if self.needs_grad[1] else None
