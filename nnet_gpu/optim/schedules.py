"""Schedules, for an optimizer's `schedule=`: a factor on its rate after t steps.

They become part of the optimizer's kernel, so they need no call of their own, go on inside a graph,
and resume with the step count. Your own is any function of t that uses `optim.formula`.
"""

import math
from collections.abc import Callable

from nnet_gpu.kernels.formula import Value, cos, floor, maximum, minimum, where

__all__ = ["cosine", "exponential", "linear", "step", "warm_up"]

Schedule = Callable[[Value], Value]


def linear(steps: int, end: float = 0.0) -> Schedule:
    """1 + (end − 1) · t / steps, and then `end`."""
    _check(steps)
    return lambda t: 1 + (end - 1) * minimum(t / steps, 1)


def cosine(steps: int, end: float = 0.0) -> Schedule:
    """end + (1 − end) · (1 + cos(π t / steps)) / 2, and then `end`."""
    _check(steps)
    return lambda t: end + (1 - end) * (1 + cos(math.pi * minimum(t / steps, 1))) / 2


def exponential(gamma: float) -> Schedule:
    """γᵗ"""
    return lambda t: gamma**t


def step(steps: int, gamma: float = 0.1) -> Schedule:
    """γ to the power ⌊t / steps⌋."""
    _check(steps)
    return lambda t: gamma ** floor(t / steps)


def warm_up(steps: int, then: Schedule = lambda t: 1) -> Schedule:
    """(t + 1) / steps for the first `steps`; then another schedule, from its own start."""
    _check(steps)
    return lambda t: where(t < steps, (t + 1) / steps, then(maximum(t - steps, 0)))


def _check(steps: int) -> None:
    if not steps >= 1:
        raise ValueError(f"a schedule needs 1 step or more, not {steps}.")
